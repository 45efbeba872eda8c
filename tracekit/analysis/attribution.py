"""Gives each nanosecond of an instance to exactly one cause, so that shares add up.

Where several members run at once, the first of these takes the time:

1. work on the GPU, then a wait in its queue;
2. a garbage collection in the process of whichever range would otherwise have it;
3. the innermost range of the stage that began last, since the others may be waiting for it;
4. work that the instance did not wait for, if the instance is an async range;
5. the instance: a wait if it lies before a stage of the flow, and otherwise self time.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tracekit.reading.arrays import Array, group_starts
from tracekit.reading.format import Scope

from .groups import bisect, run_of, sums
from .members import GC, Members, find_members
from .table import Ranges


class Use:
    """What a piece of time was spent on. Of two claims, that with the higher number wins."""

    RANGE, SELF, GC, WAIT_BEFORE, WAIT_AFTER, GPU_QUEUE, GPU_RUN = range(7)
    COUNT = 7


_INSTANCE, _BACKGROUND, _AWAITED = range(3)


@dataclass
class Pieces:
    """Stretches of the instances' time, and how many nanoseconds of each went to one use.

    `row` is the range that ran, or next to which the wait lay. `previous` is the range that had
    the stretch before, or -1.
    """

    instance: Array
    use: Array
    row: Array
    previous: Array
    start: Array
    end: Array
    ns: Array


def attribute(ranges: Ranges, roots: Array, is_typical: Array) -> tuple[Members, Pieces]:
    members = find_members(ranges, roots)
    background = _is_background(ranges, members, roots, is_typical)
    kept = ~background | ~ranges.stacked[roots[members.instance]]
    members, background = members.take(kept), background[kept]
    claims = _Claims(ranges, roots, members, background)
    claim, start, end = claims.settle()
    instance, row, use = claims.instance[claim], claims.row[claim], claims.use[claim]

    has_next = np.r_[instance[1:] == instance[:-1], False][: len(row)]
    previous = np.where(np.roll(has_next, 1), np.roll(row, 1), -1)
    is_gap, is_async = claims.is_instance[claim], ~ranges.stacked[roots[instance]]
    before = is_gap & has_next & np.roll(claims.remote[claim], -1)
    after = is_gap & ~before & is_async & (previous >= 0)
    use[(use == Use.RANGE) & (ranges.name[row] == ranges.name[roots[instance]])] = Use.SELF
    use[before], use[after] = Use.WAIT_BEFORE, Use.WAIT_AFTER
    # A handover needs both its sides to run, so a collection on either holds it up.
    sides = np.where(before, np.roll(row, -1), row), np.where(before | after, previous, -1)
    row = np.where(after, previous, sides[0])
    pieces = Pieces(instance, use, row, previous, start, end, end - start)
    return members, _without_collections(ranges, roots, pieces, sides)


def _is_background(ranges: Ranges, members: Members, roots: Array, is_typical: Array) -> Array:
    """Which members the instance did not wait for: they outlast it, or their name usually does.

    Such work ends inside a slow instance only because that is slow.
    """
    row, names = members.row, len(ranges.names)
    # A GPU range's position is an estimate, and a last stage may end the instance from inside.
    slack = (ranges.end[row] - ranges.begin[row]) // 10
    outlasts = ranges.end[row] > ranges.end[roots[members.instance]] + slack
    typical = is_typical[members.instance]
    votes = sums(ranges.name[row[typical]], np.where(outlasts[typical], 1, -1), names)
    may_run_apart = members.remote | ~ranges.stacked[row]
    background: Array = outlasts | ((votes[ranges.name[row]] > 0) & may_run_apart)
    return background


class _Claims:
    """The intervals that compete for the instances' time, from the weakest to the strongest."""

    def __init__(self, ranges: Ranges, roots: Array, members: Members, background: Array) -> None:
        self._ranges, self._roots = ranges, roots
        instance = np.concatenate([np.arange(len(roots)), members.instance], dtype=np.int32)
        row = np.concatenate([roots, members.row], dtype=np.int32)
        stage = np.concatenate([ranges.begin[roots], members.stage_begin])
        remote = np.concatenate([np.zeros(len(roots), bool), members.remote])
        standing = np.r_[
            np.full(len(roots), _INSTANCE), np.where(background, _BACKGROUND, _AWAITED)
        ]
        # A GPU range claims twice: for its run, and in a copy for its time in the queue.
        on_gpu = np.flatnonzero(ranges.scope[row] == Scope.GPU)
        source = np.concatenate([np.arange(len(row)), on_gpu])
        use = np.full(len(source), Use.RANGE, np.int8)
        use[on_gpu], use[len(row) :] = Use.GPU_RUN, Use.GPU_QUEUE
        stage[on_gpu] = ranges.start[row[on_gpu]]
        stage = np.concatenate([stage, -ranges.begin[row[on_gpu]]])  # the head of a queue wins
        standing[on_gpu[on_gpu < len(roots)]] = _AWAITED
        order = np.lexsort((row[source], stage, use, standing[source]))
        source, self.use = source[order], use[order]
        self.is_instance = standing[source] == _INSTANCE
        self.instance, self.row, self.remote = instance[source], row[source], remote[source]

    def settle(self) -> tuple[Array, Array, Array]:
        """Each stretch that one claim wins, by instance and time: the claim, its start and end."""
        ranges, row = self._ranges, self.row
        first, last = ranges.begin[self._roots], ranges.end[self._roots]
        # The instances are laid end to end on one axis, since they may overlap in time.
        shift = np.cumsum(last - first) - last
        queued = self.use == Use.GPU_QUEUE
        start, end = (
            np.clip(time, first[self.instance], last[self.instance]) + shift[self.instance]
            for time in (
                np.where(queued, ranges.begin[row], ranges.start[row]),
                np.where(queued, ranges.start[row], ranges.end[row]),
            )
        )
        edges = np.sort(np.concatenate([start, end]))
        edges = edges[group_starts(edges)]
        winners = _last_to_cover(np.searchsorted(edges, start), np.searchsorted(edges, end))
        changes = group_starts(winners)
        claim, edges = winners[changes], edges[np.r_[changes, -1]]
        back = shift[self.instance[claim]]
        return claim, edges[:-1] - back, edges[1:] - back


def _last_to_cover(low: Array, high: Array) -> Array:
    """For each cell, the index of the last interval `[low, high)` that covers it.

    An interval is two blocks of a power-of-two size, which may overlap. Blocks of each size hand
    their winner down to their halves.
    """
    winners = np.full(int(high.max()), -1, np.int32)
    levels = np.frexp(high - low)[1] - 1
    for level in range(int(levels.max()), -1, -1):
        size, rows = 1 << level, np.flatnonzero(levels == level).astype(np.int32)
        winners[size:] = np.maximum(winners[size:], winners[:-size])
        np.maximum.at(winners, low[rows], rows)
        np.maximum.at(winners, high[rows] - size, rows)
    return winners


class Collections:
    """The garbage collections of each process. One stops every Python thread there."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        rows = np.flatnonzero((ranges.name == ranges.names.number_of(*GC)) & ranges.timed)
        self.rows = rows[np.lexsort((ranges.start[rows], self.process_of(rows)))]
        self._process = self.process_of(self.rows)
        self._start, self._end = ranges.start[self.rows], ranges.end[self.rows]
        self._elapsed = np.r_[0, np.cumsum(self._end - self._start)]

    def process_of(self, rows: Array) -> Array:
        """The process of each row, or -1 for a row of -1."""
        return np.where(rows >= 0, self._ranges.trace.process_of[self._ranges.thread[rows]], -1)

    def during(self, rows: Array, start: int, end: int) -> Array:
        """The collections that touch a stretch of time, in the processes of these rows."""
        here = np.isin(self._process, self.process_of(rows))
        return self.rows[here & (self._start < end) & (self._end > start)]

    def time_within(self, process: Array, start: Array, end: Array) -> Array:
        low, high = run_of(self._process, process)

        def elapsed(time: Array) -> Array:
            begun = bisect(self._start, low, high, time)
            remaining = np.maximum(self._end[begun - 1] - time, 0) * (begun > low)
            total: Array = self._elapsed[begun] - remaining
            return total

        within: Array = elapsed(end) - elapsed(start)
        return within


def _without_collections(
    ranges: Ranges, roots: Array, pieces: Pieces, sides: tuple[Array, Array]
) -> Pieces:
    """Moves the time of garbage collections to pieces of their own."""
    collections = Collections(ranges)
    if not len(collections.rows) or roots[0] in collections.rows:
        return pieces
    one, other = map(collections.process_of, sides)
    on_host = pieces.use < Use.GPU_QUEUE
    stopped = collections.time_within(np.where(on_host, one, -1), pieces.start, pieces.end)
    stopped += collections.time_within(np.where(other != one, other, -1), pieces.start, pieces.end)
    stopped = np.clip(stopped, 0, pieces.ns)
    hit = np.flatnonzero(stopped)
    source = np.concatenate([np.arange(len(stopped)), hit])
    return Pieces(
        pieces.instance[source],
        np.concatenate([pieces.use, np.full(len(hit), Use.GC, np.int8)]),
        pieces.row[source],
        pieces.previous[source],
        pieces.start[source],
        pieces.end[source],
        np.concatenate([pieces.ns - stopped, stopped[hit]]),
    )
