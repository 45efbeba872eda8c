"""Backends written in Python.

Tracing calls write to the ring as always and know nothing of subscribers. Each subscription has a
thread of its own that follows the ring, so a slow callback costs only its own events.
"""

from __future__ import annotations

import atexit
import inspect
import multiprocessing.util
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue

from ._display import printable
from ._library import call, ffi, lib
from .reading.events import Event
from .reading.format import LOSSES
from .reading.live import decode_chunks

__all__ = ["Event", "Subscription", "deliver_all"]

Callback = Callable[[list[Event]], object]

# The longest that flushing, closing or exiting waits for callbacks, in seconds.
PATIENCE = 5.0


class Subscription:
    """What `subscribe` returns. It lasts until it is closed, whether or not it is kept."""

    def __init__(self, callback: Callback) -> None:
        if inspect.iscoroutinefunction(callback):
            raise TypeError("subscribe(): callback runs on a thread, so it cannot be async")
        lib.tk_core_add_subscribers(1)
        try:
            _couriers[self] = _Courier(callback)
        except BaseException:
            lib.tk_core_add_subscribers(-1)
            raise

    def close(self) -> None:
        """Deliver what is left, and stop."""
        _close([self])

    def __enter__(self) -> Subscription:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Request(threading.Event):
    """Asks for a round, and is set when that is over."""

    def __init__(self, is_last: bool) -> None:
        super().__init__()
        self.is_last = is_last


class _Courier(threading.Thread):
    """Makes a round of the ring at each flush interval, and whenever it is asked to."""

    def __init__(self, callback: Callback) -> None:
        super().__init__(name="tracekit subscriber", daemon=True)
        self.callback = callback
        self.feed = call(MemoryError, lib.tk_core_feed_open)
        self.requests: SimpleQueue[_Request] = SimpleQueue()
        self.overdue: _Request | None = None  # the last that someone gave up waiting for
        self.is_dismissed = False  # the callback must not be called again
        self._has_complained = False
        self._pid = os.getpid()
        self.start()

    def run(self) -> None:
        delivery = ffi.new("tk_core_delivery *")
        began, is_last = time.monotonic(), False
        while not is_last:
            requests = self._take_requests(began + _flush_interval() - time.monotonic())
            began, is_last = time.monotonic(), any(request.is_last for request in requests)
            while lib.tk_core_feed_take(self.feed, delivery):
                chunks = ffi.buffer(delivery.chunks, delivery.count * delivery.chunk_size)[:]
                first_slots = list(delivery.first_new_slots[0 : delivery.count])
                if events := decode_chunks(chunks, delivery.chunk_size, first_slots):
                    self._hand_over(events)
                if os.getpid() != self._pid:  # the callback forked
                    return
            if is_last:
                lib.tk_core_feed_close(self.feed)
                requests += self._take_requests(0)
            for request in requests:
                request.set()

    def _take_requests(self, timeout: float) -> list[_Request]:
        requests = []
        with suppress(Empty):
            requests.append(self.requests.get(timeout=max(timeout, 0)))
            while True:
                requests.append(self.requests.get_nowait())
        return requests

    def _hand_over(self, events: list[Event]) -> None:
        count = len(events)
        if self.is_dismissed:
            lib.tk_core_count_loss(LOSSES.index("subscriber_behind"), count)
            return
        try:
            self.callback(events)
        except BaseException as error:
            lib.tk_core_count_loss(LOSSES.index("subscriber_raised"), count)
            if not self._has_complained:
                self._has_complained = True
                with suppress(Exception):  # even repr() and stderr are the program's
                    line = f"tracekit: a subscriber raised {error!r}; what it loses is counted"
                    print(printable(line), file=sys.stderr)


_couriers: dict[Subscription, _Courier] = {}


def deliver_all() -> None:
    """Return when every subscriber has had the events so far, or has taken too long."""
    # A callback that asked for a round would be called again, and ask again.
    if not isinstance(threading.current_thread(), _Courier):
        _make_round(list(_couriers.values()), is_last=False)


def _close(subscriptions: Iterable[Subscription]) -> None:
    couriers = [courier for each in subscriptions if (courier := _couriers.pop(each, None))]
    try:
        _make_round(couriers, is_last=True)
    finally:
        for courier in couriers:
            courier.is_dismissed = True
            lib.tk_core_add_subscribers(-1)


def _make_round(couriers: list[_Courier], *, is_last: bool) -> None:
    awaited = {}
    for courier in couriers:
        request = _Request(is_last)
        is_stuck = courier.overdue is not None and not courier.overdue.is_set()
        if is_last or not is_stuck:
            courier.requests.put(request)
        if not is_stuck and courier is not threading.current_thread():
            awaited[courier] = request
    deadline = time.monotonic() + PATIENCE
    for courier, request in awaited.items():
        if not request.wait(deadline - time.monotonic()):
            courier.overdue = request


def _flush_interval() -> float:
    report = ffi.new("tk_report *", {"size": ffi.sizeof("tk_report"), "version": lib.TK_VERSION})
    lib.tk_status(report)
    return float(report.flush_interval_ns / 1e9)


def _resume_in_child() -> None:
    """Like any backend, a subscriber goes on in a forked child, with the child's own events."""
    for subscription, courier in list(_couriers.items()):
        lib.tk_core_feed_close(courier.feed)
        _couriers[subscription] = _Courier(courier.callback)


def _close_all() -> None:
    _close(list(_couriers))


def _call_when_worker_ends(function: Callable[[], None]) -> None:
    """A worker of `multiprocessing` forgets its parent's finalisers, and ends in `os._exit`."""
    multiprocessing.util.Finalize(None, function, exitpriority=-1)


os.register_at_fork(after_in_child=_resume_in_child)
atexit.register(_close_all)
_call_when_worker_ends(_close_all)
multiprocessing.util.register_after_fork(_close_all, _call_when_worker_ends)
