"""What budgets, subscribers and the commands for a live ring cost."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from events import against_empty_calls, measure
from harness import Row, best_seconds, run_python

TRACEKIT = [sys.executable, "-m", "tracekit"]

# A full ring, with requests in flight, whose writer stays alive.
SERVICE = """
import asyncio, sys, tracekit
from tracekit import CHANNEL_COMM
async def request(number):
    with tracekit.span(CHANNEL_COMM, "request", flow=number):
        await asyncio.sleep(3600)
async def main(ranges, in_flight):
    for number in range(ranges):
        with tracekit.span(CHANNEL_COMM, "work"):
            if number == ranges // 2:
                tasks = [asyncio.create_task(request(each)) for each in range(in_flight)]
                await asyncio.sleep(0)
    print(flush=True)
    sys.stdin.read()
asyncio.run(main(*map(int, sys.argv[1:])))
"""

SNAPSHOT = """
import os, subprocess, time, tracekit
def best(*actions):
    times = [[] for _ in actions]
    for _ in range(10):
        for action, taken in zip(actions, times):
            start = time.perf_counter()
            action()
            taken.append(time.perf_counter() - start)
            os.unlink("copy.bin")
    return list(map(min, times))
cp = ["cp", os.environ["TRACEKIT_FILE"], "copy.bin"]
print(best(lambda: tracekit.snapshot("copy.bin"), lambda: subprocess.run(cp, check=True)))
"""

PACED_RANGES = """
import sys, time, tracekit
rate, seconds = map(int, sys.argv[1:])
start, channel = time.perf_counter(), tracekit.CHANNEL_COMM
for written in range(0, rate * seconds, 1000):
    time.sleep(max(0, start + written / rate - time.perf_counter()))
    for _ in range(1000):
        tracekit.begin(channel, "work")
        tracekit.end(channel, "work")
print(rate * seconds / (time.perf_counter() - start))
"""

SUBSCRIBER = """
import time, tracekit
COUNT, channel = 100_000, tracekit.CHANNEL_COMM
def record():
    for _ in range(COUNT):
        with tracekit.span(channel, "work"):
            pass
def nanoseconds(action):
    start = time.process_time()
    action()
    return (time.process_time() - start) / COUNT * 1e9
tracekit.subscribe(len)
rounds = [(nanoseconds(record), nanoseconds(tracekit.flush)) for _ in range(10)]
print(list(map(min, zip(*rounds))))
"""

OVERRUN = """
import os, time, tracekit
channel = tracekit.CHANNEL_PIPELINE
tracekit.budget(channel, "late", 0.001)
def end_after_a_pause(name):
    tracekit.begin(channel, name)
    time.sleep(0.05)
    start = time.perf_counter()
    tracekit.end(channel, name)
    return (time.perf_counter() - start) * 1e6
for _ in range(300_000):
    with tracekit.span(channel, "work"):
        pass
late = end_after_a_pause("late")
tracekit.flush()
start = time.perf_counter()
tracekit.snapshot("copy.bin")
print([late, (time.perf_counter() - start) * 1e6])
for name in os.listdir():
    if name.startswith(("overrun.bin", "copy.bin")):
        os.unlink(name)
"""


@contextmanager
def service(folder: Path, mebibytes: int, in_flight: int) -> Iterator[None]:
    ranges = mebibytes * 20_000
    command = [sys.executable, "-c", SERVICE, str(ranges), str(in_flight)]
    variables = os.environ | {"TRACEKIT_FILE": "full.bin", "TRACEKIT_FILE_SIZE": f"{mebibytes}MiB"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=variables, **pipes) as process:
        process.stdout.readline()
        yield
    (folder / "full.bin").unlink()


@contextmanager
def recording(folder: Path, ring: str, limit: str) -> Iterator[None]:
    """Follows a new ring, which writers with the run `recorded` then join."""
    (folder / ring).unlink(missing_ok=True)
    for part in folder.glob("parts.bin*"):
        part.unlink()
    code = "import tracekit; tracekit.configure(); print(0)"
    run_python(code, folder, TRACEKIT_FILE=ring, TRACEKIT_RUN="recorded")
    command = [*TRACEKIT, "record", ring, "-o", "parts.bin", "--max-size", limit]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, **pipes) as recorder:
        try:
            recorder.stderr.readline()
            yield
        finally:
            recorder.send_signal(signal.SIGINT)
            recorder.communicate()


def per_event(folder: Path, when: str, **variables: object) -> Iterator[Row]:
    loops = "begin_end", "filtered", "in_task", "span", "empty_calls", "nvtx_annotate"
    costs = measure(folder, *loops, **variables)
    yield against_empty_calls(f"begin + end, recorded, {when}", costs, "begin_end", 2.0)
    yield against_empty_calls(f"begin + end, filtered, {when}", costs, "filtered", 1.5)
    yield Row(f"in a task, {when}", costs["in_task"], "plain", costs["begin_end"], "ns", 1.25)
    if peer := costs.get("nvtx_annotate"):
        yield Row(f"with span, {when}", costs["span"], "nvtx.annotate", peer, "ns", 0.5)


def status(folder: Path, in_flight: int) -> Row:
    commands = [[*TRACEKIT, "status", "full.bin"], [*TRACEKIT, "--help"]]
    with service(folder, 64, in_flight):
        ours, peer = best_seconds(commands, folder, rounds=8)
    what = f"status of a full 64 MiB ring, {in_flight} requests open"
    return Row(what, ours * 1e3, "tracekit --help", peer * 1e3, "ms", 3)


def snapshots(folder: Path) -> Iterator[Row]:
    with service(folder, 64, 10):
        ours, cp = run_python(SNAPSHOT, folder, TRACEKIT_FILE="full.bin")
    yield Row("snapshot() of a full 64 MiB ring", ours * 1e3, "cp", cp * 1e3, "ms", 2)
    commands = [[*TRACEKIT, "snapshot", "full.bin", "-o", "copy.bin"], ["cp", "full.bin", "cp.bin"]]
    for size in (64, 512):
        with service(folder, size, 10):
            ours, cp = best_seconds(commands, folder, rounds=4)
        what = f"tracekit snapshot of {size} MiB, starting Python included"
        yield Row(what, ours * 1e3, "cp", cp * 1e3, "ms", 2)
    for name in ("copy.bin", "cp.bin"):
        (folder / name).unlink()


def record(folder: Path, rate: int, seconds: int, target: float | None) -> Row:
    with recording(folder, "paced.bin", "1GiB"):
        variables = {"TRACEKIT_FILE": "paced.bin", "TRACEKIT_RUN": "recorded"}
        reached = run_python(
            PACED_RANGES, folder, rate, seconds, TRACEKIT_PROBES="none", **variables
        )
    count = "import sys, tracekit; print(sum(map(len, tracekit.read(*sys.argv[1:]).batches())))"
    kept = run_python(count, folder, *folder.glob("parts.bin*"))
    what = f"written to the default ring at {reached / 1e6:.2f} million a second"
    return Row(what, rate * seconds / 1e6, "kept by record", kept / 1e6, "million ranges", target)


def run(folder: Path) -> Iterator[Row]:
    yield from per_event(folder, "with a budget", TRACEKIT_BUDGETS="pipeline.frame=33ms")
    with recording(folder, "events.bin", "256MiB"):
        yield from per_event(folder, "while record follows", TRACEKIT_RUN="recorded")
    yield status(folder, in_flight=10)
    yield status(folder, in_flight=1000)
    yield from snapshots(folder)
    yield record(folder, 1_000_000, 5, target=1)
    yield record(folder, 4_000_000, 2, target=None)

    recorded, delivered = run_python(SUBSCRIBER, folder, TRACEKIT_FLUSH_INTERVAL="1h")
    yield Row("delivering a range to a subscriber", delivered, "recording it", recorded, "ns")
    rounds = [run_python(OVERRUN, folder, TRACEKIT_FILE="overrun.bin") for _ in range(5)]
    late, copy = (sorted(times)[2] for times in zip(*rounds, strict=True))
    yield Row("the end that overruns its budget", late, "the copy that it causes", copy, "us")
