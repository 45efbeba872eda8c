"""A backend written in Python: log every range that takes too long.

    python examples/log_slow_ranges.py

It needs no trace file, and the code that is traced never waits for the logging.
"""

import logging
import time
from collections.abc import Sequence

import tracekit
from tracekit import CHANNEL_COMM
from tracekit.reading import Event, Span

SLOW_MS = 50
log = logging.getLogger("slow")


def log_slow_ranges(events: Sequence[Event]) -> None:
    for event in events:
        if isinstance(event, Span) and (ms := event.duration_ns / 1e6) > SLOW_MS:
            log.warning("%s.%s took %.0f ms: %s", event.channel, event.name, ms, event.payload)


def handle(path: str) -> None:
    with tracekit.span(CHANNEL_COMM, "request", payload={"path": path}):
        time.sleep(0.08 if path == "/report" else 0.001)


def main() -> None:
    logging.basicConfig(format="%(levelname)s %(message)s")
    with tracekit.subscribe(log_slow_ranges):
        for path in ("/home", "/report", "/home", "/home"):
            tracekit.mark(CHANNEL_COMM, "ping")
            handle(path)


if __name__ == "__main__":
    main()
