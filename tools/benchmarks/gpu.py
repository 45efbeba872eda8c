"""What GPU ranges cost the host and the GPU. It needs a physical GPU and CuPy."""

from collections.abc import Iterator
from pathlib import Path

from harness import Row, Skipped, run_python
from support.real_gpu import CUPY_PRELUDE, device_name

MEASURE = """
import json, time
import tracekit
from tracekit import CHANNEL_PERCEPTION as A, cuda
BATCH = 200  # few enough never to fill the launch queue

def begin_and_end():
    for _ in range(BATCH):
        cuda.begin(A, "step", stream)
        cuda.end(A, "step")

def span_on_current_stream():
    for _ in range(BATCH):
        with cuda.span(A, "step"): pass

def cupy_events():
    pairs = []
    for _ in range(BATCH):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record(stream)
        stop.record(stream)
        pairs.append((start, stop))
    return pairs

def host_microseconds(function):
    # Waiting for the GPU is no one's cost, so it is left out.
    start = time.perf_counter()
    pairs = function()
    taken = time.perf_counter() - start
    stream.synchronize()
    cuda.collect_all(wait=True)
    start = time.perf_counter()
    for pair in pairs or ():
        cupy.cuda.get_elapsed_time(*pair)
    return (taken + time.perf_counter() - start) / BATCH * 1e6

def untraced():
    spin(MS)

def traced():
    with cuda.span(A, "step"):
        spin(MS)

def loop_microseconds(step, synchronises):
    start = time.perf_counter()
    for _ in range(BATCH):
        step()
        if synchronises:
            stream.synchronize()
    stream.synchronize()
    return (time.perf_counter() - start) / BATCH * 1e6

def medians(measure, functions, rounds, *arguments):
    # They take turns, so that a change of clock speed falls on all alike.
    figures = [[measure(each, *arguments) for each in functions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*figures)]

with stream:
    host = medians(host_microseconds, [begin_and_end, span_on_current_stream, cupy_events], 101)
    loops = [medians(loop_microseconds, [traced, untraced], 15, each) for each in (False, True)]
assert not tracekit.status()["lost"], tracekit.status()
print(json.dumps([host, loops]))
"""


def run(folder: Path) -> Iterator[Row]:
    device = device_name("cupy")
    if device is None:
        raise Skipped("it needs CuPy and a GPU")
    print(f"  on {device}", flush=True)
    host, loops = run_python(CUPY_PRELUDE + MEASURE, folder, TRACEKIT_FILE=folder / "trace.bin")
    begin_and_end, span, theirs = host
    peer = "CuPy's create, record, record and elapsed time"
    yield Row("host cost of begin and end", begin_and_end, peer, theirs, "us", 0.5)
    yield Row("host cost of a span on the current stream", span, peer, theirs, "us", 0.5)
    for how, (traced, untraced) in zip(("queued ahead", "synchronised"), loops, strict=True):
        yield Row(f"a loop of 1 ms ranges, {how}", traced, "untraced", untraced, "us", 1.01)
