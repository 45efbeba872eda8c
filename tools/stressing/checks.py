"""What a trace of writer.c must satisfy. Each check raises `Violation`."""

import struct
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tracekit.reading.events import Span
from tracekit.reading.trace import Trace

EVENTS_A_STEP = 3
CLOCK_ERROR_NS = 10_000


class Violation(Exception):
    pass


class Line(NamedTuple):
    steps: int
    even_start: int
    odd_start: int
    pid: int


Ledger = dict[int, Line]
Steps = dict[tuple[int, int], Span]  # by writer and step


def require(holds: object, claim: str, *evidence: object) -> None:
    if not holds:
        raise Violation(f"not true that {claim}: {evidence}")


def read_ledger(path: Path) -> Ledger:
    with path.open("rb") as file:
        (count,) = struct.unpack("<Q24x", file.read(32))
        lines = struct.iter_unpack("<4Q", file.read(32 * count))
        return {writer: Line(*line) for writer, line in enumerate(lines, 1)}


def check_none_is_wrong(spans: list[Span], ledger: Ledger) -> Steps:
    steps: Steps = {}
    for span in spans:
        if span.channel == "camera":
            require((span.name, span.payload) == ("plain", None), "a plain range is plain", span)
            continue
        fields = span.payload
        assert isinstance(fields, dict)
        writer, step = key = fields["writer"], fields["step"]
        flow = (writer << 32 | step) * 0x9E3779B97F4A7C15 % 2**64
        expected = f"step {flow >> 56}", flow, str(step).zfill(flow >> 40 & 63), ledger[writer].pid
        require((span.name, span.flow, fields["padding"], span.pid) == expected, "it fits", span)
        require(span.start_ns > fields["after"] - CLOCK_ERROR_NS, "its time is right", span)
        if span.channel == "pipeline":
            require(key not in steps, "a step is shown once", span)
            steps[key] = span
    return steps


def check_none_is_missing(trace: Trace, spans: list[Span], steps: Steps, ledger: Ledger) -> None:
    """Each step vouches for the one before it, and the ledger for the last."""
    window = trace.complete_from_ns + CLOCK_ERROR_NS if trace.lost.get("overwritten") else 0
    vouched = [(writer, step - 1, span.payload["after"]) for (writer, step), span in steps.items()]
    vouched += [(w, line.steps - 1, line[1 + (line.steps - 1) % 2]) for w, line in ledger.items()]
    for writer, step, started in vouched:
        if step >= 0 and started > window:
            span = steps.get((writer, step))
            require(span and not span.unfinished, "a returned step is kept", writer, step, span)
    children: dict[int, list[Span]] = defaultdict(list)
    for span in spans:
        if span.channel != "pipeline":
            children[span.flow or 0].append(span)
        if span.unfinished and span.payload:
            line = ledger[span.payload["writer"]]
            require(span.payload["step"] == line.steps, "only a last step is open", span, line)
    for span in steps.values():
        if span.start_ns > window and not span.unfinished:
            inside = [each.channel for each in children[span.flow or 0] if not each.unfinished]
            require(inside == ["camera", "comm"], "a step has its children", span, inside)


def uncounted(trace: Trace, spans: list[Span], ledger: Ledger) -> tuple[int, int]:
    """Returned events that are neither kept nor counted as lost, and likewise unmatched ends."""
    require(set(trace.lost) <= {"overwritten", "unmatched_end"}, "nothing else is lost", trace.lost)
    steps = sum(line.steps for line in ledger.values())
    kept = sum(not span.unfinished for span in spans)
    return (
        EVENTS_A_STEP * steps - kept - trace.lost.get("overwritten", 0),
        steps - trace.lost.get("unmatched_end", 0),
    )
