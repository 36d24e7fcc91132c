"""The `device` section. docs/hardware.md describes it."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from rtpace.core.actions import MAX_CONTINUOUS
from rtpace.core.settings import Code, Section

MAX_HISTORY_TICKS = 1000
MAX_LIMITS = 64
MAX_MAGNITUDE = 1e30
"""Far from overflow in any distance or derived rate, and below the largest float that sensors use for "no reading"."""
MAX_SECONDS = 7 * 86_400

Seconds = Annotated[float, Field(ge=0, le=MAX_SECONDS)]
Window = tuple[float, float]
Value = Annotated[float, Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]


class OutputEntry(Section):
    range: tuple[Value, Value]
    safe: float
    slew_per_s: float | None = Field(default=None, gt=0)


class DerivedEntry(Section):
    kind: Literal["past", "rate", "mean"]
    of: str
    ticks: int = Field(default=1, ge=1, le=MAX_HISTORY_TICKS)
    wrap: float | None = Field(default=None, gt=0)


class LimitEntry(Section):
    of: str
    below: float | None = None
    above: float | None = None
    action: str | dict[str, float] | None = None
    rearm: bool
    margin: NonNegativeFloat = 0.0

    @property
    def inside(self) -> Window:
        return -math.inf if self.below is None else self.below, math.inf if self.above is None else self.above

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.below is None and self.above is None:
            raise ValueError(f"the limit on {self.of} needs `below` or `above`")
        if self.inside[0] + self.margin >= self.inside[1] - self.margin:
            raise ValueError(f"the limit on {self.of} leaves no room between `below` and `above`, with its margin")
        return self


class DeviceSection(Section):
    observations: list[str]
    actions: list[str] = []
    safe_action: str | None = None
    action_values: dict[str, Value | list[Value]] = {}
    outputs: dict[str, OutputEntry] = Field(default={}, max_length=MAX_CONTINUOUS)
    reward: Code | None = None
    apply: Literal["now", "next"] = "now"
    expiry_s: Seconds | None = None
    period_tolerance: float = Field(default=0.1, gt=0, le=0.5)
    max_lag: float = Field(default=0.25, gt=0, le=0.5)
    resets: bool = False
    terminates: bool = False
    shadow: bool = False
    no_limits: bool = False
    ranges: dict[str, Window] = {}
    ready: dict[str, Window] = {}
    derived: dict[str, DerivedEntry] = {}
    limits: dict[str, LimitEntry] = Field(default={}, max_length=MAX_LIMITS)
    min_on_s: dict[str, Seconds] = {}
    min_off_s: dict[str, Seconds] = {}

    @model_validator(mode="after")
    def _named_actions_or_outputs(self) -> Self:
        if not (self.outputs or self.actions):
            raise ValueError("device.actions is missing (for continuous values, give device.outputs instead)")
        if not self.outputs and self.safe_action is None:
            raise ValueError("device.safe_action is missing")
        for setting in ("actions", "safe_action", "action_values", "min_on_s", "min_off_s"):
            if self.outputs and getattr(self, setting):
                raise ValueError(f"device.{setting} is for named actions, and this device has device.outputs")
        for name, output in self.outputs.items():
            lowest, highest = output.range
            if not lowest < highest:
                raise ValueError(
                    f"device.outputs.{name}.range must be [lowest, highest], not [{lowest:g}, {highest:g}]"
                )
            if not lowest <= output.safe <= highest:
                raise ValueError(f"device.outputs.{name}.safe is {output.safe:g}, outside [{lowest:g}, {highest:g}]")
            if name in (*self.observations, *self.derived):
                raise ValueError(f"device.outputs.{name} has the name of an observation")
        return self
