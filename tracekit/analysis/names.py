"""The names in a trace, and finding the ones that a user means."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import translate

import numpy as np

from tracekit._display import printable
from tracekit.reading.arrays import Array

# Suggestions come from the most frequent names only, since comparing two names is slow.
_MOST_CANDIDATES = 2000
_MOST_SUGGESTIONS = 5


class RangeNameError(LookupError):
    """What the user typed names no range, or more than one."""


@dataclass
class Names:
    """A row for each channel and name. A GPU range does not share a row with a host range."""

    channel: Array
    name: Array
    gpu: Array

    def __len__(self) -> int:
        return len(self.name)

    def full(self, number: int) -> str:
        return f"{self.channel[number]}.{self.name[number]}"

    def number_of(self, channel: str, name: str) -> int:
        """The row of a host range, or -1."""
        rows = np.flatnonzero((self.name == name) & (self.channel == channel) & ~self.gpu)
        return int(rows[0]) if len(rows) else -1

    def matching(self, patterns: Sequence[str], channels: Collection[str] | None = None) -> Array:
        """Which rows are on these channels and fit a pattern, as `name` or as `channel.name`."""
        chosen = np.ones(len(self), bool)
        if channels is not None:
            chosen &= np.array([each in channels for each in self.channel], bool)
        if patterns:
            texts = [pattern.strip() for pattern in patterns]
            either = "|".join(f"{translate(text)}|{re.escape(text)}" for text in texts)
            fits = re.compile(either, re.IGNORECASE).fullmatch
            pairs = zip(self.channel, self.name, strict=True)
            chosen &= np.array([bool(fits(n) or fits(f"{c}.{n}")) for c, n in pairs], bool)
        return chosen

    def find(self, text: str, counts: Array, *, gpu: bool = False) -> int:
        """The one row that `name` or `channel.name` means. A host range wins over a GPU range."""
        rows = self._called(text, self.name) or self._called(
            _folded(text), np.array([_folded(name) for name in self.name], object)
        )
        if not rows:
            raise RangeNameError(self.unknown(text, counts))
        same_side = [row for row in rows if self.gpu[row] == gpu]
        if gpu and not same_side:
            raise RangeNameError(f"'{text}' is not a GPU range; leave out --gpu")
        rows = same_side or rows
        if len(rows) > 1:
            choices = ", ".join(sorted(map(self.full, rows)))
            raise RangeNameError(f"'{text}' could be {choices}; give it as channel.name")
        return rows[0]

    def unmatched(self, patterns: Sequence[str], counts: Array) -> dict[str, str]:
        """A message for each pattern that fits no row."""
        useless = (each for each in patterns if not self.matching([each]).any())
        return {pattern: self.unknown(pattern, counts) for pattern in useless}

    def unknown(self, text: str, counts: Array) -> str:
        """A message for a name that is not here, with the nearest that are."""
        if not len(self):
            return f"no range is named '{text}': there are no ranges"
        wanted = _folded(text)[:256]

        def likeness(row: int) -> float:
            forms = _folded(self.name[row]), _folded(self.full(row))
            ratio = max(difflib.SequenceMatcher(None, wanted, form).ratio() for form in forms)
            return ratio + (wanted in forms[1])

        frequent = np.argsort(-counts, kind="stable")[:_MOST_CANDIDATES].tolist()
        nearest = dict.fromkeys(map(self.full, sorted(frequent, key=likeness, reverse=True)))
        listed = printable(", ".join(list(nearest)[:_MOST_SUGGESTIONS]))
        return f"no range is named '{printable(text)}'; the nearest are: {listed}"

    def _called(self, text: str, names: Array) -> list[int]:
        """`channel.name` comes first, so that every range has a spelling that finds it."""
        channel, dot, name = text.partition(".")
        qualified = np.flatnonzero((names == name) & (self.channel == channel) & bool(dot))
        rows: list[int] = qualified.tolist() or np.flatnonzero(names == text).tolist()
        return rows


def _folded(text: str) -> str:
    return text.strip().casefold()
