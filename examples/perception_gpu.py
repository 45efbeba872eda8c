"""The perception service with its detector on the GPU: one stream copies and another computes.

    pip install ".[gpu]"
    TRACEKIT_FILE=trace.bin TRACEKIT_PROBES=gc,gpu_memory python examples/perception_gpu.py
    tracekit dump trace.bin

In Perfetto each stream has a track, with an arrow to each range from its launch.
"""

import functools
import sys

import perception
from perception import Boxes, Image

import tracekit
from tracekit import CHANNEL_PERCEPTION, CHANNEL_STARTUP

try:
    import cupy
except ImportError:
    sys.exit('This example needs CuPy: pip install ".[gpu]". perception.py runs without a GPU.')


@functools.cache
def streams() -> tuple[cupy.cuda.Stream, cupy.cuda.Stream]:
    return cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)


def detect(image: Image) -> Boxes:
    copy, compute = streams()
    # With no stream named, a range goes to CuPy's current one.
    with copy, tracekit.cuda.span(CHANNEL_PERCEPTION, "upload", payload={"bytes": image.nbytes}):
        pixels = cupy.asarray(image)
    compute.wait_event(copy.record())
    with compute, tracekit.cuda.span(CHANNEL_PERCEPTION, "score"):
        boxes = perception.propose(pixels)  # NumPy hands its calls on a CuPy array to CuPy
    copy.wait_event(compute.record())
    with copy, tracekit.cuda.span(CHANNEL_PERCEPTION, "download"):
        candidates = cupy.asnumpy(boxes)
    return perception.suppress_duplicates(candidates)


if __name__ == "__main__":
    if not cupy.cuda.is_available():
        sys.exit("CuPy finds no GPU. perception.py runs without one.")
    perception.main(detect)
elif __name__ == "__mp_main__":
    # This is the detector's process. CuPy compiles its kernels now, before the camera starts.
    with tracekit.span(CHANNEL_STARTUP, "warm_up"):
        detect(perception.render_scene(0))
