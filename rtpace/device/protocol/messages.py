"""What a device and its controller say to each other."""

from typing import Literal, NamedTuple

End = Literal["terminated", "truncated"]


class Report(NamedTuple):
    """One observation, and what the device did since the one before."""

    boot: int
    tick: int
    interval_us: float
    signals: tuple[float, ...]
    """NaN where a sensor has failed."""
    action: int
    """The action in force as the report is sent."""
    reward: float | None = None
    episode: int = 0
    end: End | None = None
    ready: bool = True
    command: int | None = None
    """The tick that the command in force answered. None if the device chose its action itself."""
    lag_us: float = 0
    """From the tick before to the last change of action between the two. 0 if there was none."""
    round_trip_us: float | None = None
    """From the tick before to the arrival of its answer."""


class Command(NamedTuple):
    """The answer to one report. The device ignores it once it has sent another."""

    boot: int
    tick: int
    action: int
    expiry_ms: int
    """Counted from the tick that it answers, so time spent in the network is not added."""
    at_next_tick: bool = False
    reset: bool = False


class SafeCommand(NamedTuple):
    """Apply the safe action now. It is valid at any time."""
