"""What all commands share: errors, messages, tables and JSON."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, BinaryIO

import typer

from tracekit._display import printable

Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


class UserError(Exception):
    """A fault that the user can mend. `main` prints the message, with no traceback."""

    exit_code = 1


class UsageError(UserError):
    """A mistake on the command line."""

    exit_code = 2


class TerminalSafe:
    """Passes on UTF-8, with escapes for the control codes that JSON allows raw."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, text: bytes) -> int:
        escaped = re.sub(rb"\x7f|\xc2[\x80-\x9f]", lambda code: rb"\u%04x" % code[0][-1], text)
        return self._stream.write(escaped)


def say(line: str) -> None:
    """Writes one line to stderr."""
    if sys.stderr:  # None if it was closed, and print would then use stdout
        print(printable(line), file=sys.stderr)


def warn(line: str) -> None:
    say(f"tracekit: warning: {line}")


def print_json(value: object) -> None:
    """Prints anything that msgspec encodes. NaN and infinity become null."""
    import msgspec

    sys.stdout.flush()
    TerminalSafe(sys.stdout.buffer).write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, left: Collection[int] = (0,)
) -> None:
    """Prints aligned columns, never cut or wrapped. Those not in `left` are aligned right."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for column, (cell, width) in enumerate(zip(line, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if column in left else padding + cell)
        typer.secho("  ".join(cells).rstrip(), bold=True if line is lines[0] else None)
