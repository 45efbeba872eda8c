"""Which instances of a range are slow, and which are typical."""

from __future__ import annotations

import math

import numpy as np

from tracekit.reading.arrays import Array

FEWEST_INSTANCES = 5
# Multiples of the median. Below the first nothing is slow; past the second, one instance is enough.
NOTICEABLE, SEVERE = 1.25, 2.0
_QUARTILE_IN_DEVIATIONS = 0.6745


def outliers(durations: Array, overran: Array) -> Array:
    """Which durations are more than the range's ordinary variation explains."""
    count = len(durations)
    quartile, median = np.maximum(np.percentile(durations, [25, 50]), 1)
    # The spread is that of the quick half, so it holds however many of the others are slow.
    spread = math.log(median / quartile) / _QUARTILE_IN_DEVIATIONS
    # The largest of n normal values lies near sqrt(2 ln n) deviations.
    reach = math.exp((math.sqrt(2 * math.log(count)) + 1) * spread)
    slow: Array = durations > median * max(reach, NOTICEABLE)
    severe = durations > median * SEVERE
    # Any machine makes a few instances a little late. That is no finding.
    if slow.sum() < min(max(count // 50, 3), 10):
        slow &= severe
    tail = slowest(durations, math.ceil(count / 20))
    if durations[tail].mean() > median * SEVERE:
        slow |= tail & severe
    slow |= overran & (durations > np.percentile(durations, 75))
    return slow


def slowest(durations: Array, count: int) -> Array:
    chosen = np.zeros(len(durations), bool)
    chosen[np.argpartition(durations, -count)[-count:]] = True
    return chosen


def typical(durations: Array, slow: Array) -> Array:
    """The indices of the middle half of those that are not slow, by duration."""
    others = np.flatnonzero(~slow)
    others = others[np.argsort(durations[others], kind="stable")]
    return others[len(others) // 4 : len(others) - len(others) // 4]
