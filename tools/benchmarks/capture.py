"""Captured NVTX beside tracekit's own calls, and `tracekit run` beside `nsys profile`."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Row, Skipped
from support.nsys import find_nsys, profile_command
from support.nvtx_tool import nvtx_include
from support.programs import Programs

ROUNDS = 3


def run(folder: Path) -> Iterator[Row]:
    programs = Programs(folder)
    source = Path(__file__).with_suffix(".c")
    program = programs.compile(source, "-O2", "-isystem", nvtx_include(), "-ldl")
    # An installed package has its bytecode, whatever this shell is set to.
    variables = {"PYTHONDONTWRITEBYTECODE": None, "PYTHONPYCACHEPREFIX": folder / "bytecode"}
    environment = programs.environment(**variables)
    tools = {"bare": [], "tracekit": [Path(sys.executable).with_name("tracekit"), "run", "--"]}
    if nsys := find_nsys():
        tools["nsys"] = profile_command(nsys, folder / "report")

    def measure(tool: str, way: str) -> tuple[float, float]:
        """The program's result, and the milliseconds that the whole command took."""
        quiet = {"TRACEKIT_BACKENDS": "none"} if tool != "tracekit" else {}
        start = time.monotonic_ns()
        output = subprocess.check_output(
            [*tools[tool], program, way], env=environment | quiet, stderr=subprocess.DEVNULL
        )
        whole = (time.monotonic_ns() - start) / 1e6
        result = float(re.findall(rb"result (\S+)", output)[0])
        return ((result - start) / 1e6 if way == "start" else result), whole

    cases = [(tool, way) for tool in tools for way in ("start", "text", "registered")]
    cases.append(("tracekit", "own"))
    rounds = [[measure(*case) for case in cases] for _ in range(ROUNDS)]
    best = {case: min(each[at][0] for each in rounds) for at, case in enumerate(cases)}
    whole = {case: min(each[at][1] for each in rounds) for at, case in enumerate(cases)}

    ways = {"text": "captured push + pop", "registered": "the same, registered in a domain"}
    for way, what in ways.items():
        own = best["tracekit", "own"]
        yield Row(what, best["tracekit", way], "tk_begin + tk_end", own, "ns", 2)
    if not nsys:
        raise Skipped("the rest needs nsys, on PATH or in TRACEKIT_TEST_NSYS")
    for way, what in ways.items():
        yield Row(what, best["tracekit", way], "under nsys", best["nsys", way], "ns", 0.25)
    for what, times in (("added before the first event", best), ("added to a whole run", whole)):
        ours, theirs = (
            times[tool, "start"] - times["bare", "start"] for tool in ("tracekit", "nsys")
        )
        yield Row(what, ours, "nsys profile", theirs, "ms", 0.2)
