"""`tracekit snapshot`: copies a ring once."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from tracekit._display import format_size, printable
from tracekit.reading.files import TraceFile

from .common import UsageError, UserError
from .traces import Last

Source = Annotated[str, typer.Argument(metavar="FILE", help="A ring, live or not, or a copy.")]
Output = Annotated[str, typer.Option("--output", "-o", metavar="OUT", help="The file to write.")]


def register(app: typer.Typer) -> None:
    app.command()(snapshot)


def snapshot(file: Source, output: Output, last: Last = None) -> None:
    """Copy a ring, or its last seconds, with every range that is still open."""
    from tracekit._library import call, lib, path_bytes

    from .times import parse_duration

    duration = 0 if last is None else parse_duration(last, "--last")
    if last is not None and not duration:
        raise UsageError(f"--last: '{last}' is no time at all")
    if output in ("", "-"):
        raise UsageError("a snapshot goes to a file; name one with -o")
    TraceFile(file)  # says why a file cannot be read, as every command does
    call(UserError, lib.tk_core_snapshot_file, path_bytes(file), path_bytes(output), duration / 1e9)
    print(printable(f"wrote {output}: {format_size(os.path.getsize(output))}"))
