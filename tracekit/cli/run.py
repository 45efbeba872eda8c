"""`tracekit run`: the command's environment, and the checks made before it starts."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Annotated

import typer

from tracekit import _native
from tracekit.reading.files import is_trace_file

from .common import UsageError, UserError, warn
from .run_summary import summarise

INJECTION = "NVTX_INJECTION64_PATH"
CAPTURE_LIBRARY = os.path.join(os.path.dirname(_native.__file__), "lib", "libtracekit_capture.so")


def register(app: typer.Typer) -> None:
    # Options after the command's name are the command's own, with or without `--`.
    app.command(context_settings={"allow_interspersed_args": False})(run)


def run(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND", help="The program and its arguments, after --."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="The ring. Default: TRACEKIT_FILE, or trace.bin."
        ),
    ] = None,
    level: Annotated[
        str | None,
        typer.Option("--level", metavar="LEVEL", help="Such as debug. NVTX events are info."),
    ] = None,
    channels: Annotated[
        str | None,
        typer.Option("--channels", metavar="LIST", help="Such as nccl,planning or -nvtx."),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option("--size", metavar="SIZE", help="The ring's size. Default: 16MiB."),
    ] = None,
    backends: Annotated[
        str | None, typer.Option("--backends", metavar="LIST", help="Such as file,ftrace.")
    ] = None,
) -> None:
    """Run a program traced, capturing its libraries' NVTX.

    Child processes are traced too. The exit status is the command's.
    """
    from tracekit import _child

    if not command:
        raise UsageError("name a command to run, as in: tracekit run -- python app.py")
    environment = dict(os.environ, TRACEKIT_RUN=os.urandom(8).hex())
    for option, setting, value in (
        ("--level", "level", level),
        ("--channels", "channels", channels),
        ("--size", "file_size", size),
        ("--backends", "backends", backends),
    ):
        if value is not None:
            _check(option, setting, value)
            environment[f"TRACEKIT_{setting.upper()}"] = value
    ring = _choose_ring(environment, output)
    _attach_capture(environment)
    started_ns = time.monotonic_ns()
    try:
        exit_code = _child.run(command, environment)
    except OSError as error:
        raise _StartError(command[0], error) from error
    # Nothing that goes wrong here, such as a closed stderr, may replace the command's status.
    with suppress(OSError):
        summarise(ring, environment, started_ns, exit_code)
    raise typer.Exit(exit_code if exit_code >= 0 else 128 - exit_code)


class _StartError(UserError):
    """Has the exit codes that a shell gives."""

    def __init__(self, program: str, error: OSError) -> None:
        is_missing = isinstance(error, FileNotFoundError)
        if not is_missing:
            cause = f"cannot run it: {error.strerror}"
        elif not os.path.isfile(program):
            cause = "command not found"
        elif os.sep in program:
            cause = "the interpreter that it names was not found"
        else:
            cause = f"command not found; for the file in this folder, write ./{program}"
        super().__init__(f"{program}: {cause}")
        self.exit_code = 127 if is_missing else 126


def _check(option: str, setting: str, value: str) -> None:
    from tracekit._library import call, lib

    def failure(message: str) -> UsageError:
        return UsageError(f"{option}: {message}")

    call(failure, lib.tk_core_check_setting, setting.encode(), os.fsencode(value))


def _choose_ring(environment: dict[str, str], output: str | None) -> str | None:
    """The ring's path as the user knows it, or None if the backends leave it out."""
    backends = environment.get("TRACEKIT_BACKENDS", "")
    named = {name.strip().lower() for name in backends.split(",")} - {""}
    if named and "file" not in named:
        if output is None:
            return None
        environment["TRACEKIT_BACKENDS"] = f"file,{backends}"
    if output is not None and output.strip() in ("", "-"):
        raise UsageError("-o: a ring is a file, so give it a name, such as trace.bin")
    inherited = environment.get("TRACEKIT_FILE", "")
    ring = output or (inherited if inherited.strip() else "trace.bin")
    _check_ring(ring)
    environment["TRACEKIT_FILE"] = os.path.join(os.getcwd(), ring)
    return ring


def _check_ring(path: str) -> None:
    """The core would say the same, but only once the command was running untraced."""
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.exists(path):
        if not os.path.isdir(folder) or path.endswith(os.sep):
            raise UserError(f"{path}: its folder does not exist")
    elif not os.path.isfile(path):
        raise UserError(f"{path}: is not a regular file; name another with -o")
    elif os.path.getsize(path) and not is_trace_file(path):
        raise UserError(f"{path}: is not a trace, so it is left alone; name another file with -o")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise UserError(f"{path}: cannot write it; name another file with -o")


def _attach_capture(environment: dict[str, str]) -> None:
    tool = environment.get(INJECTION, "")
    is_ours = os.path.basename(os.path.realpath(tool)) == os.path.basename(CAPTURE_LIBRARY)
    if tool and not is_ours:
        warn(f"{INJECTION} already names {tool} and is left in place, so NVTX is not captured")
    else:
        environment[INJECTION] = CAPTURE_LIBRARY
