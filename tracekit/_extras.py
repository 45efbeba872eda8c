"""Optional dependencies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message gives the command that installs it."""


@contextmanager
def needs_extra(extra: str, job: str) -> Iterator[None]:
    """Surrounds the imports that an extra provides: `with needs_extra("parquet", "Parquet"):`."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or extra).partition(".")[0]
        raise MissingExtraError(
            f"{job} needs {package}: pip install 'tracekit-recorder[{extra}]'"
        ) from error
