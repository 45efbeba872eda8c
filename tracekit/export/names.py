"""What a timeline calls processes, threads and counters. Viewers merge those that look alike."""

from __future__ import annotations

import itertools
from collections import Counter as Tally

from tracekit.reading.labels import Counter
from tracekit.reading.trace import Trace

# The kernel gives out no pid or thread id this large.
FIRST_SPARE_ID = 1 << 22


class Names:
    """`pids` and `processes` have an item for each of the trace's processes.

    A process keeps its pid unless an earlier one has it; then the real one goes in its name.
    """

    def __init__(self, trace: Trace) -> None:
        several_hosts = len({process.host for process in trace.processes}) > 1
        spare = itertools.count(FIRST_SPARE_ID)
        taken = set()
        self.pids: list[int] = []
        self.processes: list[str] = []
        for process in trace.processes:
            name = process.name or "process"
            if several_hosts and process.host:
                name += f" on {process.host}"
            if process.pid in taken or not 0 < process.pid < FIRST_SPARE_ID:
                self.pids.append(next(spare))
                name += f" (pid {process.pid})"
            else:
                self.pids.append(process.pid)
                taken.add(process.pid)
            self.processes.append(name)
        counters = {(counter.channel, counter.name) for counter in trace.counters}
        self._counter_uses = Tally(name for _, name in counters)

    def counter(self, counter: Counter) -> str:
        is_shared = self._counter_uses[counter.name] > 1
        return f"{counter.channel}.{counter.name}" if is_shared else counter.name


def gpu_track(device: int, stream: int, lane: int) -> str:
    return f"GPU {device} stream {stream}" + (f" ({lane + 1})" if lane else "")


def launch(name: str) -> str:
    """The instant at which the host began a GPU range."""
    return f"launch {name}"
