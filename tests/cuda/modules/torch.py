"""A stand-in for the little of PyTorch that tracekit and its GPU checks use."""

import contextlib
import sys
from types import SimpleNamespace

import simulated as gpu

_state = SimpleNamespace(is_initialised=False, stream=None)


def init():
    _state.is_initialised = True
    gpu.set_device(0)


class Stream:
    def __init__(self, device=0, handle=None):
        init()
        self.device_index = device
        self.cuda_stream = gpu.create_stream(False) if handle is None else handle

    def __cuda_stream__(self):
        return 0, self.cuda_stream

    def synchronize(self):
        gpu.synchronize(self.cuda_stream)


def default_stream(device=0):
    return Stream(device, handle=0)


def current_stream():
    assert _state.is_initialised, "the real one would initialise CUDA"
    return _state.stream or default_stream()


@contextlib.contextmanager
def stream(chosen):
    before, _state.stream = _state.stream, chosen
    yield
    _state.stream = before


class CUDAGraph:
    def replay(self):
        cuda._sleep(gpu.MS)


@contextlib.contextmanager
def graph(captured):
    side = Stream()
    with stream(side):
        gpu.begin_capture(side.cuda_stream, gpu.GLOBAL)
        yield
        gpu.end_capture(side.cuda_stream)


_C = SimpleNamespace(_cuda_getCurrentRawStream=lambda device: current_stream().cuda_stream)
cuda = sys.modules["torch.cuda"] = SimpleNamespace(
    CUDAGraph=CUDAGraph,
    ExternalStream=Stream,
    Stream=Stream,
    _sleep=lambda cycles: gpu.launch(current_stream().cuda_stream, cycles),
    current_device=lambda: current_stream().device_index,
    current_stream=current_stream,
    default_stream=default_stream,
    get_device_name=lambda device: "SIMULATED, not a GPU",
    graph=graph,
    init=init,
    is_available=lambda: True,
    is_initialized=lambda: _state.is_initialised,
    stream=stream,
    synchronize=lambda: current_stream().synchronize(),
)
