"""Durations, positions and resources against the GPU's own answers. Run with -s for the figures."""

import json
import os
from statistics import median

import pytest
from support.programs import TIMEOUT, spans_of


@pytest.mark.parametrize("length", [20_000, 200_000, 2_000_000, 20_000_000])
def test_a_duration_matches_cupys_event_pair(with_cupy, length):
    # The pairs take turns, since one inside the other would also time the other's events.
    theirs = with_cupy.ask(f"""
        pairs = [(cupy.cuda.Event(), cupy.cuda.Event()) for _ in range(41)]
        with stream:
            spin(200 * MS)  # all is queued behind this, so no range times the host
            for start, stop in pairs:
                start.record()
                spin({length})
                stop.record()
                with cuda.span(A, "kernel"):
                    spin({length})
        stream.synchronize()
        say(statistics.median(cupy.cuda.get_elapsed_time(*pair) * MS for pair in pairs))
    """)
    spans = spans_of(with_cupy.read())
    ours = median(span.duration_ns for span in spans)
    print(f"duration: {ours / 1000:.2f} us; CuPy's: {theirs / 1000:.2f} us")
    assert len(spans) == 41 and not any(span.unfinished for span in spans)
    assert ours == pytest.approx(theirs, abs=2000, rel=0.01)


def test_a_range_ends_just_before_a_synchronise_returns(with_cupy):
    """Busy, then idle for half of the time, then busy again."""
    seconds = float(os.environ.get("TRACEKIT_TEST_GPU_SECONDS", 6))
    process = with_cupy.start(f"""
        def measure(name):
            with stream, cuda.span(A, name):
                spin(MS)
            stream.synchronize()
            now = time.monotonic_ns()
            time.sleep(0.02)
            return now
        times = [measure("first") for _ in range(21)]
        deadline = time.monotonic() + {seconds / 2}
        while time.monotonic() < deadline:
            times.append(measure("busy"))
        time.sleep({seconds / 2})
        say(times + [measure(name) for name in ["after idling"] * 5 + ["last"] * 21])
    """)
    stdout, stderr = process.communicate(timeout=seconds + TIMEOUT)
    assert process.returncode == 0, stderr
    leads = {}
    for span, time in zip(spans_of(with_cupy.read()), json.loads(stdout), strict=True):
        assert span.queue_ns >= 0
        leads.setdefault(span.name, []).append((time - span.end_ns) / 1000)
    for name, each in leads.items():
        print(f"position, {name}: median {median(each):.1f} us early, least {min(each):.1f} us")
    # The host can wake late, but no range can end after the synchronise has returned.
    assert all(median(each) < 50 and min(each) > -50 for each in leads.values())


def test_a_range_knows_how_long_it_queued(with_cupy):
    trace = with_cupy.record("""
        with stream:
            for name in "warm up", "ahead", "behind":
                with cuda.span(A, name):
                    spin(200 * MS)
                if name == "warm up":
                    cuda.collect(A, name)
    """)
    _, ahead, behind = spans_of(trace)
    assert ahead.queue_ns < 50e6 and 150e6 < behind.queue_ns < 210e6
    assert 0 <= behind.start_ns - ahead.end_ns < 50_000


def test_no_call_waits_for_the_gpu(with_cupy):
    was_done = with_cupy.ask("""
        with stream:
            spin(1500 * MS)
            for _ in range(100):
                with cuda.span(A, "queued"): pass
            cuda.collect_all()
        say(stream.done)
    """)
    assert not was_done
    assert [span.unfinished for span in with_cupy.read().spans()] == [False] * 100


def test_memory_levels_off_over_a_million_ranges(with_cupy):
    code = """
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        def run(batches):
            for _ in range(batches):
                for _ in range(1000):
                    cuda.begin(A, "step", stream)
                    cuda.end(A)
                cuda.collect(A, "step")
            return resident()
        say([run(100), run(900), status()["lost"]])
    """
    early, late, lost = with_cupy.ask(code, TRACEKIT_FILE_SIZE="1MiB")
    print(f"resident: {early >> 10} KiB after 100,000 ranges, {late >> 10} KiB after a million")
    assert not lost
    assert late - early < 4 << 20
