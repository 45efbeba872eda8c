"""Pairs the BEGINs and ENDs of shared ranges, which any process may write."""

from __future__ import annotations

import msgspec
import numpy as np

from .arrays import Array, split
from .batch import Batch
from .format import Flag, Kind


def pair(records: Batch) -> tuple[Batch, Array]:
    """The whole ranges, and the rows of the BEGINs left open. An END with no BEGIN is ignored."""
    order = np.lexsort((records.kind, records.end))
    waiting: dict[tuple[int, int], list[int]] = {}
    begins, ends = [], []
    for row, is_begin, key in zip(
        order.tolist(),
        (records.kind[order] == Kind.BEGIN).tolist(),
        zip(records.label[order].tolist(), records.id[order].tolist(), strict=True),
        strict=True,
    ):
        if is_begin:
            waiting.setdefault(key, []).append(row)
        elif stack := waiting.get(key):
            begins.append(stack.pop())
            ends.append(row)
            if not stack:
                del waiting[key]
    still_open = np.array([row for stack in waiting.values() for row in stack], np.intp)
    ranges = records.take(np.array(begins, np.intp)).compact()
    _close(ranges, records.take(np.array(ends, np.intp)))
    return ranges, still_open


def _close(ranges: Batch, ends: Batch) -> None:
    ranges.kind[:] = Kind.END
    ranges.end = ends.end
    ranges.flags |= ends.flags & (Flag.TRUNCATED | Flag.UNFINISHED | Flag.ERROR | Flag.OVERRUN)
    rows = np.flatnonzero(ends.data_size)
    if not len(rows):
        return
    data = split(ranges.data, ranges.data_size)
    pairs = zip(ranges.take(rows).attributes(), ends.take(rows).attributes(), strict=True)
    for row, (begin, end) in zip(rows.tolist(), pairs, strict=True):
        both = msgspec.structs.replace(begin, end_payload=end.end_payload, error=end.error)
        data[row] = msgspec.msgpack.encode(both)
    ranges.set_data(b"".join(data), np.array([len(each) for each in data], np.int32))
