"""The NVTX backend under the real Nsight Systems."""

import pytest
from support.nsys import profile
from support.programs import by_name, contains

pytestmark = pytest.mark.outside


def test_a_python_program_arrives_as_it_does_in_the_ring(programs):
    code = """
        import asyncio
        name_thread("main loop")
        with span(A, "frame", payload={"label": "x", "number": 7}, category="io"):
            with span(channel("lidar", color=0xFF010203), "caméra😀", payload=1.5):
                mark(B, "hit", color=0xFFABCDEF, category=5)
                mark(B, "filtered", Level.DEBUG)
            moving = async_begin(A, "moving")
            in_thread(moving.end, name="worker")
        async def work(turns):
            with span(B, f"task{turns}"):
                for _ in range(turns): await asyncio.sleep(0)
        async def main(): await asyncio.gather(work(1), work(2))
        asyncio.run(main())
        for value in (3, 0.25, float("nan"), -2**40): counter(A, "depth", unit="B").sample(value)
        for n in range(5000): mark(CHANNEL_COMM, f"req {n}")
        begin(A, "left open")
    """
    report = profile(programs, code)
    requests = [event for event in report.events if event.domain == "comm"]
    assert [event.name for event in requests] == [f"req {n}" for n in range(5000)]
    assert requests[0].is_registered and not requests[-1].is_registered
    events = {event.name: event for event in report.events if event.domain != "comm"}
    assert [(e.kind, e.domain, e.name, e.payload, e.category) for e in events.values()] == [
        ("push", "perception", "frame", 7, "io"),
        ("push", "lidar", "caméra😀", 1.5, None),
        ("mark", "planning", "hit", None, 5),
        ("start", "perception", "moving", None, None),
        ("start", "planning", "task1", None, None),
        ("start", "planning", "task2", None, None),
        ("push", "perception", "left open", None, None),
    ]
    assert (events["caméra😀"].color, events["hit"].color) == (0xFF010203, 0xFFABCDEF)
    assert report.thread_names[events["frame"].tid] == "main loop"
    assert report.thread_names[events["moving"].end_tid] == "worker"
    assert report.samples == [("depth", 3), ("depth", 0.25), ("depth", -(2**40))]

    spans = by_name(programs.read())
    assert set(spans) == set(events) - {"hit"}
    for name, span in spans.items():
        assert (events[name].domain, events[name].tid) == (span.channel, span.tid)
        for other in spans:
            assert contains(events[name], events[other]) == contains(span, spans[other])


def test_a_c_programs_payloads_keep_their_types_in_a_forked_child_too(programs):
    program = programs.compile("""
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <tracekit.h>
        #include <unistd.h>
        static void send_all(void) {
            tk_value values[] = {tk_i64(-1), tk_u64(UINT64_MAX), tk_f64(0.1), tk_i32(-4),
                                 tk_u32(UINT32_MAX), tk_f32(1.5f)};
            tk_attrs attrs = TK_ATTRS_INIT;
            attrs.category_name = "io";
            for (int i = 0; i < 6; i++) {
                attrs.payload = values[i];
                tk_mark_with(TK_CHANNEL_RADAR, "m", &attrs);
            }
        }
        int main(void) {
            send_all();
            if (fork() == 0) send_all(), exit(0);
            wait(NULL);
        }
    """)
    events = profile(programs, [program], "--trace-fork-before-exec=true").events
    payloads = {"i64": -1, "u64": 2**64 - 1, "f64": 0.1, "i32": -4, "u32": 2**32 - 1, "f32": 1.5}
    assert [(event.payload_type, event.payload) for event in events] == [*payloads.items()] * 2
    assert {(event.domain, event.name, event.category) for event in events} == {
        ("radar", "m", "io")
    }
    assert len({event.pid for event in events}) == 2


def test_a_range_can_start_and_stop_the_capture(programs):
    code = """
        mark(A, "before")
        with span(A, "window"): mark(A, "inside")
    """
    options = ["--capture-range=nvtx", "--nvtx-capture=window@perception", "--kill=none"]
    assert [event.name for event in profile(programs, code, *options).events] == [
        "window",
        "inside",
    ]
