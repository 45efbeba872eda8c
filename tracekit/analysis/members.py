"""The ranges that do an instance's work: those begun inside it, and the stages of its flow."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from tracekit.reading.arrays import Array, group_starts, runs
from tracekit.reading.format import Flag, Scope

from .groups import bisect, run_of
from .table import Ranges

GC = "runtime", "gc"
# An async range may begin inside a stage, so this many of its flow's earlier ranges are tried.
_EARLIER_STAGES = 16


@dataclass
class Members:
    """Pairs of an instance, as an index into the list of them, and a row of `Ranges`.

    `stage_begin` is when the outermost range that brought the row in began. `remote` says that
    this was a stage of the flow and not the instance itself.
    """

    instance: Array
    row: Array
    stage_begin: Array
    remote: Array

    def __len__(self) -> int:
        return len(self.row)

    def take(self, chosen: Array) -> Members:
        return Members(*(getattr(self, field.name)[chosen] for field in fields(self)))


def find_members(ranges: Ranges, roots: Array) -> Members:
    """The members of the instances at these rows. Garbage collections are not among them."""
    givers = ranges.flow_givers(roots)
    stage_instance, stages = _stages(ranges, roots, givers)
    has_children = np.flatnonzero(ranges.stacked[roots] | (ranges.scope[roots] == Scope.GPU))
    stacked = ranges.stacked[stages]
    parent_instance = np.concatenate([has_children, stage_instance[stacked]])
    parents = np.concatenate([roots[has_children], stages[stacked]])
    parent, children = _begun_inside(ranges, parents, roots[parent_instance])

    members = Members(
        np.concatenate([parent_instance[parent], stage_instance], dtype=np.int32),
        np.concatenate([children, stages], dtype=np.int32),
        np.concatenate([ranges.begin[parents[parent]], ranges.begin[stages]]),
        np.concatenate([parent >= len(has_children), np.ones(len(stages), bool)]),
    )
    members = members.take(_belongs(ranges, members, roots, givers))
    if not len(stages):
        return members
    # A stage inside another stage has been found twice.
    pair = members.instance * np.int64(len(ranges)) + members.row
    order = np.lexsort((members.stage_begin, pair))
    return members.take(order[group_starts(pair[order])])


def _stages(ranges: Ranges, roots: Array, givers: Array) -> tuple[Array, Array]:
    """The ranges that name an instance's flow and overlap it, each with that instance."""
    instances = np.flatnonzero((givers >= 0) & (ranges.scope[roots] != Scope.GPU))
    if not len(instances):
        return instances, instances
    roots, flowing = roots[instances], ranges.by_flow
    low, high = run_of(ranges.flow[flowing], ranges.flow[givers[instances]])
    begins = ranges.begin[flowing]
    first = bisect(begins, low, high, ranges.begin[roots])
    last = bisect(begins, first, high, ranges.end[roots])
    first = np.where(ranges.stacked[roots], first, np.maximum(low, first - _EARLIER_STAGES))
    stages, root = flowing[runs(first, last - first)], np.repeat(roots, last - first)
    wanted = (ranges.end[stages] > ranges.begin[root]) & (ranges.name[stages] != ranges.name[root])
    # What lies on the instance's own stack is found as its descendant.
    wanted &= ~ranges.stacked[root] | (ranges.stack[stages] != ranges.stack[root])
    return np.repeat(instances, last - first)[wanted], stages[wanted]


def _begun_inside(ranges: Ranges, parents: Array, roots: Array) -> tuple[Array, Array]:
    """The rows begun inside both a parent and its instance, each with its parent's index."""
    _, high = run_of(ranges.stack, ranges.stack[parents])
    first = bisect(ranges.begin, parents + 1, high, ranges.begin[roots])
    last = bisect(ranges.begin, first, high, np.minimum(ranges.end[parents], ranges.end[roots]))
    parent, rows = np.repeat(np.arange(len(parents)), last - first), runs(first, last - first)
    outer = parents[parent]
    ends_inside = ranges.end[rows] <= ranges.end[outer]
    on_gpu_inside = (ranges.scope[rows] == Scope.GPU) & (ranges.start[rows] >= ranges.start[outer])
    wanted = np.where(
        ranges.stacked[outer], ends_inside | ~ranges.stacked[rows], ends_inside & on_gpu_inside
    )
    return parent[wanted], rows[wanted]


def _belongs(ranges: Ranges, members: Members, roots: Array, givers: Array) -> Array:
    row, root, giver = members.row, roots[members.instance], givers[members.instance]
    encloses = (ranges.begin[row] <= ranges.begin[root]) & (ranges.end[row] >= ranges.end[root])
    has_other_flow = (ranges.flags[row] & Flag.FLOW).astype(bool) & (giver >= 0)
    has_other_flow &= ranges.flow[row] != ranges.flow[giver]
    is_others_work = ~ranges.stacked[row] & (
        has_other_flow | (ranges.name[row] == ranges.name[root])
    )
    is_gc = ranges.name[row] == ranges.names.number_of(*GC)
    belongs: Array = ranges.timed[row] & ~(encloses & members.remote) & ~is_others_work & ~is_gc
    return belongs
