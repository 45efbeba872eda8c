"""The same unchanged programs under the real Nsight Systems and under `tracekit run`."""

import json
import re
import sys
from pathlib import Path

import pytest
from support import nsys

pytestmark = pytest.mark.outside


def timeline(events):
    """Every begin, end and mark in order of time, with threads numbered as they appear."""
    threads, moments = {}, []
    for start, end, tid, *facts in sorted(events, key=lambda event: event[0]):
        thread = threads.setdefault(tid, len(threads))
        moments.append((start, "begin", thread, *facts))
        if end is not None:
            moments.append((end, "end", thread, *facts))
    return [moment[1:] for moment in sorted(moments, key=lambda moment: moment[0])]


def as_nsys_saw(report):
    return timeline(
        (
            *(event.start_ns, event.end_ns, event.tid, event.kind, event.name),
            re.sub("[^a-z0-9]", "_", (event.domain or "nvtx").lower()),
            json.loads(event.payload) if event.payload_type == "json" else event.payload,
            *(event.color, event.category),
        )
        for event in report.events
    )


def as_tracekit_saw(trace):
    def row(event, start, end, kind, payload):
        facts = (event.name, event.channel, payload, event.color, event.category)
        return start, end, event.tid, kind, *facts

    kinds = {"thread": "push", "async": "start"}
    rows = [row(mark, mark.time_ns, None, "mark", mark.payload) for mark in trace.marks()]
    for span in trace.spans():
        assert not span.unfinished
        payload = span.end_payload or span.payload
        rows.append(row(span, span.start_ns, span.end_ns, kinds[span.scope], payload))
    return timeline(rows)


@pytest.mark.parametrize(
    "name", ["core.c", "scoped.cpp", "two_libraries.c", "collectives.c", "annotated.py"]
)
def test_both_tools_see_the_same(programs, producer, name):
    if name.endswith(".py"):
        pytest.importorskip("nvtx")
        command = [sys.executable, Path(__file__).parent / "producers" / name]
    else:
        command = producer(name)
    report = nsys.profile(programs, command)
    programs.tracekit("run", "--", *command)
    trace = programs.read()

    assert report.events
    assert as_tracekit_saw(trace) == as_nsys_saw(report)
    assert [(sample.name, sample.value) for sample in trace.samples()] == report.samples
    assert set(report.thread_names.values()) <= {thread.name for thread in trace.threads}
    assert trace.lost == {}
