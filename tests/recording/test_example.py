"""The main job: record the example, dump it, and open it in Perfetto."""

import sys

from support.perfetto_importer import Perfetto
from support.programs import REPOSITORY


def test_every_frame_passes_through_every_stage(programs):
    example = REPOSITORY / "examples" / "perception.py"
    summary = programs.ask([sys.executable, example, "--frames", 24, "--fps", 200, "--json"])
    assert summary["frames"] == 24
    programs.tracekit("dump", "trace.bin")
    with Perfetto(programs.folder / "trace.json") as perfetto:
        stages = perfetto.query("""
            select name, count(distinct extract_arg(arg_set_id, 'args.tracekit.flow')) from slice
            where name in ('frame', 'capture', 'detect', 'publish') and dur > 0 group by name
        """)
        assert dict(stages) == dict.fromkeys(["frame", "capture", "detect", "publish"], 24)
        assert perfetto.errors() == []
    places = {span.name: (span.process, span.thread) for span in programs.read().spans()}
    assert places["capture"] == ("perception.py", "camera")
    assert places["nms"] == ("perception.py (detector)", "MainThread")
