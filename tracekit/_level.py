from enum import IntEnum


class Level(IntEnum):
    """How important an event is. Lower is more important, the reverse of `logging`."""

    OFF = 0
    CRITICAL = 10
    HIGH = 20
    INFO = 30
    DEBUG = 50
    VERBOSE = 70
    ALL = 100
