"""Decodes chunks that were copied straight from a ring, with no file round them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .batch import Batch
from .chunks import Block, is_event
from .events import Event, to_events
from .format import Kind, Scope
from .threads import Threads


def decode_chunks(
    chunks: bytes, chunk_size: int, first_slots: Sequence[int] | None = None
) -> list[Event]:
    """The finished ranges, marks and samples in some whole chunks, in order of their ends.

    `first_slots` gives, for each chunk, the slot before which records are skipped; a record counts
    as being in its last slot. Events have only their own flow. Shared ranges are left out, since
    their ends may be anywhere.
    """
    if not chunks:
        return []
    block = Block(chunks, chunk_size)
    threads = Threads()
    threads.learn(block, "")
    wanted = is_event(block.kind) & ((block.scope != Scope.SHARED) | (block.kind != Kind.END))
    if first_slots is not None:
        block.by_chunk(wanted)[np.arange(block.chunk_slots) < np.array(first_slots)[:, None]] = 0
    records = np.flatnonzero(wanted)
    records = records[np.argsort(block.time[records], kind="stable")]
    batch = Batch.read(block, records, threads, threads.writers(block, ""))
    return to_events(batch, threads.threads)
