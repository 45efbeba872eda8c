"""Durations and moments, as people type them and as they are shown."""

import time

import pytest

from tracekit._display import format_duration, format_wall_time
from tracekit.cli.common import UsageError
from tracekit.cli.times import parse_duration, parse_moment

SECOND = 10**9
MIDNIGHT = 1_767_225_600 * SECOND  # 2026-01-01 00:00 UTC
# A trace from ten seconds before that to ten after, on a clock that read 100 s at midnight.
CLOCK = {"start": 90 * SECOND, "newest": 110 * SECOND, "wall_offset": MIDNIGHT - 100 * SECOND}


@pytest.fixture(autouse=True)
def two_hours_east(monkeypatch):
    monkeypatch.setenv("TZ", "EAST-2")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize("text", ["90", "90s", " 1.5 Min ", "1m30s", "90000 ms", "9e7µs", ".025h"])
def test_durations(text):
    assert parse_duration(text, "--last") == 90 * SECOND


@pytest.mark.parametrize("text", ["", "-5s", "5 parsecs", "1,5s", "s", "nan", "1e999", "9" * 5_000])
def test_bad_durations(text):
    with pytest.raises(UsageError, match="--last: "):
        parse_duration(text, "--last")


@pytest.mark.parametrize(
    "text",
    [
        "8.5",
        "+8500ms",
        "- 11.5s",
        "01:59:58.5",
        "23:59:58,5Z",
        "2025-12-31 23:59:58.5 UTC",
        "2025-12-31T20:29:58.5-03:30",
        "1767225598.5",
    ],
)
def test_moments(text):
    assert parse_moment(text, "--from", **CLOCK) == 98_500_000_000


@pytest.mark.parametrize("text", ["", "noon", "24:00", "2026-02-30", "12:00+99", "0000-01-01"])
def test_bad_moments(text):
    with pytest.raises(UsageError, match="--from: "):
        parse_moment(text, "--from", **CLOCK)


def test_a_shown_time_can_be_typed_back():
    shown = format_wall_time(MIDNIGHT + 1_234_000)
    assert shown == "2026-01-01T02:00:00.001234+02:00"
    assert parse_moment(shown, "--to", **CLOCK) == 100 * SECOND + 1_234_000


def test_shown_durations():
    shown = [format_duration(ns) for ns in (0, 999, 999_700, 33_449_000, 119e9, 7_300e9, -2e6)]
    assert shown == ["0 ns", "999 ns", "1.00 ms", "33.4 ms", "119 s", "2.03 h", "-2.00 ms"]
