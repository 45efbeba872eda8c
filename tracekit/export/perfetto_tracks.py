"""The tracks of a protobuf trace, each described before its first event."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, BinaryIO

import numpy as np

from tracekit._extras import needs_extra
from tracekit.reading.arrays import Array, distinct_pairs
from tracekit.reading.batch import Batch
from tracekit.reading.format import Scope
from tracekit.reading.trace import Trace

from . import names
from .lanes import Lanes, is_in_task

with needs_extra("perfetto", "Perfetto's protobuf format"):
    from perfetto.protos.perfetto.trace import perfetto_trace_pb2  # type: ignore[import-untyped]

protos: Any = perfetto_trace_pb2
SEQUENCE = 1


def write_packet(file: BinaryIO, **fields: object) -> None:
    packet = protos.TracePacket(trusted_packet_sequence_id=SEQUENCE, **fields)
    file.write(protos.Trace(packet=[packet]).SerializeToString())


class Tracks:
    """Each method gives the uuid of every row's track."""

    def __init__(self, trace: Trace, file: BinaryIO) -> None:
        self._trace, self._file = trace, file
        self._names = names.Names(trace)
        self._uuids: dict[Hashable, int] = {}
        self._lanes: dict[Hashable, Lanes] = defaultdict(Lanes)

    def of_threads(self, batch: Batch) -> Array:
        numbers, rows = np.unique(batch.thread, return_inverse=True)
        uuids: Array = np.array([self._thread(number) for number in numbers.tolist()])[rows]
        return uuids

    def of_counters(self, samples: Batch) -> Array:
        labels, processes, rows = distinct_pairs(
            samples.label, self._trace.process_of[samples.thread]
        )
        found = [
            self._track(
                ("counter", process, counter.channel, counter.name, counter.unit),
                parent_uuid=self._process(process),
                name=self._names.counter(counter),
                counter=protos.CounterDescriptor(unit_name=counter.unit),
            )
            for counter, process in zip(
                samples.labels.counter[labels], processes.tolist(), strict=True
            )
        ]
        uuids: Array = np.array(found)[rows]
        return uuids

    def of_lanes(self, ranges: Batch) -> Array:
        """For ranges that cannot go on their thread's track. The UI stacks lanes of one name."""
        arrays = (
            self._trace.process_of[ranges.thread],
            ranges.thread,
            ranges.task * is_in_task(ranges),
            ranges.scope == Scope.GPU,
            ranges.device,
            ranges.stream,
            ranges.start,
            ranges.end,
        )
        columns = [array.tolist() for array in arrays]
        uuids = []
        for process, thread, task, on_gpu, device, stream, start, end in zip(*columns, strict=True):
            if on_gpu:
                name, stack = names.gpu_track(device, stream, 0), stream
            elif task:
                name, stack = f"{self._trace.threads[thread].name} tasks", task
            else:
                name, stack = "async ranges", None
            key = "lane", process, name, self._lanes[process, name].place(start, end, stack)
            uuids.append(
                self._uuids.get(key)
                or self._track(key, parent_uuid=self._process(process), name=name)
            )
        return np.array(uuids)

    def _process(self, index: int) -> int:
        process = {"pid": self._names.pids[index], "process_name": self._names.processes[index]}
        return self._track(("process", index), process=process)

    def _thread(self, number: int) -> int:
        thread = self._trace.threads[number]
        index = thread.process.index
        self._process(index)
        fields = {"pid": self._names.pids[index], "tid": thread.tid % 2**31}
        return self._track(("thread", number), thread={**fields, "thread_name": thread.name})

    def _track(self, key: Hashable, **fields: object) -> int:
        if key not in self._uuids:
            self._uuids[key] = len(self._uuids) + 1
            write_packet(self._file, track_descriptor={"uuid": self._uuids[key], **fields})
        return self._uuids[key]
