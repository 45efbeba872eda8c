"""What tracekit.cuda knows of PyTorch and CuPy. It imports neither."""

import atexit
import sys
from collections.abc import Callable
from enum import Enum
from numbers import Integral
from typing import Any

_PER_THREAD_STREAM = 2  # the highest handle of a default stream


def current_stream() -> object:
    """PyTorch's current stream or, if that is the default one, CuPy's."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and (handle := _torch_handle(torch)):
        return handle
    cupy = sys.modules.get("cupy")
    if not cupy:
        return 0
    # A stream that can be destroyed goes as an object, for the range to keep alive.
    stream = cupy.cuda.get_current_stream()
    return stream if stream.ptr > _PER_THREAD_STREAM else stream.ptr


def _torch_handle(torch: Any) -> object:
    # The public call builds a Stream object each time. Triton and Inductor use this one.
    if raw_stream := getattr(torch._C, "_cuda_getCurrentRawStream", None):
        return raw_stream(torch.cuda.current_device())
    return torch.cuda.current_stream().cuda_stream


def handle_of(function: str, stream: Any) -> int:
    """For what is no plain int and has no `__cuda_stream__`, as in older PyTorch and CuPy."""
    # A Level or a bool is an argument in the wrong place.
    if isinstance(stream, Integral) and not isinstance(stream, bool | Enum):
        return int(stream)
    for module_name, attribute in (("torch.cuda", "cuda_stream"), ("cupy.cuda", "ptr")):
        module = sys.modules.get(module_name)
        if module and isinstance(stream, module.Stream | module.ExternalStream):
            return int(getattr(stream, attribute))
    raise TypeError(
        f"{function}(): stream must be None, an int handle or an object with __cuda_stream__, "
        f"not {type(stream).__name__}"
    )


def call_at_exit(function: Callable[[], None]) -> None:
    """Before the handlers that may destroy a context, and in workers that end in `os._exit`."""
    atexit.register(function)
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, function, exitpriority=0)
