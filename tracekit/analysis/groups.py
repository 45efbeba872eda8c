"""Arithmetic on many groups at once. A trace may have a million names, so nothing loops on them."""

from __future__ import annotations

import numpy as np

from tracekit.reading.arrays import Array, group_starts


def order_by(group: Array, values: Array) -> Array:
    """The order that sorts by a small, non-negative group number and then by value."""
    order = np.argsort(values)
    # NumPy's stable sort is a radix sort for integers of up to 16 bits.
    narrow = group.astype(np.min_scalar_type(int(group.max(initial=0))))
    return order[np.argsort(narrow[order], kind="stable")]


def largest_of_each(group: Array, values: Array) -> Array:
    """For each group that is present, the index of its largest value."""
    order = order_by(group, -values)
    return order[group_starts(group[order])]


def sums(group: Array, values: Array, groups: int) -> Array:
    """Each group's sum, in the type of the values: `bincount` would round large integers."""
    totals = np.zeros(groups, values.dtype)
    np.add.at(totals, group, values)
    return totals


def bisect(values: Array, low: Array, high: Array, wanted: Array) -> Array:
    """In each sorted run `values[low:high]`, the index of the first value that is not too small."""
    low, high = low.copy(), high.copy()
    rows = np.flatnonzero(low < high)
    while len(rows):
        middle = (low[rows] + high[rows]) // 2
        small = values[middle] < wanted[rows]
        low[rows[small]] = middle[small] + 1
        high[rows[~small]] = middle[~small]
        rows = rows[low[rows] < high[rows]]
    return low


def run_of(ordered: Array, wanted: Array) -> tuple[Array, Array]:
    """Where each wanted value's run starts and stops in a sorted array."""
    return np.searchsorted(ordered, wanted), np.searchsorted(ordered, wanted, "right")


class Distributions:
    """The values of each group. Every figure of an empty group is 0."""

    def __init__(self, group: Array, values: Array, groups: int) -> None:
        self.count = np.bincount(group, minlength=groups)
        self.total = sums(group, values, groups)
        self._first = np.cumsum(self.count) - self.count
        self._sorted = values[order_by(group, values)]

    @property
    def mean(self) -> Array:
        mean: Array = self.total / np.maximum(self.count, 1)
        return mean

    def percentile(self, percent: int) -> Array:
        """By nearest rank, so it is always a value that occurred. 0 gives the least."""
        used = self.count > 0
        rank = np.maximum(-(-self.count[used] * percent // 100), 1)
        result = np.zeros(len(self.count), self._sorted.dtype)
        result[used] = self._sorted[self._first[used] + rank - 1]
        return result

    def deviation(self) -> Array:
        """The standard deviation."""
        group = np.repeat(np.arange(len(self.count)), self.count)
        squares = sums(group, (self._sorted - self.mean[group]) ** 2, len(self.count))
        deviation: Array = np.sqrt(squares / np.maximum(self.count, 1))
        return deviation
