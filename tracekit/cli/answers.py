"""What `stats`, `why`, `diff` and `report` share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Annotated

import typer

from tracekit._display import counted, printable

from .common import UsageError

TABLE_ROWS = 50

Patterns = Annotated[
    list[str] | None,
    typer.Option(
        "--name",
        metavar="PATTERN",
        help="Only this name or channel.name; * is any text. Repeat it.",
    ),
]
Top = Annotated[
    int | None,
    typer.Option(
        "--top",
        metavar="N",
        min=0,
        help=f"Show N rows; 0 is all. Default: {TABLE_ROWS} in a table, all in JSON.",
    ),
]


def row_limit(top: int | None, as_json: bool) -> int | None:
    if top is None:
        return None if as_json else TABLE_ROWS
    return top or None


def omitted_rows(count: int) -> list[str]:
    return [f"{counted(count, 'more row')}; --top 0 shows all."] if count else []


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def parse_percentage(text: str) -> Fraction | None:
    """The fraction that `10%` or `2.5 %` stands for."""
    found = re.fullmatch(r"\s*\+?(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9})\s*%\s*", text)
    return Fraction(found[1]) / 100 if found else None


@contextmanager
def names_checked() -> Iterator[None]:
    """Makes a name that fits no range a mistake on the command line."""
    from tracekit.analysis.names import RangeNameError

    try:
        yield
    except RangeNameError as error:
        raise UsageError(printable(str(error))) from None
