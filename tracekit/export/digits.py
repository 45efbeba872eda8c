"""Numbers as text, a column at a time. A field is a matrix of bytes with a row for each number."""

from __future__ import annotations

import numpy as np

from tracekit.reading.arrays import Array

_GROUP = 10_000
_POWERS = np.array([1000, 100, 10, 1], np.uint16)


def _groups() -> Array:
    """Four digits in a u32: with zeros; with spaces; with spaces, and blank for 0."""
    numbers = np.arange(_GROUP, dtype=np.uint16)[:, None]
    table = np.tile((numbers // _POWERS % 10 + ord("0")).astype(np.uint8), (3, 1, 1))
    table[1:, numbers < _POWERS] = ord(" ")
    table[1, 0, -1] = ord("0")
    return table.view(np.uint32).ravel()


_GROUPS = _groups()


def whole(numbers: Array, *, zeros: bool = False) -> Array:
    """Numbers that are not negative, aligned right with spaces or with zeros."""
    width = len(str(numbers.max()))
    if width < 10:
        numbers = numbers.astype(np.uint32)
    field = np.empty((len(numbers), -(-width // 4)), np.uint32)
    padded = _GROUP
    for column in reversed(range(field.shape[1])):
        rest = numbers // _GROUP
        group = (numbers - rest * _GROUP).astype(np.intp)
        field[:, column] = _GROUPS.take(group if zeros else group + (rest == 0) * padded)
        numbers, padded = rest, 2 * _GROUP
    return field.view(np.uint8)[:, -width:]


def microseconds(nanoseconds: Array) -> list[bytes | Array]:
    whole_part = nanoseconds // 1000
    fraction = _GROUPS.take(nanoseconds - whole_part * 1000).view(np.uint8).reshape(-1, 4)
    fraction[:, 0] = ord(".")
    return [whole(whole_part), fraction]


def hexadecimal(numbers: Array) -> Array:
    text = numbers.astype(">u8").tobytes().hex().encode()
    return np.frombuffer(text, np.uint8).reshape(-1, 16)


def rows(*fields: bytes | Array) -> list[bytes]:
    """Fields, and text that is the same in every row, side by side."""
    count = next(len(field) for field in fields if not isinstance(field, bytes))
    blank = [each if isinstance(each, bytes) else b" " * each.shape[1] for each in fields]
    template = b"".join(blank)
    text = np.frombuffer(bytearray(template) * count, np.uint8).reshape(count, -1)
    column = 0
    for field, filler in zip(fields, blank, strict=True):
        if not isinstance(field, bytes):
            item = f"V{len(filler)}"
            text[:, column : column + len(filler)].view(item)[:] = field.view(item)
        column += len(filler)
    result: list[bytes] = text.view(f"V{len(template)}").ravel().tolist()
    return result
