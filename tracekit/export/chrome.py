"""Chrome's JSON trace format.

An event is joined from pieces, each made for a whole column at once: a head that events of one name
and thread share, its numbers, its arrows and its arguments.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from tracekit.reading.arrays import Array, distinct_pairs, objects
from tracekit.reading.batch import Batch
from tracekit.reading.format import Kind, Scope
from tracekit.reading.trace import Trace

from . import fields, names
from .arguments import arguments
from .arrows import SeenFlows, arrow_ids, is_joined
from .fields import Column, Field
from .json_values import encode, encode_each
from .lanes import Lanes, is_in_task, is_on_thread

# Tasks have the async ids below this.
_FIRST_RANGE_ID = 1 << 32


def write(trace: Trace, batches: Iterable[Batch], file: BinaryIO) -> None:
    writer = _Writer(trace, file)
    file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
    for batch in batches:
        writer.add(batch)
    writer.name_tracks()
    facts = {
        "monotonic_base_ns": trace.start_ns,
        "realtime_base_ns": trace.start_ns + trace.wall_offset_ns,
        "lost": trace.lost,
    }
    file.write(b'\n],"otherData":%s}\n' % encode({"tracekit": facts}))


class _Writer:
    def __init__(self, trace: Trace, file: BinaryIO) -> None:
        self._trace, self._file = trace, file
        self._names = names.Names(trace)
        self._is_first = True
        self._threads: set[int] = set()
        self._flows = SeenFlows()
        self._next_range_id = _FIRST_RANGE_ID
        self._launches = 0
        self._gpu_lanes: dict[tuple[int, int, int], Lanes] = defaultdict(Lanes)
        self._gpu_tids: dict[tuple[int, int, int, int], int] = {}  # process, device, stream, lane
        self._gpu_starts: dict[int, int] = {}  # by tid: where its latest range was drawn

    def add(self, batch: Batch) -> None:
        is_range = batch.kind == Kind.END
        on_gpu = batch.scope == Scope.GPU
        on_thread = is_on_thread(batch)
        is_first = np.zeros(len(batch), bool)
        if (joined := is_joined(batch)).any():
            is_first[joined] = self._flows.add(batch.flow[joined])
        for rows, add in (
            (on_thread, self._add_thread_ranges),
            (is_range & ~on_thread & ~on_gpu, self._add_async_ranges),
            (on_gpu, self._add_gpu_ranges),
        ):
            if rows.any():
                ranges = batch.take(rows)
                add(ranges, _arrows(ranges, is_first[rows]) + _arguments(ranges))
        if (rows := batch.kind == Kind.MARK).any():
            marks = batch.take(rows)
            self._emit(self._heads(marks, b"i"), *self._times(marks.start), *_arguments(marks))
        if (rows := (batch.kind == Kind.SAMPLE)).any():
            self._add_samples(batch.take(rows))

    def name_tracks(self) -> None:
        threads = [self._trace.threads[number] for number in sorted(self._threads)]
        pids = self._names.pids
        named = [
            ("process_name", pids[index], pids[index], self._names.processes[index])
            for index in sorted({thread.process.index for thread in threads})
        ]
        named += [
            ("thread_name", pids[thread.process.index], thread.tid, thread.name)
            for thread in threads
            if thread.name
        ]
        named += [
            ("thread_name", pids[process], tid, names.gpu_track(*track))
            for (process, *track), tid in self._gpu_tids.items()
        ]
        line = b'},\n{"ph":"M","name":"%s","pid":%d,"tid":%d,"args":{"name":%s}'
        self._emit([line % (key.encode(), pid, tid, encode(name)) for key, pid, tid, name in named])
        self._file.write(b"" if self._is_first else b"}")

    def _add_thread_ranges(self, ranges: Batch, tails: list[Column]) -> None:
        durations = fields.microseconds(ranges.end - ranges.start)
        times = *self._times(ranges.start), b',"dur":', *durations
        self._emit(self._heads(ranges, b"X"), *times, *tails)

    def _add_async_ranges(self, ranges: Batch, tails: list[Column]) -> None:
        """A task's ranges share an id, and so nest. Every other has its own."""
        ids = np.where(
            is_in_task(ranges), ranges.task, self._next_range_id + np.arange(len(ranges))
        )
        self._next_range_id += len(ranges)
        local_id = b',"id2":{"local":"0x', fields.hexadecimal(ids)[:, 6:], b'"}'
        begin = self._heads(ranges, b"b"), *self._times(ranges.start), *local_id, *tails
        self._emit(*begin, self._heads(ranges, b"e"), *self._times(ranges.end), *local_id)

    def _add_gpu_ranges(self, ranges: Batch, tails: list[Column]) -> None:
        tids, starts = self._place_on_gpu(ranges)
        arrow = b',"id":', fields.whole(self._launches + np.arange(len(ranges)))
        self._launches += len(ranges)
        launch, start = self._times(ranges.launch), self._times(starts)
        start += [b',"tid":', fields.whole(tids)]
        duration = b',"dur":', *fields.microseconds(np.maximum(ranges.end - starts, 0))
        titles = [names.launch(name) for name in ranges.labels.name]
        self._emit(
            *(self._heads(ranges, b"i", titles), *launch),
            *(self._heads(ranges, b"s"), *launch, *arrow),
            *(self._heads(ranges, b"X", with_tid=False), *start, *duration, *tails),
            *(self._heads(ranges, b"f", with_tid=False), *start, b',"bp":"e"', *arrow),
        )

    def _place_on_gpu(self, ranges: Batch) -> tuple[Array, Array]:
        """Each range's made-up thread id, and its start.

        An arrow lands on the last range to start at its time, so a tie is broken by a nanosecond.
        """
        tids, starts = [], []
        processes = self._trace.process_of[ranges.thread]
        arrays = processes, ranges.device, ranges.stream, ranges.start, ranges.end
        columns = [array.tolist() for array in arrays]
        for process, device, stream, start, end in zip(*columns, strict=True):
            lane = self._gpu_lanes[process, device, stream].place(start, end, stream)
            spare = names.FIRST_SPARE_ID * 2 + len(self._gpu_tids)
            tid = self._gpu_tids.setdefault((process, device, stream, lane), spare)
            start = self._gpu_starts[tid] = max(start, self._gpu_starts.get(tid, start - 1) + 1)
            tids.append(tid)
            starts.append(start)
        return np.array(tids), np.array(starts)

    def _add_samples(self, samples: Batch) -> None:
        values = samples.totals()
        # JSON has no NaN or infinity, and a line on a chart has no place for them.
        samples, values = samples.take(np.isfinite(values)), values[np.isfinite(values)]
        if not len(samples):
            return
        counters = samples.labels.counter
        titles = [counter and self._names.counter(counter) for counter in counters]
        units = [(counter and counter.unit) or "value" for counter in counters]
        self._emit(
            self._heads(samples, b"C", titles),
            *self._times(samples.start),
            fields.choose([b',"args":{%s:' % encode(unit) for unit in units], samples.label),
            encode_each(values.tolist()),
            b"}",
        )

    def _heads(
        self, batch: Batch, phase: bytes, titles: list[str] | None = None, *, with_tid: bool = True
    ) -> Column:
        """Each event up to its time. A head first closes the event before it."""
        labels, threads, rows = distinct_pairs(batch.label, batch.thread)
        places = {}
        for number in set(threads.tolist()):
            thread = self._trace.threads[number]
            places[number] = b'"pid":%d,' % self._names.pids[thread.process.index]
            places[number] += b'"tid":%d,' % thread.tid if with_tid else b""
        self._threads.update(places)
        head = b'},\n{"ph":"' + phase + b'","cat":%s,"name":%s,%s"ts":'
        channels = batch.labels.channel[labels].tolist()
        chosen = (batch.labels.name if titles is None else objects(titles))[labels].tolist()
        heads = [
            head % (encode(channel), encode(name), places[thread])
            for channel, name, thread in zip(channels, chosen, threads.tolist(), strict=True)
        ]
        return fields.choose(heads, rows)

    def _times(self, times: Array) -> list[Field]:
        return fields.microseconds(np.maximum(times - self._trace.start_ns, 0))

    def _emit(self, *columns: Column) -> None:
        text = fields.join(*columns)
        if self._is_first and text:
            text, self._is_first = text.removeprefix(b"},"), False
        self._file.write(text)


def _arrows(ranges: Batch, is_first: Array) -> list[Column]:
    """No column, or one. Unlike `s` and `f` events, `bind_id` can reach an async range."""
    joined = is_joined(ranges)
    if not joined.any():
        return []
    column = np.full(len(ranges), b"", object)
    for rows, ends in ((joined & is_first, b""), (joined & ~is_first, b',"flow_in":true')):
        if rows.any():
            ids = fields.hexadecimal(arrow_ids(ranges.flow[rows]))
            column[rows] = objects(fields.rows(b',"bind_id":"0x', ids, b'","flow_out":true' + ends))
    return [column.tolist()]


def _arguments(batch: Batch) -> list[Column]:
    """No column, or one."""
    table, rows = arguments(batch)
    if not table:
        return []
    return [objects([*encode_each(table, prefix=b',"args":'), b""])[rows].tolist()]
