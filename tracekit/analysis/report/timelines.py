"""Lays out the worst instances, and a typical one, as bars on one scale."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tracekit._display import format_duration
from tracekit.reading.arrays import Array
from tracekit.reading.format import Scope

from .. import wording
from ..attribution import Collections
from ..members import GC, find_members
from ..table import Ranges
from ..why import Explanation

_MOST_BARS = 120
_LABEL_WIDTH = 3.5  # in percent; a narrower bar has only its tooltip


@dataclass
class Bar:
    label: str
    tooltip: str
    style: str
    left: float  # in percent
    width: float
    level: int


@dataclass
class Lane:
    label: str
    bars: list[Bar] = field(default_factory=list)
    level_ends: list[int] = field(default_factory=list)

    def level_for(self, start: int, end: int) -> int:
        """The level below every bar that is still running. Bars come by start time."""
        running = [level for level, until in enumerate(self.level_ends) if until > start]
        level = running[-1] + 1 if running else 0
        self.level_ends[level : level + 1] = [end]
        return level


@dataclass
class Timeline:
    caption: str
    command: str | None
    lanes: list[Lane]
    omitted: int


def draw_timelines(ranges: Ranges, found: Explanation) -> list[Timeline]:
    if found.typical is None or not found.worst:
        return []
    roots = np.append(found.worst, found.typical)
    durations = ranges.end[roots] - ranges.begin[roots]
    captions = [(wording.describe_instance(each), each.command) for each in found.why.worst]
    typical = f"A typical one, on the same scale: {format_duration(durations[-1])}", None
    blamed = {
        (cause.channel, cause.name)
        for cause, _ in wording.main_causes(found.why)
        if cause.kind != "self"
    }
    members, collections = find_members(ranges, roots), Collections(ranges)
    timelines = []
    for number, (caption, command) in enumerate([*captions, typical]):
        root = int(roots[number])
        rows = np.append(members.row[members.instance == number], root)
        stops = collections.during(rows, ranges.begin[root], ranges.end[root])
        rows = np.setdiff1d(np.append(rows, stops), root)
        longest = np.argsort(ranges.begin[rows] - ranges.end[rows], kind="stable")[:_MOST_BARS]
        lanes = _lanes(ranges, root, rows[longest], int(durations.max()), blamed)
        timelines.append(Timeline(caption, command, lanes, len(rows) - len(longest)))
    return timelines


def _lanes(
    ranges: Ranges, root: int, rows: Array, scale: int, blamed: set[tuple[str | None, str]]
) -> list[Lane]:
    first, last = int(ranges.begin[root]), int(ranges.end[root])
    rows = np.append(root, rows[np.lexsort((-ranges.end[rows], ranges.begin[rows]))])
    lanes: dict[object, Lane] = {}
    for row, fields in zip(rows.tolist(), ranges.fields(rows), strict=True):
        names, name = ranges.names, ranges.name[row]
        key, label = _lane_of(ranges, row, root)
        lane = lanes.setdefault(key, Lane(label))
        full = names.channel[name], names.name[name]
        style = "blamed" if full in blamed else "usual"
        style = "root" if row == root else "gc" if full == GC else style
        begin, start, end = (int(each[row]) for each in (ranges.begin, ranges.start, ranges.end))
        values = "".join(f", {key} = {value!r}" for key, value in fields.items())
        level = lane.level_for(begin, end)
        parts = [(begin, start, "queued", "queued")] if begin < start else []
        for since, until, text, look in [*parts, (start, end, full[1], style)]:
            tooltip = f"{names.full(name)}: {format_duration(until - since)}"
            tooltip += " in the queue" if look == "queued" else values
            left, right = (100 * (min(max(t, first), last) - first) / scale for t in (since, until))
            text = (
                f"{text} {format_duration(until - since)}" if right - left >= _LABEL_WIDTH else ""
            )
            lane.bars.append(Bar(text, tooltip, look, left, right - left, level))
    return list(lanes.values())


def _lane_of(ranges: Ranges, row: int, root: int) -> tuple[object, str]:
    if ranges.scope[row] == Scope.GPU:
        return "GPU", "GPU"
    if not ranges.stacked[row]:
        return "async", "async ranges"
    thread = ranges.trace.threads[ranges.thread[row]]
    label = thread.name or str(thread.tid)
    if thread.process is not ranges.trace.threads[ranges.thread[root]].process:
        label = f"{thread.process.name or thread.process.pid}: {label}"
    return int(ranges.thread[row]), label
