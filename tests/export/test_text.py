from support.perfetto_timeline import export
from support.synthetic import Ring

import tracekit
from tracekit.reading.format import Scope

EXPECTED = r"""# time 0 is 2026-01-01T00:00:00.000001000Z
# pid 7 tid 7: service, main
#      start s    duration ms      pid      tid  kind    channel.name
   0.000000000    2000.000000        7        7  range   camera.frame flow=4
   0.000000500       0.000250        7        7  range     default.a\nb flow=4 payload={'n': 3}
   0.000001000              -        7        7  mark      default.seen flow=4 payload='\x1b'
   0.000002000       0.001000        7        7  async   default.send flow=4 error='OSError' id=9
   0.000004000       0.002000        7        7  gpu     default.nms flow=4 device=0 stream=7 queue_ns=500
   3.000000000              -        7        7  sample  default.sent value=2048 total=5120.0 unit='B'
   4.000000000       0.000000        7        7  range   default.stuck unfinished
# lost: 2 ring_full
"""  # noqa: E501


def test_every_sort_of_line(tmp_path):
    ring = Ring()
    main = ring.process(pid=7, losses={"ring_full": 2}).thread()
    with main.span("frame", 1_000, 2_000_001_000, channel="camera", flow=4):
        main.range("a\nb", 1_500, 1_750, payload={"n": 3})
        main.mark("seen", 2_000, payload="\x1b")
        main.range("send", 3_000, 4_000, scope=Scope.ASYNC, id=9, error="OSError")
        main.gpu_range("nms", 4_500, 5_000, 7_000)
    main.sample("sent", 3_000_001_000, 2, unit="B", scale=1024, total=5.0)
    main.begin("stuck", 4_000_001_000)
    trace = tracekit.read(ring.write(tmp_path / "trace.bin"))
    assert export(trace, tmp_path / "trace.txt").read_text() == EXPECTED
