"""JSON that is strict, and whose numbers Perfetto's importer reads rightly.

That importer wraps integers past int64 and fractions of 19 digits or more, and it does not know
surrogate escapes. msgspec writes raw UTF-8, so only numbers need care.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import msgspec

_ENCODER = msgspec.json.Encoder()
encode = _ENCODER.encode

_SHAPES = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 19


def encode_each(values: Sequence[object]) -> list[bytes]:
    """Encodes scalars and dicts that hold no None. A number that JSON cannot carry becomes text."""
    joined = _ENCODER.encode_lines(values)
    lines = joined.split(b"\n")[:-1]
    shapes = joined.translate(_SHAPES)
    if _is_suspect(shapes):
        for row, shape in enumerate(shapes.split(b"\n")):
            if _is_suspect(shape):
                lines[row] = encode(_safe(values[row]))
    return lines


def _is_suspect(shape: bytes) -> bool:
    return _LONG_NUMBER in shape or b"null" in shape


def _safe(value: object) -> object:
    if isinstance(value, dict):
        return {key: _safe(item) for key, item in value.items()}
    if isinstance(value, float):
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        if 0 < abs(value) < 0.1:
            return msgspec.Raw(f"{value:.16e}")
    if isinstance(value, int) and value >= 2**63:
        return str(value)
    return value
