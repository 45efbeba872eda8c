"""`tracekit flags`: what a compiler or CMake needs to build against this installation."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from tracekit import _native

from .common import UsageError

# In an editable install the built files are beside the extension, not beside the sources.
PACKAGE = Path(_native.__file__).parent


def register(app: typer.Typer) -> None:
    app.command()(flags)


def flags(
    cflags: Annotated[bool, typer.Option("--cflags", help="Flags for compiling.")] = False,
    libs: Annotated[bool, typer.Option("--libs", help="Flags for linking.")] = False,
    cmake_dir: Annotated[
        bool, typer.Option("--cmake-dir", help="The folder to give CMake as tracekit_DIR.")
    ] = False,
) -> None:
    """Print the flags that build C or C++ against tracekit.

    With no option it prints both kinds: cc app.c $(tracekit flags)
    """
    library = PACKAGE / "lib"
    if cmake_dir:
        if cflags or libs:
            raise UsageError("--cmake-dir prints a folder, so it cannot go with --cflags or --libs")
        line = str(library / "cmake" / "tracekit")
    else:
        compiling = [f"-I{PACKAGE / 'include'}"] if cflags or not libs else []
        # A wheel cannot hold the usual libtracekit.so link. -Wl would split a path at a comma.
        linking = [f"-L{library}", "-l:libtracekit.so.1", "-Xlinker", f"-rpath={library}"]
        line = " ".join(map(_quoted, compiling + (linking if libs or not cflags else [])))
    sys.stdout.buffer.write(os.fsencode(line) + b"\n")


def _quoted(flag: str) -> str:
    """Only where it must be: `$(...)` keeps quotes, and shlex would quote a path for an accent."""
    plain = "".join(character for character in flag if character.isascii() and character != "~")
    return flag if shlex.quote(plain) == plain else shlex.quote(flag)
