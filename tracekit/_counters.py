from functools import partial

from ._level import Level
from ._native import Channel, Counter, check_event, make_counter

_TIME_SCOPES = ("point", "since_last", "until_next", "since_start")


def counter(
    channel: Channel,
    name: str,
    level: Level = Level.INFO,
    *,
    unit: str | None = None,
    scale: float = 1,
    limits: tuple[float | None, float | None] | None = None,
    delta: bool = False,
    time_scope: str = "point",
) -> Counter:
    """A counter. Its quantity is each sample times `scale`, in `unit`."""
    check_event("counter", channel, name, level)
    if unit is not None and not isinstance(unit, str):
        raise TypeError(f"counter(): unit must be a str, not {type(unit).__name__}")
    if not 0 < abs(scale) < float("inf"):
        raise ValueError(f"counter(): scale must be a finite number other than 0, not {scale!r}")
    scope = "_".join(str(time_scope).lower().replace("-", " ").split())
    if scope not in _TIME_SCOPES:
        raise ValueError(f"{time_scope!r} is not a time scope; use {', '.join(_TIME_SCOPES)}")
    low, high = (None, None) if limits is None else limits
    if not all(limit is None or hasattr(limit, "__float__") for limit in (low, high)):
        raise TypeError(f"counter(): limits must be two numbers or None, not {limits!r}")
    if low is not None and high is not None and low > high:
        raise ValueError(f"counter(): the lower limit, {low}, is above the upper, {high}")
    remake = partial(counter, unit=unit, scale=scale, limits=limits, delta=delta, time_scope=scope)
    recipe = (remake, (channel, name, level))
    return make_counter(
        channel, name, level, unit, scale, low, high, delta, _TIME_SCOPES.index(scope), recipe
    )
