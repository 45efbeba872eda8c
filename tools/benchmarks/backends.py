"""NVTX under the real nsys beside the nvtx package, and ftrace beside a bare write."""

import json
from collections.abc import Iterator
from pathlib import Path

from harness import Row, Skipped
from support.ftrace import Instance, Unavailable
from support.nsys import find_nsys, profile_command
from support.programs import Programs

HERE = Path(__file__).parent
UNDER_NSYS = """
import nvtx, timeit
ours = "tracekit.begin(A, 'detect'); tracekit.end(A, 'detect')"
cases = {
    "nvtx": ours,
    "file,nvtx": ours,
    "peer": "nvtx.push_range('detect'); nvtx.pop_range()",
    "peer's domain": "domain.push_range(attributes); domain.pop_range()",
}
domain = nvtx.get_domain("perception")
attributes = domain.get_event_attributes("detect")
best = {}
for _ in range(20):
    for case, statement in cases.items():
        if statement is ours:
            configure(backends=case)
            assert status()["backends"] == case.split(",")
        cost = timeit.timeit(statement, globals=globals(), number=5000) / 5000 * 1e9
        best[case] = min(cost, best.get(case, cost))
with open("costs.json", "w") as file: json.dump(best, file)
"""


def run(folder: Path) -> Iterator[Row]:
    """A half that cannot run here does not stop the other."""
    missing = []
    with Programs(folder) as programs:
        for half in (under_nsys, into_ftrace):
            try:
                yield from half(programs)
            except (Skipped, Unavailable) as reason:
                missing.append(str(reason))
    if missing:
        raise Skipped("; ".join(missing))


def under_nsys(programs: Programs) -> Iterator[Row]:
    nsys = find_nsys()
    if nsys is None:
        raise Skipped("NVTX needs nsys on PATH or in TRACEKIT_TEST_NSYS")
    programs.run([*profile_command(nsys, "report"), *programs.script(UNDER_NSYS)], quiet=False)
    cost = json.loads((programs.folder / "costs.json").read_text())
    peer = ("nvtx.push_range + pop_range", cost["peer"], "ns")
    yield Row("begin + end under nsys", cost["nvtx"], *peer, 0.65)
    yield Row("the same, into the ring too", cost["file,nvtx"], *peer)
    prepared = ("an nvtx.Domain with attributes made beforehand", cost["peer's domain"], "ns")
    yield Row("begin + end under nsys", cost["nvtx"], *prepared)


def into_ftrace(programs: Programs) -> Iterator[Row]:
    with Instance() as instance:
        program = programs.compile(HERE / "backends_ftrace.c", "-O2")
        costs = programs.ask([program], **instance.variables("ftrace"))
    for kind, (ours, bare) in costs.items():
        yield Row(f"ftrace {kind}", ours, "bare writes", bare, "ns", 1.2)
