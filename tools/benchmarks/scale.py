"""Time and memory at ten times the usual size of each thing that has a limit."""

from collections.abc import Iterator
from pathlib import Path

from harness import Row, run_python

# Each scenario sets something up in `n` copies, and then calls finish() with a step to time.
PRELUDE = """
import asyncio, json, os, statistics, sys, threading, time, timeit
import tracekit
from tracekit import CHANNEL_PERCEPTION as A, async_begin, begin, channel, end, mark
n = int(sys.argv[1])

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

def plain(name="detect", on=A):
    begin(on, name); end(on, name)

def empty(*arguments): pass

def seconds(step):
    return timeit.timeit(step, number=5000)

def finish(step):
    # Against empty calls in the same process, since a machine's speed drifts between processes.
    costs = [seconds(step) / seconds(lambda: (empty(A, n), empty(A, n))) for _ in range(60)]
    assert not tracekit.status()["lost"]
    print(json.dumps([statistics.median(costs), (resident() - before) / 2**20]), flush=True)
    os._exit(0)

before = resident()
"""
SCENARIOS = {
    ("MiB of ring", 16): """
tracekit.configure(file_size=n << 20)
finish(plain)""",
    ("threads", 256): """
tracekit.configure(file_size=n << 16)
ready = threading.Semaphore(0)
for _ in range(n):
    threading.Thread(target=lambda: (plain(), ready.release(), time.sleep(1e6))).start()
    ready.acquire()
finish(plain)""",
    ("processes", 100): """
tracekit.configure(file_size=n + 1 << 16)
ready, done = os.pipe(), os.pipe()
for _ in range(n):
    if os.fork() == 0:
        plain(); os.close(done[1]); os.write(ready[1], b"."); os.read(done[0], 1); os._exit(0)
    os.read(ready[0], 1)
finish(plain)""",
    ("channels", 24): """
channels = [channel(f"c{i}") for i in range(n)]
turns = iter(channels * (300_000 // n + 1))
before = resident()
finish(lambda: plain(on=next(turns)))""",
    ("ranges deep", 25): """
for _ in range(n):
    begin(A, "outer")
finish(plain)""",
    ("open async ranges", 400): """
for i in range(n):
    async_begin(A, "waiting", id=i)
finish(lambda: async_begin(A, "brief", id=0).end())""",
    ("tasks in a range", 1000): """
async def wait():
    begin(A, "request"); await asyncio.Future()
async def main():
    tasks = [asyncio.create_task(wait()) for _ in range(n)]
    await asyncio.sleep(0)
    finish(plain)
asyncio.run(main())""",
    ("bytes of name", 25): """
name = "n" * n
finish(lambda: plain(name))""",
}


def run(folder: Path) -> Iterator[Row]:
    variables = {"TRACEKIT_FILE": "scale.bin", "TRACEKIT_FILE_KEEP": 0}
    for (things, usual), code in SCENARIOS.items():
        rounds = [
            [run_python(PRELUDE + code, folder, n, **variables) for n in (usual, usual * 10)]
            for _ in range(2)
        ]
        small, large = map(min, zip(*rounds, strict=True))
        for index, (what, unit) in enumerate(
            [("a range", "× empty calls"), ("memory added", "MiB")]
        ):
            yield Row(
                f"{usual * 10} {things}, {what}", large[index], str(usual), small[index], unit
            )
