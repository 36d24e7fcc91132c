"""What the configuration says about a device, checked and with names resolved."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

PENDING_ACTION = "pending_action"
ACTION = "action"

RewardFunction = Callable[[dict[str, float], str, dict[str, float]], float]
"""Of the state before, the name of the action that acted, and the state after."""


class Derived(NamedTuple):
    """A number of the state that is computed from recent reports."""

    name: str
    kind: Literal["past", "rate", "mean"]
    signal: int | None
    """None stands for the action."""
    ticks: int
    wrap: float | None


class Limit(NamedTuple):
    name: str
    observation: int
    lowest: float
    highest: float
    action: int
    rearms: bool
    margin: float

    def is_hit(self, values: list[float]) -> bool:
        """False for a value that is not known yet, which is NaN."""
        return values[self.observation] < self.lowest or values[self.observation] > self.highest

    def is_clear(self, values: list[float]) -> bool:
        return self.lowest + self.margin <= values[self.observation] <= self.highest - self.margin


Windows = Mapping[int, tuple[float, float]]
"""The lowest and highest value of some of the observations, by index."""


@dataclass(frozen=True)
class Rig:
    signals: tuple[str, ...]
    actions: tuple[str, ...]
    safe_action: int
    period_s: float
    expiry_s: float
    at_next_tick: bool
    period_tolerance: float
    max_lag: float
    """Like `period_tolerance`, a share of the period."""
    reward: RewardFunction | None
    reward_range: tuple[float, float]
    limit_reward: float
    """The worst return, paid at once by the step that hits a limit."""
    derived: tuple[Derived, ...]
    ranges: Windows
    ready: Windows
    limits: tuple[Limit, ...]
    min_on_s: tuple[float, ...]
    min_off_s: tuple[float, ...]
    resets: bool
    terminates: bool

    @property
    def observations(self) -> tuple[str, ...]:
        return (*self.signals, *(one.name for one in self.derived), *[PENDING_ACTION] * self.at_next_tick)

    @property
    def history_ticks(self) -> int:
        return max((one.ticks for one in self.derived), default=0)

    @property
    def expiry_ms(self) -> int:
        return math.ceil(round(self.expiry_s * 1e3, 6))

    @property
    def masks_actions(self) -> bool:
        return any(self.min_on_s) or any(self.min_off_s)
