"""Which range lies inside which: parents, and the flows that children take from them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .arrays import Array, group_starts
from .batch import INHERITED_FLOW, Batch
from .format import Flag, Kind, Scope

_FLOW_FLAGS = Flag.FLOW | Flag.FLOW_NEGATIVE
_OWNER = np.dtype(
    [("stack", "i8"), ("start", "i8"), ("end", "i8"), ("flow", "u8"), ("flags", "u2")]
)


def stacks(batch: Batch, process_of: Array) -> Array:
    """A number for the stack on which each event happened: its task's, or else its thread's."""
    of_task = (process_of[batch.thread].astype(np.int64) + 1) << 32 | batch.task
    return np.where(batch.task != 0, of_task, batch.thread)


def is_stacked(batch: Batch) -> Array:
    """Which rows are ranges on a stack. Only they have children."""
    stacked: Array = (batch.kind == Kind.END) & (batch.scope <= Scope.TASK)
    return stacked


def begin_times(batch: Batch) -> Array:
    """When each event's call was made: its start, or a GPU range's launch."""
    return np.where(batch.scope == Scope.GPU, batch.launch, batch.start)


class Intervals:
    """Intervals on numbered stacks, searchable for the innermost that encloses another.

    Of crossed intervals, the one that began later is the inner.
    """

    def __init__(self, stack: Array, start: Array, end: Array) -> None:
        self._order = np.lexsort((-end, start, stack))
        self._stack, self._start, self._end = (each[self._order] for each in (stack, start, end))
        # The nearest earlier interval of its stack that lasts at least as long, or -1.
        self._outer = np.arange(len(stack)) - 1
        self._outer[1:][self._stack[1:] != self._stack[:-1]] = -1
        self._climb(self._outer, self._end)

    def parents(self) -> Array:
        """For each interval, the index of the innermost one that encloses it, or -1."""
        parents = np.empty(len(self._order), np.intp)
        parents[self._order] = self._original(self._outer)
        return parents

    def enclosing(self, stack: Array, start: Array, end: Array) -> Array:
        """For each of some other intervals, the innermost of these that encloses it, or -1."""
        if not len(self._order):
            return np.full(len(stack), -1)
        stacks, starts, positions = self._index
        wanted = _positions(stacks, starts, stack, start)
        found = np.searchsorted(positions, wanted, "right") - 1
        found[self._stack[found] != stack] = -1
        self._climb(found, end)
        return self._original(found)

    @cached_property
    def _index(self) -> tuple[Array, Array, Array]:
        stacks, starts = self._stack[group_starts(self._stack)], np.sort(self._start)
        return stacks, starts, _positions(stacks, starts, self._stack, self._start)

    def _climb(self, found: Array, end: Array) -> None:
        rows = np.flatnonzero(found >= 0)
        while len(rows := rows[self._end[found[rows]] < end[rows]]):
            found[rows] = self._outer[found[rows]]
            rows = rows[found[rows] >= 0]

    def _original(self, found: Array) -> Array:
        return np.where(found >= 0, self._order[found], -1)


def _positions(stacks: Array, starts: Array, stack: Array, start: Array) -> Array:
    """One number that sorts like stack and start together, made from their ranks."""
    ranks: Array = np.searchsorted(stacks, stack) * (len(starts) + 1)
    ranks += np.searchsorted(starts, start, "right")
    return ranks


class FlowOwners:
    """Hands flows down. It is given batches by start, and keeps the ranges that may have heirs."""

    def __init__(self, process_of: Array, longest_queue_ns: int) -> None:
        self._process_of = process_of
        # A GPU range comes this long, at most, after the launch at which it inherits.
        self._margin = longest_queue_ns
        self._owners = np.zeros(0, _OWNER)

    def bequeath(self, batch: Batch) -> Batch:
        """The batch, with each range or mark that has no flow given that of its parent."""
        stack, stacked = stacks(batch, self._process_of), is_stacked(batch)
        has_flow = batch.has(Flag.FLOW)
        rows = np.flatnonzero(stacked & has_flow)
        new = np.empty(len(rows), _OWNER)
        new["stack"], new["start"], new["end"] = stack[rows], batch.start[rows], batch.end[rows]
        new["flow"], new["flags"] = batch.flow[rows], batch.flags[rows] & _FLOW_FLAGS
        owners = np.concatenate([self._owners, new])
        self._owners = owners[owners["end"] >= batch.start[-1] - self._margin]

        rows = np.flatnonzero(~has_flow & (batch.kind != Kind.SAMPLE))
        if not len(rows) or not len(owners):
            return batch
        start = begin_times(batch)
        end = np.where(stacked, batch.end, start)
        intervals = Intervals(owners["stack"], owners["start"], owners["end"])
        found = intervals.enclosing(stack[rows], start[rows], end[rows])
        rows, found = rows[found >= 0], found[found >= 0]
        result = batch.take(slice(None))
        result.flow, result.flags = batch.flow.copy(), batch.flags.copy()
        result.flow[rows] = owners["flow"][found]
        result.flags[rows] |= owners["flags"][found] | INHERITED_FLOW
        return result
