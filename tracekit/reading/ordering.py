"""Puts events in order of their starts, outer ranges first, holding few of them at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from .arrays import Array
from .batch import Batch


def by_start(batch: Batch) -> Batch:
    if _rises(batch.start):
        return batch
    order = np.argsort(batch.start, kind="stable")  # quick, since they are nearly in order
    return batch.take(
        order if _rises(batch.start[order]) else np.lexsort((-batch.end, batch.start))
    )


def merge_by_start(batches: Iterable[tuple[Batch, int]]) -> Iterator[Batch]:
    """Each batch comes with a time before which no later one has a start. None given is empty."""
    waiting: list[Batch] = []
    for batch, complete_until in batches:
        waiting.append(by_start(batch))
        ready, waiting = _split(waiting, complete_until)
        if ready:
            yield ready[0] if len(ready) == 1 else by_start(Batch.join(ready))


def _rises(times: Array) -> bool:
    return bool((times[1:] > times[:-1]).all())


def _split(batches: list[Batch], time: int) -> tuple[list[Batch], list[Batch]]:
    """The parts that start before this time, and the rest."""
    before, after = [], []
    for batch in batches:
        cut = int(np.searchsorted(batch.start, time))
        if cut:
            before.append(batch.take(slice(cut)))
        if cut < len(batch):
            after.append(batch.take(slice(cut, None)) if cut else batch)
    return before, after
