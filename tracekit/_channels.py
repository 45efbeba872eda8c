from ._native import Channel, channel_named

_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789_")
_LONGEST_NAME = 63


def channel(name: str, *, color: int | None = None) -> Channel:
    """The channel of that name, made if new. Past 256 channels it is DEFAULT, counted."""
    if not isinstance(name, str):
        raise TypeError(f"channel(): name must be a str, not {type(name).__name__}")
    if name in ("all", "none"):
        raise ValueError(f"{name!r} is reserved, and cannot name a channel")
    if not (
        "a" <= name[:1] <= "z" and len(name) <= _LONGEST_NAME and set(name) <= _NAME_CHARACTERS
    ):
        raise ValueError(
            f"{name[:100]!r} cannot name a channel: use a lower-case letter, then lower-case "
            f"letters, digits and underscores, {_LONGEST_NAME} in all at most"
        )
    if color is not None and not isinstance(color, int):
        raise TypeError(f"channel(): color must be an int, 0xAARRGGBB, not {type(color).__name__}")
    found = channel_named(name)
    if color is not None and found.name == name:
        from ._bridge import lib

        lib.tk_channel_with_color(name.encode(), color & 0xFFFFFFFF)
    return found


CHANNEL_DEFAULT = channel_named("default")
CHANNEL_LATENCY = channel_named("latency")
CHANNEL_CAMERA = channel_named("camera")
CHANNEL_PIPELINE = channel_named("pipeline")
CHANNEL_COMM = channel_named("comm")
CHANNEL_RENDER = channel_named("render")
CHANNEL_RADAR = channel_named("radar")
CHANNEL_STARTUP = channel_named("startup")
CHANNEL_DATA_LATENCY = channel_named("data_latency")
CHANNEL_PROFILING = channel_named("profiling")
CHANNEL_SHUTDOWN = channel_named("shutdown")
CHANNEL_PERCEPTION = channel_named("perception")
CHANNEL_PLANNING = channel_named("planning")
CHANNEL_CONTROL = channel_named("control")
CHANNEL_RUNTIME = channel_named("runtime")
