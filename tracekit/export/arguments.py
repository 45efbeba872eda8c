"""What a timeline shows beside an event: its payloads, and tracekit's own facts."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracekit.reading.arrays import Array
from tracekit.reading.batch import Batch
from tracekit.reading.format import Flag, Scope
from tracekit.reading.packed import Attributes

FACTS = "tracekit"
_FLAGS = {
    "truncated": Flag.TRUNCATED,
    "unfinished": Flag.UNFINISHED,
    "ambiguous": Flag.AMBIGUOUS,
    "overrun": Flag.OVERRUN,
}


def has_more_than_flow(batch: Batch) -> Array:
    """Which rows may have arguments other than their flow."""
    more: Array = (batch.data_size != 0) | batch.has(sum(_FLAGS.values()))
    more |= batch.scope == Scope.GPU
    return more


def arguments(batch: Batch) -> list[dict[str, Any]]:
    """A dict for each row: its payloads' keys, and a dict of facts under `FACTS` if any apply."""
    attributes = batch.attributes()
    result: list[dict[str, Any]] = [
        each.payload if type(each.payload) is dict and each.end_payload is None else _merged(each)
        for each in attributes
    ]
    facts: dict[int, dict[str, Any]] = {}
    for row, each in enumerate(attributes):
        if FACTS in result[row]:
            result[row][f"{FACTS} (payload)"] = result[row].pop(FACTS)
        if each.error is not None:
            facts[row] = {"error": each.error}
        if each.category is not None:
            facts.setdefault(row, {})["category"] = each.category
    if batch.has(Flag.FLOW).any():
        for row, flow in enumerate(batch.flows()):
            if flow is not None:
                facts.setdefault(row, {})["flow"] = flow
    for name, flag in _FLAGS.items():
        for row in np.flatnonzero(batch.has(flag)).tolist():
            facts.setdefault(row, {})[name] = True
    for row in np.flatnonzero(batch.is_timed_on_gpu()).tolist():
        facts.setdefault(row, {})["queue_ns"] = int(batch.start[row] - batch.launch[row])
    for row, found in facts.items():
        result[row][FACTS] = found
    return result


def _merged(attributes: Attributes) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, payload in (("payload", attributes.payload), ("end_payload", attributes.end_payload)):
        if isinstance(payload, dict):
            merged.update(payload)
        elif payload is not None:
            merged[key] = payload
    return merged
