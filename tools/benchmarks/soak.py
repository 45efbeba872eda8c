"""The perception example at 30 frames a second for ten minutes. SOAK_SECONDS shortens it.

Beside the traced run go two untraced ones, one after the other, whose difference is the noise. Each
side has half of the processors, and they swap halves often, so that both meet the same machine.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from statistics import mean, median

from harness import Row, Skipped

EXAMPLE = Path(__file__).parents[2] / "examples/perception.py"
FPS = 30
STEPS = 100


class Side:
    """Runs the example, and can be watched from another thread."""

    def __init__(self, folder: Path, file: str) -> None:
        self.folder, self.file = folder, file
        self.pid: int | None = None

    def play(self, seconds: float, times: int) -> list[dict[str, float]]:
        frames = int(seconds * FPS / times)
        command = [sys.executable, EXAMPLE, "--json", f"--fps={FPS}", f"--frames={frames}"]
        options = {"cwd": self.folder, "env": os.environ | {"TRACEKIT_FILE": self.file}}
        results = []
        for _ in range(times):
            with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
                self.pid = process.pid
                results.append(json.loads(process.stdout.readlines()[-1]))
        return results

    def move_to(self, processors: list[int]) -> None:
        with suppress(OSError):  # a run is ending
            for process in family(self.pid):
                for thread in (process / "task").iterdir():
                    os.sched_setaffinity(int(thread.name), processors)

    def resident_mebibytes(self) -> float:
        with suppress(OSError):
            pages = sum(int((each / "statm").read_text().split()[1]) for each in family(self.pid))
            return pages * os.sysconf("SC_PAGESIZE") / 2**20
        return 0


def family(pid: object) -> Iterator[Path]:
    """The folders in /proc of a process and its descendants."""
    yield (process := Path(f"/proc/{pid}"))
    for children in process.glob("task/*/children"):
        for child in children.read_text().split():
            yield from family(child)


def run(folder: Path) -> Iterator[Row]:
    seconds = float(os.environ.get("SOAK_SECONDS", 600))
    processors = sorted(os.sched_getaffinity(0))
    if len(processors) < 2:
        raise Skipped("it needs two processors")
    half = len(processors) // 2
    halves = [processors[:half], processors[-half:]]
    traced, untraced = Side(folder, "soak.bin"), Side(folder, "")
    memory = []
    with ThreadPoolExecutor() as pool:
        plays = [pool.submit(traced.play, seconds, 1), pool.submit(untraced.play, seconds, 2)]
        time.sleep(0.1)
        while not plays[0].done():
            halves.reverse()
            traced.move_to(halves[0])
            untraced.move_to(halves[1])
            memory.append(traced.resident_mebibytes())
            wait(plays[:1], timeout=seconds / STEPS)
    [ours], peers = (play.result() for play in plays)

    for percentile in ("p50", "p99"):
        first, second = (peer[f"{percentile}_ms"] for peer in peers)
        peer = mean([first, second])
        noise = abs(first - second) / peer
        target = 1 + max(noise, 0.01) if percentile == "p99" else None
        name = f"untraced (two runs {noise:.1%} apart)"
        what = f"frame {percentile} over {seconds:.0f} s, traced"
        yield Row(what, ours[f"{percentile}_ms"], name, peer, "ms", target)
    fifth = len(memory) // 5
    early, late = median(memory[fifth : 2 * fifth]), median(memory[-fifth:])
    yield Row("resident memory in the last fifth", late, "in the second", early, "MiB", 1.02)
