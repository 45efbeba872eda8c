"""`tracekit.read` on really recorded files."""

import os
import resource
import shutil
import subprocess
import sys

import pytest
from support.programs import hear, tell
from support.synthetic import Ring

import tracekit
from tracekit.reading import Event, Mark, Sample, Span, Trace, TraceError
from tracekit.reading import trace as trace_module
from tracekit.reading.format import Scope, hash_text


def start_of(event):
    return event.start_ns if isinstance(event, Span) else event.time_ns


def end_of(event):
    return event.end_ns if isinstance(event, Span) else event.time_ns


@pytest.fixture
def busy(recorded, tmp_path, monkeypatch):
    """Read two chunks at a time, so that every merge of batches is exercised."""
    monkeypatch.setattr(trace_module, "BLOCK_BYTES", 8192)
    (tmp_path / "busy.bin").write_bytes(recorded[0])
    return tracekit.read(tmp_path / "busy.bin")


def test_events_come_by_start_however_they_are_batched(busy, monkeypatch):
    events = list(busy.events())
    assert isinstance(busy, Trace) and all(isinstance(event, Event) for event in events)
    assert events == sorted(events, key=start_of) and len(events) == 180 * 6 + 64
    for sort, some in ((Span, busy.spans()), (Mark, busy.marks()), (Sample, busy.samples())):
        assert list(some) == [event for event in events if isinstance(event, sort)]
    assert (busy.start_ns, busy.end_ns) == (start_of(events[0]), max(map(end_of, events)))
    monkeypatch.undo()
    assert list(busy.events()) == events


def test_children_take_their_parent_s_flow(busy):
    for span in busy.spans():
        if span.name == "frame":
            frame = span
        elif span.name == "upload" or span.name.startswith("step"):
            assert span.flow == frame.flow == frame.payload["n"]
        elif span.name == "handover":
            assert span.flow == hash_text(f"r{span.id}")
        elif span.name != "request":
            assert span.flow is None
    assert all(mark.flow == round(mark.payload * 3) for mark in busy.marks())


def test_a_selection_is_a_filter_of_the_whole(busy):
    events = list(busy.events())
    for first in range(0, len(events) - 9, 37):
        start, end = start_of(events[first]), start_of(events[first + 9])
        window = busy.select(start_ns=start, end_ns=end)
        inside = [event for event in events if end_of(event) >= start and start_of(event) <= end]
        assert list(window.events()) == inside
        planning = [event for event in inside if event.channel == "planning"]
        assert list(window.select(channels=["planning"]).events()) == planning
    of_flow = [event for event in events if getattr(event, "flow", None) == 7]
    assert list(busy.select(flow=7).events()) == of_flow and len(of_flow) == 16
    assert [span.name for span in busy.select(flow="r3").spans()] == ["request", "handover"]


def test_a_live_ring_is_read_as_it_was(programs):
    service = programs.start(
        """
        begin(A, "serve")
        for number in range(100): mark(A, "early", payload=number)
        say("ready"), input()
        for _ in range(50_000): mark(A, "late")
        say("lapped"), input()
        """,
        TRACEKIT_FILE_SIZE="256KiB",
    )
    hear(service)
    trace = programs.read()
    tell(service)
    hear(service)
    assert [mark.payload for mark in trace.marks()] == list(range(100))
    [serve] = trace.spans()
    assert serve.unfinished and serve.end_ns == trace.end_ns > trace.newest_ns

    later = programs.read()
    assert later.lost["overwritten"] + len(list(later.marks())) == 50_100
    assert [span.start_ns for span in later.open_spans()] == [serve.start_ns]
    assert later.complete_from_ns > trace.end_ns


def test_overlapping_copies_give_each_event_once(programs):
    service = programs.start(
        """
        for step in range(6):
            with span(A, "step", payload=step):
                for number in range(1_000): mark(A, "tick", payload=1_000 * step + number)
                say(step), input()
        """,
        TRACEKIT_FILE_SIZE="256KiB",
    )
    copies = []
    for _ in range(6):
        copies.append(shutil.copy(programs.file, programs.folder / f"copy{hear(service)}"))
        tell(service)
    assert service.wait() == 0 and programs.read().lost["overwritten"] > 0
    trace = tracekit.read(programs.file, *reversed(copies), programs.file)
    assert [mark.payload for mark in trace.marks()] == list(range(6_000))
    assert [(s.payload, s.unfinished) for s in trace.spans()] == [(n, False) for n in range(6)]
    assert (trace.lost, trace.warnings) == ({}, [])


def test_more_files_than_descriptors(programs):
    programs.run("mark(A, 'once')", TRACEKIT_FILE_SIZE="256KiB")
    limit = len(os.listdir("/proc/self/fd")) + 150
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, before[1]))
    try:
        trace = tracekit.read(*[programs.file] * 200)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert trace.warnings == [] and len(list(trace.marks())) == 1


def test_a_file_cut_after_it_was_opened_counts_the_loss(busy, tmp_path):
    whole = len(list(busy.marks()))
    os.truncate(tmp_path / "busy.bin", 100_000)
    assert 0 < len(list(busy.marks())) < whole and busy.lost["overwritten"] > 0


def test_no_usable_file_raises(tmp_path):
    with pytest.raises(TraceError, match=r"absent\.bin: no such file"):
        tracekit.read(tmp_path / "absent.bin")
    with pytest.raises(TraceError, match="no trace file"):
        tracekit.read()


def test_the_command_starts_without_the_heavy_packages():
    code = "import sys, tracekit.cli; tracekit.cli.build_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd="/", text=True).split()
    assert not {"numpy", "msgspec", "pyarrow", "perfetto", "http.server"} & set(loaded)


def test_a_range_that_outlives_its_parent_keeps_the_flow(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_module, "BLOCK_BYTES", 4096)
    ring = Ring()
    process = ring.process()
    main, collector = process.thread(), process.thread(101)
    main.range("frame", 10, 20, flow=5)
    for time in range(30, 900):
        main.mark("filler", time)
    main.end("upload", 12, 950, scope=Scope.ASYNC)
    collector.end("kernel", 14, 15, scope=Scope.GPU, gpu=(0, 7, 940, 960), began_on=main.tid)
    trace = tracekit.read(ring.write(tmp_path / "trace.bin"))
    assert [(s.name, s.flow) for s in trace.spans()] == [("frame", 5), ("upload", 5), ("kernel", 5)]
    late = trace.select(start_ns=945, flow=5)
    assert [span.name for span in late.spans()] == ["upload", "kernel"]


def test_ranges_that_began_long_ago_do_not_hold_the_trace_in_memory(tmp_path, monkeypatch):
    """Every chunk holds the end of a range from the trace's start."""
    monkeypatch.setattr(trace_module, "BLOCK_BYTES", 8192)
    ring = Ring()
    main = ring.process().thread()
    for time in range(1_000, 13_000):
        main.mark("tick", time)
        if time % 100 == 0:
            main.end("connection", time // 100, time, scope=Scope.ASYNC)
    trace = tracekit.read(ring.write(tmp_path / "trace.bin"))
    batches = list(trace.batches(ordered=True))
    starts = [start for batch in batches for start in batch.start.tolist()]
    assert starts == sorted([*range(1_000, 13_000), *range(10, 130)])
    assert len(batches) > 50 and max(map(len, batches)) < 2_000


def test_open_ranges_are_doubted_where_ends_may_have_been_dropped(tmp_path):
    ring = Ring()
    ring.process(pid=1, losses={"ring_full": 2}).thread().begin("doubted", 5)
    ring.process(pid=2, losses={"ring_full": 2}).thread().range("ended", 5, 6)
    ring.process(pid=3, losses={"split": 2}).thread().begin("certain", 5)
    assert tracekit.read(ring.write(tmp_path / "trace.bin")).warnings == [
        "pid 1 lost events (ring_full), so some of its ranges that look open may have ended"
    ]
