"""A stand-in for the little of CuPy that tracekit, its example and its GPU checks use.

Arrays are NumPy's, and streams and events are the simulated driver's.
"""

import sys
import threading
import time
from types import SimpleNamespace

import numpy
import simulated as gpu

_thread = threading.local()


def __getattr__(name):
    return getattr(numpy, name)


def _use_device():
    if not gpu.context():
        gpu.set_device(0)


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False):
        if null or ptds:
            self.ptr = gpu.PER_THREAD if ptds else 0
        else:
            _use_device()
            self.ptr = gpu.create_stream(not non_blocking)

    def __del__(self, destroy=gpu.destroy_stream):
        if self.ptr > 2:
            destroy(self.ptr)

    def __cuda_stream__(self):
        return 0, self.ptr

    def __enter__(self):
        _thread.__dict__.setdefault("streams", []).append(self)
        return self

    def __exit__(self, *exception):
        _thread.streams.pop()

    def synchronize(self):
        _use_device()
        gpu.synchronize(self.ptr)

    @property
    def done(self):
        return gpu.stream_time(self.ptr) < time.monotonic_ns() + 100 * gpu.US

    def record(self):
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event):
        gpu.launch(self.ptr, max(0, event.time - gpu.stream_time(self.ptr)))

    def begin_capture(self, mode=gpu.RELAXED):
        gpu.begin_capture(self.ptr, mode)

    def end_capture(self):
        gpu.end_capture(self.ptr)
        return SimpleNamespace(launch=lambda stream: gpu.launch(stream.ptr, gpu.MS))


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


def get_current_stream():
    return (getattr(_thread, "streams", None) or [Stream.null])[-1]


class Event:
    def record(self, stream=None):
        self.time = gpu.stream_time((stream or get_current_stream()).ptr)


class Device:
    def __init__(self, device=0):
        self.id = device

    def __enter__(self):
        self.before = gpu.context()
        gpu.set_device(self.id)

    def __exit__(self, *exception):
        gpu.set_context(self.before)


class RawKernel:
    """Whatever its source, it takes as many nanoseconds as its first argument."""

    def __init__(self, source, name):
        pass

    def __call__(self, grid, block, arguments):
        _use_device()
        gpu.launch(get_current_stream().ptr, int(arguments[0]))


def asarray(array):
    RawKernel("", "copy")((), (), [20 * gpu.US])
    return numpy.asarray(array)


asnumpy = asarray


def empty(size, dtype):
    _use_device()
    gpu.allocate(size)


cuda = sys.modules["cupy.cuda"] = SimpleNamespace(
    Device=Device,
    Event=Event,
    ExternalStream=Stream,
    Stream=Stream,
    get_current_stream=get_current_stream,
    get_elapsed_time=lambda start, end: (end.time - start.time) / gpu.MS,
    is_available=lambda: True,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda device: {"name": b"SIMULATED, not a GPU"},
        streamCaptureModeGlobal=gpu.GLOBAL,
    ),
)
