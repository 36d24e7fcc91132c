"""Where a controller process gets its steps: simulated plants on timers, or devices on MQTT."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from rtpace.config.setup import Setup
from rtpace.core.controller import Controller, Station
from rtpace.core.snapshot import HeldPolicy
from rtpace.device.code_thread import CodeThread
from rtpace.measure.memory import Memory
from rtpace.runtime.plants.holds import SharedHolds
from rtpace.runtime.plants.present import PlantNow
from rtpace.runtime.plants.simulation import Scoreboard
from rtpace.transport.address import Endpoint


@dataclass(frozen=True)
class Wiring:
    """What the process gives its source of steps."""

    setup: Setup
    stations: list[Station]
    """The plants that this process controls, with what is left of their budgets."""
    boot: int
    endpoint: Endpoint
    policy: Callable[[int], HeldPolicy]
    """A plant's policy. It is the same object for the life of the process."""
    has_policy: Callable[[], bool]
    """False until it is a learner's, and while it would explore a plant that was exploiting."""
    holds: SharedHolds
    """They can change at any moment."""
    are_holds_current: Callable[[], bool]
    """False after a break, until a hold that another controller made meanwhile would have been heard."""
    code_thread: CodeThread
    record: Callable[[bytes], None]
    """Takes the samples that have just been recorded. It never waits, and never raises."""
    elapsed_ns: Callable[[], int]
    """The clock of a sample's `time_ns`."""
    scoreboard: Scoreboard
    memory: Memory
    """Changes are journalled in 0.2 s."""


class StepSource(Protocol):
    """Acts only between `start` and `close`. All calls come from the process's event loop."""

    @property
    def missed_ticks(self) -> int: ...

    @property
    def controllers(self) -> list[Controller]: ...

    @property
    def due_ns(self) -> float:
        """The next `poll` must come no later."""

    async def start(self) -> None: ...

    async def close(self) -> None:
        """Leave every plant safe. Called at the end of the budget, at a signal and after any failure."""

    def poll(self, now_ns: int) -> bool:
        """Called 4 to 50 times a second. True once every budget is spent. Raises whatever a plant failed with."""

    def status(self) -> dict[int, dict[str, str | float]]:
        """For each plant, a `state` in a few words, and any figures worth showing."""

    def now(self, controller: Controller) -> PlantNow: ...
