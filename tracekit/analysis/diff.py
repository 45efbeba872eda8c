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
    uncertain: int  # compared ranges that passed, with an interval that reaches past `fail_over`
    ranges: list[RangeDiff]
    omitted: int
    base_lost: dict[str, int]
    new_lost: dict[str, int]


@dataclass
class _Estimate:
    """For each name, a median or a mean, the variance of its logarithm if the blocks were
    independent, and the correlation of neighbouring blocks."""

    value: Array
    variance: Array
    correlation: Array
    seen: Array  # the share of the true variance that blocks show, given how alike samples are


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

        seen = np.ones(len(keys) + 1)
        seen[:-1][enough] = _share_seen(np.log(durations[rows]), whole.count[enough])

        def estimate(value: Array, relative_blocks: Array) -> _Estimate:
            scatter = np.zeros((2, len(keys) + 1))
            scatter[:, np.flatnonzero(enough)] = _scatter(relative_blocks.reshape(-1, _BLOCKS))
            return _Estimate(np.append(value, 0), scatter[0], scatter[1], seen)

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
    limit = np.inf if fail_over is None else fail_over
    over = ((low > 0) & (change > limit)).any(0) & enough
    cases = {
        "added": old_row == len(base.keys),
        "removed": new_row < 0,
        "inconclusive": ~enough,
        "regression": over,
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
    regressions = int(over.sum())
    return Diff(
        fail_over=fail_over,
        failed=fail_over is not None and bool(regressions or not enough.any()),
        compared=int(enough.sum()),
        regressions=regressions,
        uncertain=int(((high > limit).any(0) & enough & ~over).sum()),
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


def _scatter(blocks: Array) -> tuple[Array, Array]:
    """For each row of blocks, the variance of their mean and the correlation of neighbours."""
    deviations = blocks - blocks.mean(1, keepdims=True)
    squares = (deviations**2).sum(1) + 1e-30
    products = (deviations[:, 1:] * deviations[:, :-1]).sum(1)
    return squares / (_BLOCKS * (_BLOCKS - 1)), products / squares


def _share_seen(values: Array, counts: Array) -> Array:
    """For each run of values, taken as a first-order autoregression."""
    firsts = np.cumsum(counts) - counts
    deviations = values - np.repeat(np.add.reduceat(values, firsts) / counts, counts)
    products = deviations * np.roll(deviations, 1)
    products[firsts] = 0
    found = np.add.reduceat(products, firsts) / (np.add.reduceat(deviations**2, firsts) + 1e-30)
    r = np.clip(found + (1 + 3 * found) / counts, 0, 0.999)  # a short run looks less correlated
    size = counts / _BLOCKS
    seen: Array = 1 - 2 * r * (1 - r**size) / (size * (1 - r**2))
    return seen


def _change(
    old: _Estimate, old_row: Array, new: _Estimate, new_row: Array, tail: float
) -> list[Array]:
    """The columns of `Change`, with Welch's interval."""
    before, after = old.value[old_row], new.value[new_row]
    a, b = old.variance[old_row] + 1e-30, new.variance[new_row] + 1e-30
    # Slow drift makes even blocks alike. If nothing has changed, it is the same on both sides.
    alike = (old.correlation[old_row] + new.correlation[new_row]) / 2
    alike = np.clip(alike, 0, _MOST_CORRELATION)
    seen = np.minimum((1 - alike) / (1 + alike), (old.seen[old_row] + new.seen[new_row]) / 2)
    freedom = (_BLOCKS - 1) * (a + b) ** 2 / (a**2 + b**2)
    margin = student_quantile(tail, freedom) * np.sqrt((a + b) / seen)
    ratio = np.maximum(after, 1) / np.maximum(before, 1)
    return [before, after, ratio - 1, ratio / np.exp(margin) - 1, ratio * np.exp(margin) - 1]
