"""Compares how slow and typical instances spent their time, cause by cause."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from tracekit.reading.arrays import Array, group_starts, renumber
from tracekit.reading.format import Scope

from .attribution import Collections, Use, attribute
from .groups import largest_of_each, sums
from .members import GC
from .payloads import Finding, Payloads
from .table import Ranges

MINOR_SHARE = 0.05  # a cause with less is listed, but not looked into
_LARGE_SHARE = 0.15
_MOST_CAUSES = 50
_STRIKES_FROM = 0.25  # of one instance's excess
_KINDS = {
    Use.RANGE: "longer",
    Use.SELF: "self",
    Use.GC: "gc",
    Use.WAIT_BEFORE: "wait",
    Use.WAIT_AFTER: "wait",
    Use.GPU_QUEUE: "gpu_queue",
    Use.GPU_RUN: "gpu_run",
}


class Cause(msgspec.Struct, kw_only=True):
    """`excess_ns` is averaged over all slow instances; `slow_ns` over the `instances` it struck.

    The fields from `inside` on describe the instance that it struck hardest.
    """

    kind: str
    channel: str | None
    name: str
    excess_ns: int
    share: float = 0.0
    instances: int = 0
    slow_ns: int = 0
    typical_ns: int = 0
    slow_calls: float | None = None
    typical_calls: float | None = None
    payloads: list[Finding] = []
    inside: str | None = None
    after: str | None = None
    busy_with: str | None = None
    thread: str | None = None
    generation: int | None = None


@dataclass
class Sample:
    """Rows of instances, and how many instances each stands for."""

    rows: Array
    weights: Array


class Comparison:
    """Instances are numbered: the slow, the typical, and then the worst that no sample holds."""

    def __init__(self, ranges: Ranges, slow: Sample, typical: Sample, worst: Array) -> None:
        worst = np.setdiff1d(worst, slow.rows)
        self._ranges, self._roots = ranges, np.concatenate([slow.rows, typical.rows, worst])
        self._weights = np.concatenate([slow.weights, typical.weights, np.zeros_like(worst)])
        self._slow = np.arange(len(slow.rows))
        self._typical = np.arange(len(typical.rows)) + len(slow.rows)
        self._is_typical = np.isin(np.arange(len(self._roots)), self._typical)
        self._members, self._pieces = attribute(ranges, self._roots, self._is_typical)
        pieces = self._pieces
        name = np.where(pieces.use == Use.GC, 0, ranges.name[pieces.row])
        self._codes, self._cause_of_piece = renumber(
            name * Use.COUNT + pieces.use, len(ranges.names) * Use.COUNT
        )
        # From here on, a cell is the time that one instance gave to one cause.
        causes = max(len(self._codes), 1)
        cell = pieces.instance * np.int64(causes) + self._cause_of_piece
        order = np.argsort(cell, kind="stable")
        firsts = group_starts(cell[order])
        self._instance, self._cause = np.divmod(cell[order[firsts]], causes)
        self._ns = np.add.reduceat(pieces.ns[order], firsts)

        weighted = self._ns * self._weights[self._instance].astype(float)
        in_typical = self._is_typical[self._instance]
        self._usual = sums(self._cause, weighted * in_typical, causes) / typical.weights.sum()
        in_slow = sums(self._cause, weighted * ~in_typical, causes) / slow.weights.sum()
        self._excess = in_slow - self._usual
        self._extra = self._ns - self._usual[self._cause]
        self._durations = ranges.end[self._roots] - ranges.begin[self._roots]
        self.typical_ns = round(self._mean(self._durations, self._typical))
        self.slow_ns = round(self._mean(self._durations, self._slow))

    def causes(self) -> list[Cause]:
        """Ranked. Their excesses add up to `slow_ns - typical_ns` exactly."""
        excess = self.slow_ns - self.typical_ns
        if excess <= 0:
            return []
        largest = np.argsort(-np.abs(self._excess), kind="stable")[:_MOST_CAUSES].tolist()
        causes = [self._describe(each, excess) for each in largest if round(self._excess[each])]
        rest = excess - sum(cause.excess_ns for cause in causes)
        if len(self._codes) > _MOST_CAUSES or not causes:
            causes.append(Cause(kind="other", channel=None, name="other", excess_ns=rest))
        else:
            causes[0].excess_ns += rest  # only rounding is left
        for cause in causes:
            cause.share = round(cause.excess_ns / excess, 4)
        return sorted(causes, key=lambda cause: -cause.excess_ns)

    def main_causes(self, worst: int) -> list[tuple[int, Cause]]:
        """Rows of slow instances, slowest first, each with what added most to it.

        They are the worst few, and the worst that each large cause led, so that all are seen.
        """
        cells = largest_of_each(self._instance, self._extra)
        cells = cells[~self._is_typical[self._instance[cells]]]
        cells = cells[np.argsort(-self._durations[self._instance[cells]], kind="stable")]
        unseen = set(np.flatnonzero(self._excess >= _LARGE_SHARE * self._excess.sum()).tolist())
        chosen: dict[int, Cause] = {}
        for cell in cells.tolist() if worst else ():
            row, number = int(self._roots[self._instance[cell]]), int(self._cause[cell])
            if len(chosen) < worst or number in unseen:
                chosen[row] = self._named(number, self._extra[cell])
                unseen.discard(number)
        return list(chosen.items())

    @cached_property
    def _payloads(self) -> Payloads:
        return Payloads(self._ranges, self._roots, self._members)

    def _mean(self, by_instance: Array, instances: Array) -> float:
        weights = self._weights[instances].astype(float)
        return float(np.average(by_instance[instances], weights=weights))

    def _named(self, number: int, excess: float) -> Cause:
        names = self._ranges.names
        row, use = divmod(int(self._codes[number]), Use.COUNT)
        channel, name = GC if use == Use.GC else (names.channel[row], names.name[row])
        if use in (Use.WAIT_BEFORE, Use.WAIT_AFTER):
            name = f"wait {'before' if use == Use.WAIT_BEFORE else 'after'} {name}"
        return Cause(kind=_KINDS[use], channel=channel, name=name, excess_ns=round(excess))

    def _describe(self, number: int, excess: int) -> Cause:
        cause = self._named(number, self._excess[number])
        name, use = divmod(int(self._codes[number]), Use.COUNT)
        cells = np.flatnonzero((self._cause == number) & (self._instance < len(self._slow)))
        own_excess = self._durations[self._instance[cells]] - self.typical_ns
        struck = cells[self._extra[cells] >= np.maximum(_STRIKES_FROM * own_excess, 1)]
        cause.typical_ns = round(self._usual[number])
        if len(struck):
            instances, cells = self._instance[struck], struck
        else:  # a little from each
            instances = self._slow
        cause.instances = int(self._weights[instances].sum())
        spent = sums(self._instance[cells], self._ns[cells], len(self._roots))
        cause.slow_ns = round(self._mean(spent, instances))
        if use in (Use.RANGE, Use.GPU_RUN):
            self._count_calls(cause, name, instances)
        if cause.excess_ns >= MINOR_SHARE * excess:
            typical = self._typical.tolist()
            lost = spent[instances] * self._weights[instances].astype(float)
            slow = dict(zip(instances.tolist(), lost.tolist(), strict=True))
            cause.payloads = self._payloads.telling(slow, typical, name)
            self._locate(cause, number, self._instance[cells[self._extra[cells].argmax()]])
        return cause

    def _count_calls(self, cause: Cause, name: int, instances: Array) -> None:
        callers = self._members.instance[self._ranges.name[self._members.row] == name]
        calls = np.bincount(callers, minlength=len(self._roots))
        slow, typical = self._mean(calls, instances), self._mean(calls, self._typical)
        cause.slow_calls, cause.typical_calls = round(slow, 2), round(typical, 2)
        # The time is calls times time per call. Whichever grew by the larger factor is the cause.
        more_often = slow > typical and slow**2 * cause.typical_ns >= typical**2 * cause.slow_ns
        if more_often and cause.kind == "longer":
            cause.kind = "more_often"

    def _locate(self, cause: Cause, number: int, instance: int) -> None:
        ranges, pieces = self._ranges, self._pieces
        found = np.flatnonzero((self._cause_of_piece == number) & (pieces.instance == instance))
        piece = found[pieces.ns[found].argmax()]
        row, previous = int(pieces.row[piece]), int(pieces.previous[piece])
        start, end, use = pieces.start[piece], pieces.end[piece], pieces.use[piece]
        if use == Use.GC:
            rows = Collections(ranges).during(np.array([row, previous]), start, end)
            row = int(rows[_overlaps(ranges, rows, start, end).argmax()])
            generation = ranges.fields(np.array([row]))[0].get("generation")
            cause.generation = generation if isinstance(generation, int) else None
        if use in (Use.SELF, Use.WAIT_BEFORE) and previous >= 0:
            cause.after = ranges.names.full(ranges.name[previous])
        if use == Use.WAIT_BEFORE:
            cause.busy_with = _busy_with(ranges, row, start, end)
        elif use not in (Use.SELF, Use.WAIT_AFTER):
            parents = ranges.ancestors(row)
            if parents and parents[-1] != self._roots[instance]:
                cause.inside = ranges.names.full(ranges.name[parents[-1]])
        thread = ranges.trace.threads[ranges.thread[row]]
        cause.thread = thread.name or str(thread.tid)


def _overlaps(ranges: Ranges, rows: Array, start: int, end: int) -> Array:
    overlaps: Array = np.minimum(ranges.end[rows], end) - np.maximum(ranges.start[rows], start)
    return overlaps


def _busy_with(ranges: Ranges, stage: int, start: int, end: int) -> str | None:
    """What the stage's thread did instead, if one name filled most of the wait."""
    rows = np.flatnonzero(
        (ranges.thread == ranges.thread[stage])
        & (ranges.scope == Scope.THREAD)
        & (ranges.end > start)
        & (ranges.end <= end)
    )
    filled = sums(ranges.name[rows], _overlaps(ranges, rows, start, end), len(ranges.names))
    return ranges.names.full(int(filled.argmax())) if 2 * filled.max() > end - start else None
