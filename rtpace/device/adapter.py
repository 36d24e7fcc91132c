"""The seam to hardware: an adapter turns messages into reports, and commands into messages.

Limits, pairing and the safe action sit above it, in `supervision`, and are the same for every kind of device.
"""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal, NamedTuple, Protocol

from rtpace.config.outputs import OutputRules
from rtpace.config.rig import Rig
from rtpace.core.actions import Action

End = Literal["terminated", "truncated"]


class Report(NamedTuple):
    """One observation, and what the device did since the one before."""

    power_up: int
    """Differs at each start of the device. Our protocol calls it "boot"."""
    tick: int
    interval_us: float
    signals: tuple[float, ...]
    """NaN where a sensor has failed."""
    action: Action
    """The action in force as the report is sent. With continuous outputs it is their values, even on a grid."""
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
    outputs: tuple[OutputRules, ...] = ()
    """What the device says of its continuous outputs, if anything."""
    ages_s: tuple[float, ...] = ()
    """Of the signals, if they were measured before the tick. It is only shown."""


class Command(NamedTuple):
    """The answer to one report. The device ignores it once it has sent another."""

    power_up: int
    tick: int
    action: Action
    expiry_ms: int
    """Counted from the tick that it answers, so time spent in the network is not added."""
    at_next_tick: bool = False
    reset: bool = False
    jump: bool = False
    """The values are safe ones or a limit's, so no slew limit holds them back."""


class SafeCommand(NamedTuple):
    """Apply the safe action now. It is valid at any time."""


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool = False


class Adapter(Protocol):
    """One for each device. It has no clock or socket."""

    TOPIC_PATTERN: ClassVar[str]
    """Finds its messages in a capture: what follows the prefix in a topic, with the plant's index as the one group."""
    topics: Sequence[str]
    """What it listens to. Two devices may share a topic."""

    def __init__(self, rig: Rig, prefix: str, plant: int) -> None: ...

    def read(self, message: Message | None, now_ns: int) -> Report | None:
        """The report that is complete now, if any. It raises a BadReportError for what must make the rig safe.

        It is also asked with no message, 4 to 50 times a second, so it can keep time for a device that does not.
        """

    def write(self, command: Command | SafeCommand) -> Iterable[tuple[str, bytes]]:
        """Topics and payloads, which are never retained. The device must turn safe by itself at a command's expiry."""


def plants_by_topic(adapters: dict[int, Adapter]) -> dict[str, list[int]]:
    plants: dict[str, list[int]] = {}
    for plant, adapter in adapters.items():
        for topic in adapter.topics:
            plants.setdefault(topic, []).append(plant)
    return plants


class Glimpse(NamedTuple):
    """What can still be read of a bad message, so that limits are judged on it too."""

    signals: tuple[float, ...]
    power_up_and_tick: tuple[int, int] | None
    """Without these it cannot be answered."""


class BadReportError(Exception):
    """A message that nothing can be learned from. `kind` is one of a fixed set of names."""

    def __init__(self, kind: str, detail: str, glimpse: Glimpse | None = None) -> None:
        super().__init__(detail)
        self.kind = kind
        self.glimpse = glimpse
