"""The `phases` and `fallback` sections. docs/policies.md and docs/safety.md describe them."""

import math
from collections.abc import Sequence
from typing import Self

from pydantic import Field, NonNegativeFloat, model_validator

from rtpace.config.schema.goal import Amount
from rtpace.core.errors import InputError
from rtpace.core.safety import Limit
from rtpace.core.settings import Code, Section, index_of

MAX_NEARBY = 1e9
FALLBACKS = "fallback.controller, fallback.action or fallback.pid"


class PhasesSection(Section):
    explore_steps: int | None = Field(default=None, ge=0, le=10**15)
    """Of all of a learner's plants together. After them it exploits."""


class HandOverEntry(Section):
    low: float | None = None
    high: float | None = None
    margin: NonNegativeFloat


class PidEntry(Section):
    of: str
    gain: Amount
    integral_s: float = Field(ge=1e-9, le=1e30)
    derivative_s: float = Field(default=0.0, ge=0, le=1e30)


class FallbackSection(Section):
    controller: Code | None = None
    action: str | float | list[float] | None = None
    pid: dict[str, PidEntry] = {}
    """By the output that it drives."""
    limits: dict[str, HandOverEntry] = {}
    when: Code | None = None
    nearby: float = Field(default=3.0, ge=1, le=MAX_NEARBY)
    """In units of metric.radius."""

    @property
    def given(self) -> bool:
        return self.controller is not None or self.action is not None or bool(self.pid)

    def limits_on(self, observations: Sequence[str]) -> tuple[Limit, ...]:
        limits = []
        for name, entry in self.limits.items():
            source = index_of(observations, name, "fallback.limits")
            if entry.low is None and entry.high is None:
                raise InputError(f"fallback.limits.{name} needs low, high or both")
            low, high = -math.inf if entry.low is None else entry.low, math.inf if entry.high is None else entry.high
            if low + entry.margin > high - entry.margin:
                raise InputError(f"fallback.limits.{name} leaves no room between low + margin and high − margin")
            limits.append(Limit(source, low, high, entry.margin, name))
        return tuple(limits)

    @model_validator(mode="after")
    def _one_fallback(self) -> Self:
        given = [
            f"fallback.{name}" for name in ("controller", "action", "pid") if getattr(self, name) not in (None, {})
        ]
        if len(given) > 1:
            raise ValueError(f"{given[0]} and {given[1]} are two different fallbacks: give one")
        if (self.limits or self.when) and not self.given:
            setting = "fallback.limits" if self.limits else "fallback.when"
            raise ValueError(f"{setting} needs something to hand over to: {FALLBACKS}")
        return self
