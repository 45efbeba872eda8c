"""One HTML page that needs no other file, no network and no script.

Users' text reaches the page only through the template, which escapes it. None goes into a chart.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2
import numpy as np

from tracekit._display import counted, format_duration, format_wall_time, printable
from tracekit.reading.format import Flag
from tracekit.reading.trace import Trace

from .. import wording
from ..coverage import extent_of
from ..groups import sums
from ..members import GC
from ..stats import compute_stats
from ..table import Instants, Ranges, load_everything
from ..why import Why, explain
from . import charts
from .timelines import Timeline, draw_timelines

_MOST_SECTIONS = 20
_USUAL_SECTIONS = 6
_TABLE_ROWS = 100
_WORST_DRAWN = 2  # and the worst of each large cause


@dataclass
class Section:
    why: Why
    charts: dict[str, str]  # by caption, as data URLs
    timelines: list[Timeline]


def render(trace: Trace, patterns: Sequence[str] = ()) -> str:
    ranges, instants = load_everything(trace, payloads=True)
    stats = compute_stats(ranges, instants, patterns=patterns, top=_TABLE_ROWS)
    chosen = _most_important(ranges, patterns)
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(str(value)),
    )
    environment.filters["duration"] = format_duration
    template = files(__name__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        wording=wording,
        counted=counted,
        files=[os.path.basename(file.path) for file in trace.files],
        began=format_wall_time(extent_of(trace)[0] + trace.wall_offset_ns),
        trace=trace,
        range_count=len(ranges),
        stats=stats,
        sections=[_section(ranges, instants, name) for name in chosen],
    )


def _most_important(ranges: Ranges, patterns: Sequence[str]) -> list[int]:
    """Those that overran, and then those that took the most time. Only repeated ones compare."""
    names, name = ranges.names, ranges.name[ranges.timed]
    total = sums(name, (ranges.end - ranges.start)[ranges.timed], len(names))
    overran = np.bincount(ranges.name[ranges.has(Flag.OVERRUN)], minlength=len(names)) > 0
    wanted = names.matching(patterns, ranges.trace.channels)
    if not patterns:
        wanted &= (ranges.counts > 1) & (np.arange(len(names)) != names.number_of(*GC))
    order = np.lexsort((-total, ~overran))
    chosen: list[int] = order[wanted[order]].tolist()
    return chosen[: _MOST_SECTIONS if patterns else _USUAL_SECTIONS]


def _section(ranges: Ranges, instants: Instants, name: int) -> Section:
    found = explain(ranges, name, worst=_WORST_DRAWN)
    why, rows = found.why, found.instances
    pictures = {}
    if len(rows):
        durations, is_slow = ranges.end[rows] - ranges.begin[rows], np.isin(rows, found.slow)
        offsets = ranges.begin[rows] - ranges.trace.start_ns
        budget = instants.budgets.get((why.channel, why.name))
        pictures = {
            "Latency over time": charts.over_time(offsets, durations, is_slow, budget),
            "Distribution": charts.distribution(durations, is_slow, budget),
        }
    return Section(why, pictures, draw_timelines(ranges, found))
