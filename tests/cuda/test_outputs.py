"""GPU ranges and readings in Perfetto, NVTX and ftrace."""

import pytest
from support.perfetto_importer import Perfetto
from support.programs import spans_of
from support.simulated_gpu import lasts

ONE_RANGE = """
    stream = gpu.new_stream()
    with gpu.held(stream), span(A, "host"), cuda.span(A, "detect", stream):
        gpu.launch(stream, 5 * MS)
"""


def test_perfetto_shows_a_track_for_each_stream_and_an_arrow_from_each_launch(on_gpu):
    ids = on_gpu.ask("""
        first, second = gpu.new_stream(0), gpu.new_stream(1)
        with gpu.held(first, second), span(A, "frame"):
            with cuda.span(A, "outer", first):
                gpu.launch(first, MS)
                with cuda.span(A, "inner", first):
                    gpu.launch(first, 2 * MS)
                gpu.launch(first, MS)
            with cuda.span(A, "other", second):
                gpu.launch(second, 3 * MS)
        say([gpu.stream_id(first), gpu.stream_id(second)])
    """)
    on_gpu.tracekit("dump", "trace.bin")
    with Perfetto(on_gpu.folder / "trace.json") as perfetto:
        assert not perfetto.errors()
        slices = perfetto.query("""
            select slice.name, thread.name as track, dur, depth from slice
            join thread_track on track_id = thread_track.id join thread using (utid)
            where thread.name glob 'GPU*' order by slice.name""")
        arrows = perfetto.query("""
            select origin.name, target.name as target from flow
            join slice origin on slice_out = origin.id join slice target on slice_in = target.id
            where origin.ts <= target.ts order by 1""")
    first, second = f"GPU 0 stream {ids[0]}", f"GPU 1 stream {ids[1]}"
    assert slices == [
        ("inner", first, lasts(2e6), 1),
        ("other", second, lasts(3e6), 0),
        ("outer", first, lasts(4e6), 0),
    ]
    assert arrows == [(f"launch {name}", name) for name in ("inner", "other", "outer")]


def test_a_range_belongs_to_the_flow_of_the_task_that_launched_it(on_gpu):
    on_gpu.run("""
        import asyncio
        stream = gpu.new_stream()
        async def handle(frame):
            with span(A, "handle", flow=frame):
                await asyncio.sleep(0)
                with cuda.span(A, f"detect {frame}", stream):
                    gpu.launch(stream, MS)
        async def main():
            await asyncio.gather(handle(1), handle(2))
        with gpu.held(stream):
            asyncio.run(main())
    """)
    on_gpu.tracekit("dump", "trace.bin", "--flow", 1)
    with Perfetto(on_gpu.folder / "trace.json") as perfetto:
        assert not perfetto.errors()
        found = perfetto.query("select name, dur from slice where name glob 'detect*'")
    assert found == [("detect 1", lasts(1e6))]


@pytest.mark.parametrize("backends", ["nvtx", "file,nvtx"])
def test_nvtx_gets_the_launch_and_a_counter(on_gpu, nvtx_tool, backends):
    on_gpu.run(ONE_RANGE, TRACEKIT_BACKENDS=backends, **nvtx_tool.variables())
    *ranges, sample = nvtx_tool.events()
    assert ranges == ["push perception.host", "push perception.detect", *["pop perception"] * 2]
    name, value = sample.rsplit(" ", 1)
    assert (name, float(value)) == ("sample perception.detect.gpu_time", lasts(5e6))


def test_ftrace_gets_the_launch_and_a_counter_and_the_file_neither(on_gpu, ftrace):
    trace = on_gpu.record(ONE_RANGE, **ftrace.variables())
    host, detect = spans_of(trace)
    assert (host.scope, detect.scope, list(trace.samples())) == ("thread", "gpu", [])
    assert ftrace.markers() == [
        "B|perception.host",
        "B|perception.detect",
        "E",
        "E",
        f"C|perception.detect.gpu_time (ns)|{detect.duration_ns}",
    ]


def test_a_skipped_range_still_shows_its_launch(on_gpu, nvtx_tool):
    on_gpu.run("with cuda.span(A, 'detect'): pass", **nvtx_tool.variables())
    assert nvtx_tool.events() == ["push perception.detect", "pop perception"]


def test_made_up_names_leave_counters_for_the_program(on_gpu, nvtx_tool):
    code = """
        gpu.set_device(0)
        with cuda.span(A, "é" * 200): pass
        for number in range(1, 1100):
            with cuda.span(A, f"request {number}"): pass
        cuda.collect_all(wait=True)
        counter(A, "own").sample(1)
    """
    trace = on_gpu.record(code, **nvtx_tool.variables())
    samples = [event for event in nvtx_tool.events() if event.startswith("sample")]
    assert len(samples) == 1025 and samples[-1].startswith("sample perception.own ")
    assert samples[0].startswith(f"sample perception.{'é' * 123}.gpu_time ")
    assert len(spans_of(trace)) == 1100 and trace.lost == {"too_many_counters": 1100 - 1024}


def test_the_memory_probe_reads_the_devices_that_the_program_uses(on_gpu):
    code = """
        def problem(): return status()["problems"].get("gpu_memory probe", "")
        mark(A, "start")
        gpu.wait_until(lambda: "has not initialised CUDA" in problem())
        gpu.initialise()
        gpu.wait_until(lambda: "has not used the device" in problem())
        context = gpu.set_device(1)
        gpu.allocate(3 << 30)
        readings = gpu.calls("cuMemGetInfo_v2")
        gpu.wait_until(lambda: gpu.calls("cuMemGetInfo_v2") > readings + 2)
        assert not problem()
        gpu.wait_until(lambda: gpu.retains(context) == 1)
    """
    trace = on_gpu.record(code, TRACEKIT_PROBES="gpu_memory", TRACEKIT_FLUSH_INTERVAL="10ms")
    latest = {(each.channel, each.name, each.unit): each.value for each in trace.samples()}
    assert latest == {
        ("runtime", "gpu1.memory_used", "bytes"): 3 << 30,
        ("runtime", "gpu1.memory_free", "bytes"): 13 << 30,
    }
    assert not trace.lost
