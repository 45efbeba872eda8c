"""A range from C, beside two LTTng-UST tracepoints in snapshot mode."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import Row, Skipped
from support.programs import Programs

HERE = Path(__file__).parent
# LTTng's sockets and shared memory have fixed names. In namespaces of its own, the benchmark cannot
# reach a session daemon that the machine already runs, and its own ends with it.
ALONE = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork", "--kill-child"]
SESSION = """
set -e
mount -t tmpfs none /run
mount -t tmpfs none /dev/shm
export LTTNG_HOME=/run
lttng-sessiond --no-kernel --group root --daemonize >&2
lttng create --snapshot --output /run/snapshots >&2
lttng enable-event --userspace 'bench:*' >&2
lttng start >&2
TRACEKIT_FILE=/dev/shm/trace.bin ./program
"""


def run(folder: Path) -> Iterator[Row]:
    if not shutil.which("lttng-sessiond"):
        raise Skipped("it needs LTTng (Debian: lttng-tools and liblttng-ust-dev)")
    if subprocess.run([*ALONE, "true"], capture_output=True).returncode:
        raise Skipped("it needs user namespaces, or root")
    programs = Programs(folder)
    programs.compile(HERE / "c_api.c", "-O2", f"-I{HERE}", "-llttng-ust", "-ldl")
    cost = json.loads(programs.run([*ALONE, "sh", "-c", SESSION], quiet=False).stdout)
    recorded, lttng = cost["recorded"], ("two LTTng tracepoints", cost["lttng"], "ns")
    yield Row("tk_begin + tk_end", recorded, *lttng, 1 / 3)
    yield Row("tk_span_begin + tk_span_end", cost["span"], *lttng)
    yield Row("tk_begin + tk_end, filtered", cost["filtered"], "recorded", recorded, "ns", 1 / 3)
    alone = ("the file alone, timed next", cost["file_alone"], "ns")
    yield Row("with nvtx named and no profiler", cost["idle_nvtx"], *alone)
