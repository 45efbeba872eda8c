"""Why some instances of a range were slow. The structs are the JSON."""

from __future__ import annotations

import math
import os
import shlex
from dataclasses import dataclass
from fractions import Fraction

import msgspec
import numpy as np

from tracekit._display import format_wall_time
from tracekit.reading.arrays import Array, group_starts
from tracekit.reading.format import Flag

from . import slowness
from .causes import Cause, Comparison, Sample
from .coverage import Coverage, coverage_of, extent_of
from .members import find_members
from .names import RangeNameError
from .table import Ranges

# Larger sets are compared by a sample, which bounds the time and memory of an answer.
_MOST_COMPARED, _FEWEST_COMPARED = 1000, 3
_MOST_MEMBERS = 100_000
_ORDINARY = 0.05  # of the typical duration; shares of a smaller excess are all noise
_TIME_SLICES_NS = 10**7  # what a thread may lose when the scheduler runs others


class Instance(msgspec.Struct, kw_only=True):
    time: str
    offset_ns: int
    duration_ns: int
    flow: int | None
    cause: str | None
    cause_excess_ns: int | None
    command: str


class Why(Coverage, kw_only=True):
    """With no `causes`, nothing stands out, or `count` is too small to tell."""

    channel: str
    name: str
    gpu: bool
    count: int
    left_out: int  # unfinished, ambiguous, or cut by the window or by wrapping
    p50_ns: int | None = None
    max_ns: int | None = None
    slow_count: int = 0
    compared: int = 0
    slow_ns: int | None = None
    typical_ns: int | None = None
    excess_ns: int = 0
    causes: list[Cause] = msgspec.field(default_factory=list)
    worst: list[Instance] = msgspec.field(default_factory=list)
    longest_unfinished: Instance | None = None


@dataclass
class Explanation:
    """The answer, and the rows of `Ranges` behind it."""

    why: Why
    instances: Array
    slow: Array
    worst: list[int]
    typical: int | None = None


def explain(
    ranges: Ranges,
    name: int,
    *,
    slowest: int | Fraction | None = None,
    flow: int | None = None,
    worst: int = 3,
) -> Explanation:
    """`slowest`, a count or a share, or `flow` says which instances to take as the slow ones."""
    named = np.flatnonzero(ranges.name == name)
    rows = _whole_instances(ranges, named)
    durations = ranges.end[rows] - ranges.begin[rows]
    names = ranges.names
    why = Why(
        **coverage_of(ranges.trace),
        channel=names.channel[name],
        name=names.name[name],
        gpu=bool(names.gpu[name]),
        count=len(rows),
        left_out=len(named) - len(rows),
    )
    if len(rows):
        why.p50_ns = int(np.percentile(durations, 50, method="inverted_cdf"))
        why.max_ns = int(durations.max())
    why.longest_unfinished = _longest_unfinished(ranges, named, why.p50_ns or 0)
    nothing = Explanation(why, rows, rows[:0], [])
    if len(rows) < slowness.FEWEST_INSTANCES:
        return nothing

    is_slow = _choose_slow(ranges, rows, durations, slowest, flow)
    on_trial = not is_slow.any()
    if on_trial:
        # No instance is an outlier, but a payload may show that the ordinary spread has a cause.
        is_slow = slowness.slowest(durations, max(len(rows) // 20, min(len(rows) // 5, 12)))
        if durations[is_slow].mean() < slowness.NOTICEABLE * np.median(durations):
            return nothing
    slow = rows[is_slow][np.argsort(-durations[is_slow], kind="stable")]
    typical = rows[slowness.typical(durations, is_slow)]
    compared = _sample(ranges, slow)
    comparison = Comparison(ranges, compared, _sample(ranges, typical), slow[:worst])
    causes, excess = comparison.causes(), comparison.slow_ns - comparison.typical_ns
    if flow is not None and excess < _ORDINARY * comparison.typical_ns:
        why.slow_ns, why.typical_ns = comparison.slow_ns, comparison.typical_ns
        return nothing
    if not causes or (on_trial and not causes[0].payloads):
        return nothing
    is_wanted = slowest is not None or flow is not None or ranges.has(Flag.OVERRUN)[slow].any()
    if not is_wanted and _is_hiccup(causes[0], int(durations.max()), comparison.typical_ns):
        return nothing

    why.slow_count, why.compared, why.causes = len(slow), len(compared.rows), causes
    why.slow_ns, why.typical_ns, why.excess_ns = comparison.slow_ns, comparison.typical_ns, excess
    listed = comparison.main_causes(worst)
    why.worst = [
        _instance(ranges, row, f"slow-{number}.json", cause)
        for number, (row, cause) in enumerate(listed, 1)
    ]
    return Explanation(why, rows, slow, [row for row, _ in listed], int(typical[len(typical) // 2]))


def _whole_instances(ranges: Ranges, rows: Array) -> Array:
    """An instance whose children may be missing would seem to be all self time."""
    first, last = extent_of(ranges.trace)
    rows = rows[ranges.timed[rows] & (ranges.begin[rows] >= first) & (ranges.end[rows] <= last)]
    complete = rows[ranges.begin[rows] >= ranges.trace.complete_from_ns]
    # One idle thread's lost chunk can put most of a ring in doubt. Then a warning serves better.
    return complete if 2 * len(complete) >= len(rows) else rows


def _choose_slow(
    ranges: Ranges, rows: Array, durations: Array, slowest: int | Fraction | None, flow: int | None
) -> Array:
    if flow is not None:
        givers = ranges.flow_givers(rows)
        chosen: Array = (givers >= 0) & (ranges.flow[givers] == flow % 2**64)
        name = ranges.names.full(ranges.name[rows[0]])
        if not chosen.any():
            raise RangeNameError(f"that flow has no finished instance of {name}")
        if chosen.all():
            raise RangeNameError(f"every {name} has that flow, which leaves none to compare with")
        return chosen
    if slowest is not None:
        count = slowest if isinstance(slowest, int) else math.ceil(slowest * len(rows))
        return slowness.slowest(durations, min(count, len(rows) // 2))
    return slowness.outliers(durations, ranges.has(Flag.OVERRUN)[rows])


def _is_hiccup(main: Cause, worst_ns: int, typical_ns: int) -> bool:
    """Whether a busy machine explains it as well: small delays, in a new place each time."""
    recurs = main.instances >= (3 if main.share >= 0.25 else 10)
    is_small = worst_ns < min(3 * typical_ns, typical_ns + _TIME_SLICES_NS)
    return is_small and not recurs and not main.payloads


def _sample(ranges: Ranges, rows: Array) -> Sample:
    """Cuts rows that are sorted by duration into strata, and takes the middle one of each.

    A stratum holds a like share of the instances and of their time, so a rare, long stall stands
    for itself alone.
    """
    trial = rows[len(rows) // 2 :][:1]
    size = _MOST_MEMBERS // (len(find_members(ranges, trial)) + 1)
    size = min(max(size, _FEWEST_COMPARED), _MOST_COMPARED)
    if len(rows) <= size:
        return Sample(rows, np.ones(len(rows), np.int64))
    durations = ranges.end[rows] - ranges.begin[rows] + 1.0
    shares = (durations / durations.sum() + 1 / len(rows)) / 2
    firsts = group_starts(np.floor((np.cumsum(shares) - shares / 2) * size))
    weights = np.diff(firsts, append=len(rows))
    return Sample(rows[firsts + weights // 2], weights)


def _longest_unfinished(ranges: Ranges, rows: Array, usual_ns: int) -> Instance | None:
    """A hung instance has no duration to compare, and may be the one that matters."""
    rows = rows[ranges.has(Flag.UNFINISHED)[rows]]
    lasted = ranges.end[rows] - ranges.begin[rows]
    if lasted.max(initial=0) <= slowness.SEVERE * usual_ns:
        return None
    return _instance(ranges, int(rows[lasted.argmax()]), "unfinished.json", None)


def _instance(ranges: Ranges, row: int, output: str, cause: Cause | None) -> Instance:
    trace = ranges.trace
    begin, end = int(ranges.begin[row]), int(ranges.end[row])
    giver = int(ranges.flow_givers(np.array([row]))[0])
    flow = None if giver < 0 else ranges.flow_number(giver)
    namesakes = ranges.has(Flag.FLOW) & (ranges.name == ranges.name[giver])
    is_unique = flow is not None and (ranges.flow[namesakes] == ranges.flow[giver]).sum() == 1
    # A flow alone would hide what held it up from outside. Unix time stays right as a ring wraps.
    if not is_unique or cause is None or cause.kind in ("gc", "wait", "gpu_queue"):
        first, last = begin + trace.wall_offset_ns, end + trace.wall_offset_ns + 999
        selection = ["--from", _unix_time(first), "--to", _unix_time(last)]
    else:
        selection = ["--flow", str(flow)]
    paths = [os.fspath(file.path) for file in trace.files]
    paths = [f"./{path}" if path.startswith("-") else path for path in paths]
    return Instance(
        time=format_wall_time(begin + trace.wall_offset_ns),
        offset_ns=begin - trace.start_ns,
        duration_ns=end - begin,
        flow=flow,
        cause=cause.name if cause else None,
        cause_excess_ns=cause.excess_ns if cause else None,
        command=shlex.join(["tracekit", "dump", *paths, *selection, "-o", output]),
    )


def _unix_time(nanoseconds: int) -> str:
    seconds, microseconds = divmod(nanoseconds // 1000, 10**6)
    return f"{seconds}.{microseconds:06}"
