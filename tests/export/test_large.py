"""A trace far larger than the memory that converting it may take."""

import re

import pytest
from support.perfetto_timeline import Timeline

pytestmark = pytest.mark.outside

# The limit counts what is allocated, used or not, so it is set once NumPy has made its buffers.
LIMITED_DUMP = """
import re, resource, numpy, tracekit.cli
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + 100 * 2**20,) * 2)
tracekit.cli.main({!r})
"""


def test_five_million_ranges_stream(programs):
    programs.run(
        """
        def frames(count):
            for frame in range(count):
                with span(A, "frame", flow=frame // 2):
                    for _ in range(9):
                        begin(B, "step"), end(B)
        with span(A, "serve"):
            frames(500_000)
            time.sleep(2.1)
            frames(100)
        """,
        TRACEKIT_FILE_SIZE="384MiB",
    )
    done = programs.run(LIMITED_DUMP.format(["dump", "trace.bin", "-o", "/dev/null"]))
    assert re.fullmatch(r"wrote /dev/null: 5,001,001 events over [\d.]+ \w+\n", done.stdout)

    programs.run(LIMITED_DUMP.format(["dump", "trace.bin", "--last", "2s"]))
    programs.file.unlink()
    timeline = Timeline(programs.folder / "trace.json")
    nesting = [(each.name, each.parent and each.parent.name) for each in timeline.slices]
    assert nesting == [("serve", None)] + ([("frame", "serve")] + [("step", "frame")] * 9) * 100
