"""Calling libtracekit through cffi."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from typing import Any

from ._bridge import ffi, lib

__all__ = ["call", "exporting_settings", "ffi", "lib", "names", "path_bytes", "text", "text_bytes"]


def text(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer))


def text_bytes(string: str) -> bytes:
    return string.encode(errors="replace")


def path_bytes(path: str | bytes | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"{path!r} holds a NUL character")
    return encoded


def call(failure: Callable[[str], Exception], function: Any, *arguments: Any) -> Any:
    """Call a function whose last parameter is a tk_error, and raise `failure` if it fails."""
    error = ffi.new("tk_error *")
    result = function(*arguments, error)
    if result < 0 if isinstance(result, int) else result == ffi.NULL:
        is_unknown = result == lib.TK_CORE_UNKNOWN_SETTING
        raise (TypeError if is_unknown else failure)(text(error.message))
    return result


def names(function: Any) -> list[str]:
    """What a function of an index returns, up to its first NULL."""
    return [text(name) for name in takewhile(bool, map(function, count()))]


@contextmanager
def exporting_settings() -> Iterator[None]:
    """The core exports settings with setenv(), which `os.environ` does not see by itself."""
    yield
    for index, name in enumerate(names(lib.tk_core_variable_name)):
        value = lib.tk_core_variable(index)
        if not value:
            os.environ.pop(name, None)
        elif os.environ.get(name) != text(value):
            os.environ[name] = text(value)
