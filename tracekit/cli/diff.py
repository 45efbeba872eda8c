"""`tracekit diff`."""

from __future__ import annotations

from typing import Annotated

import typer

from tracekit._display import format_losses

from .answers import Patterns, Top, omitted_rows, parse_percentage, print_lines, row_limit
from .common import Json, UsageError, UserError, print_json, print_table
from .traces import Channels, From, Last, To, open_trace, progress_bar


def register(app: typer.Typer) -> None:
    app.command()(diff)


def diff(
    base: Annotated[str, typer.Argument(metavar="BASE", help="The trace to compare with.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The trace to judge.")],
    fail_over: Annotated[
        str | None,
        typer.Option(
            "--fail-over",
            metavar="PERCENT",
            help="Exit with 1 if a median or mean rose by more, or nothing can be compared: 10%.",
        ),
    ] = None,
    patterns: Patterns = None,
    channels: Channels = None,
    top: Top = None,
    last: Last = None,
    start: From = None,
    end: To = None,
    as_json: Json = False,
) -> None:
    """Show how each range changed between two traces, with confidence intervals."""
    limit = None if fail_over is None else _parse_limit(fail_over)

    from tracekit.analysis import wording
    from tracekit.analysis.diff import Side, compare
    from tracekit.analysis.table import load_ranges

    sides, unknown = [], []
    with progress_bar() as progress:
        for file in (base, new):
            try:
                trace = open_trace(
                    [file], last=last, start=start, end=end, channels=channels, progress=progress
                )
            except UserError as error:
                raise type(error)(f"{file}: {error}") from None
            ranges = load_ranges(trace)
            sides.append(Side.of(ranges, patterns or ()))
            unknown.append(ranges.names.unmatched(patterns or (), ranges.counts))
            del ranges
    # A mistyped name must not take a range out of a gate unnoticed.
    for pattern in unknown[0].keys() & unknown[1].keys():
        raise UsageError(unknown[1][pattern])
    result = compare(sides[0], sides[1], limit, row_limit(top, as_json))

    if as_json:
        print_json(result)
    else:
        if result.ranges:
            table = wording.diff_table(result)
            print_table(table.headings, table.rows, left=(0, 1))
            print()
        losses = (base, result.base_lost), (new, result.new_lost)
        print_lines(omitted_rows(result.omitted))
        print_lines(f"Lost in {file}: {format_losses(lost)}." for file, lost in losses if lost)
        print_lines([wording.diff_conclusion(result)])
    if result.failed:
        raise typer.Exit(1)


def _parse_limit(text: str) -> float:
    limit = parse_percentage(text)
    if limit is None:
        # A bare 0.1 may be a tenth or a thousandth.
        raise UsageError(f"--fail-over: '{text}' is not a percentage with its sign, such as 10%")
    return float(limit)
