"""How each range changed between two traces. The structs are the JSON.

Neighbouring durations are alike, so each side is cut into a few blocks in time order, and the
error of its median and mean is judged from how much the blocks differ. Changes are ratios, and are
worked out on their logarithms.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import msgspec
import numpy as np

from tracekit.reading.arrays import Array

from .groups import Distributions, order_by
from .table import Ranges

FEWEST_SAMPLES = 20
CONFIDENCE = 0.95  # that all the intervals of one comparison hold at once
_BLOCKS = 10
_MOST_CORRELATION = 0.7
_VERDICTS = ("regression", "slower", "faster", "within_noise", "inconclusive", "added", "removed")


class Change(msgspec.Struct, gc=False):
    """`change`, `low` and `high` are fractions of the base: 0.25 is 25% slower."""

    base_ns: int | None
    new_ns: int | None
    change: float | None = None
    low: float | None = None
    high: float | None = None


class RangeDiff(msgspec.Struct, gc=False):
    channel: str
    name: str
    gpu: bool
    verdict: str
    base_count: int
    new_count: int
    median: Change
    mean: Change


class Diff(msgspec.Struct):
    fail_over: float | None
    failed: bool
    compared: int
    regressions: int
    ranges: list[RangeDiff]
    omitted: int
    base_lost: dict[str, int]
    new_lost: dict[str, int]


@dataclass
class _Estimate:
    """For each name, a median or a mean, and the variance of its logarithm."""

    value: Array
    variance: Array


class Side:
    """All that a comparison needs of one trace."""

    def __init__(
        self,
        keys: Sequence[tuple[str, str, bool]],
        name: Array,
        durations: Array,
        lost: dict[str, int],
    ) -> None:
        """`name` indexes `keys`. The durations are sorted by it, and then by time."""
        self.keys, self.lost = keys, lost
        durations = np.maximum(durations, 1)
        whole = Distributions(name, durations, len(keys))
        # One more, empty name stands for those that only the other side has.
        self.count = np.append(whole.count, 0)
        enough = whole.count >= FEWEST_SAMPLES
        rows = np.flatnonzero(enough[name])
        name = name[rows]
        place = rows - (np.cumsum(whole.count) - whole.count)[name]
        block = (np.cumsum(enough) - 1)[name] * _BLOCKS + place * _BLOCKS // whole.count[name]
        blocks = Distributions(block, durations[rows], int(enough.sum()) * _BLOCKS)

        def estimate(value: Array, relative_blocks: Array) -> _Estimate:
            variance = np.zeros(len(keys) + 1)
            variance[:-1][enough] = _variance_of_mean(relative_blocks.reshape(-1, _BLOCKS))
            return _Estimate(np.append(value, 0), variance)

        self.median = estimate(whole.percentile(50), np.log(blocks.percentile(50)))
        self.mean = estimate(whole.mean, blocks.mean / np.repeat(whole.mean[enough], _BLOCKS))

    @classmethod
    def of(cls, ranges: Ranges, patterns: Sequence[str] = ()) -> Side:
        names = ranges.names
        chosen = names.matching(patterns)
        rows = np.flatnonzero(ranges.timed & chosen[ranges.name])
        rows = rows[order_by(ranges.name[rows], ranges.begin[rows])]
        columns = (column[chosen].tolist() for column in (names.channel, names.name, names.gpu))
        return cls(
            list(zip(*columns, strict=True)),
            (np.cumsum(chosen) - 1)[ranges.name[rows]],
            ranges.end[rows] - ranges.start[rows],
            ranges.trace.lost,
        )


def compare(base: Side, new: Side, fail_over: float | None = None, top: int | None = None) -> Diff:
    """A regression is a change of more than `fail_over` whose interval lies above zero."""
    numbers = {key: number for number, key in enumerate(base.keys)}
    in_new = [numbers.setdefault(key, len(numbers)) for key in new.keys]
    keys = list(numbers)
    old_row, new_row = np.minimum(np.arange(len(keys)), len(base.keys)), np.full(len(keys), -1)
    new_row[in_new] = np.arange(len(in_new))
    old_count, new_count = base.count[old_row], new.count[new_row]
    enough = np.minimum(old_count, new_count) >= FEWEST_SAMPLES
    # Bonferroni's rule shares the chance of a wrong interval among both figures of every range.
    tail = (1 - CONFIDENCE) / 2 / (2 * max(int(enough.sum()), 1))
    figures = np.array(
        [
            _change(old, old_row, now, new_row, tail)
            for old, now in ((base.median, new.median), (base.mean, new.mean))
        ]
    )
    change, low, high = figures[:, 2], figures[:, 3], figures[:, 4]
    over = (low > 0) & (change > (np.inf if fail_over is None else fail_over))
    cases = {
        "added": old_row == len(base.keys),
        "removed": new_row < 0,
        "inconclusive": ~enough,
        "regression": over.any(0),
        "slower": (low > 0).any(0),
        "faster": (high < 0).any(0),
    }
    verdict = np.select(
        list(cases.values()), list(map(_VERDICTS.index, cases)), _VERDICTS.index("within_noise")
    )
    order = np.lexsort((-np.abs(change).max(0) * enough, verdict))

    def describe(row: int) -> RangeDiff:
        changes = (
            Change(
                round(old) if old_count[row] else None,
                round(now) if new_count[row] else None,
                *(round(each, 6) for each in interval if enough[row]),
            )
            for old, now, *interval in figures[:, :, row].tolist()
        )
        counts = int(old_count[row]), int(new_count[row])
        return RangeDiff(*keys[row], _VERDICTS[verdict[row]], *counts, *changes)

    rows = [describe(row) for row in order[:top].tolist()]
    regressions = int((verdict == _VERDICTS.index("regression")).sum())
    return Diff(
        fail_over=fail_over,
        failed=fail_over is not None and bool(regressions or not enough.any()),
        compared=int(enough.sum()),
        regressions=regressions,
        ranges=rows,
        omitted=len(keys) - len(rows),
        base_lost=base.lost,
        new_lost=new.lost,
    )


def student_quantile(tail: float, freedom: Array) -> Array:
    """The value that Student's t exceeds with this chance, by the Cornish-Fisher series."""
    z = -NormalDist().inv_cdf(tail)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return np.polyval(terms[::-1], 1 / freedom)


def _variance_of_mean(blocks: Array) -> Array:
    """For each row of blocks. Slow drift makes even blocks alike, which widens it further."""
    deviations = blocks - blocks.mean(1, keepdims=True)
    squares = (deviations**2).sum(1)
    products = (deviations[:, 1:] * deviations[:, :-1]).sum(1)
    correlation = np.clip(products / np.maximum(squares, 1e-30), 0, _MOST_CORRELATION)
    variance: Array = squares / (_BLOCKS * (_BLOCKS - 1)) * (1 + correlation) / (1 - correlation)
    return variance


def _change(
    old: _Estimate, old_row: Array, new: _Estimate, new_row: Array, tail: float
) -> list[Array]:
    """The columns of `Change`, with Welch's interval."""
    before, after = old.value[old_row], new.value[new_row]
    a, b = old.variance[old_row] + 1e-30, new.variance[new_row] + 1e-30
    margin = student_quantile(tail, (_BLOCKS - 1) * (a + b) ** 2 / (a**2 + b**2)) * np.sqrt(a + b)
    ratio = np.maximum(after, 1) / np.maximum(before, 1)
    return [before, after, ratio - 1, ratio / np.exp(margin) - 1, ratio * np.exp(margin) - 1]
