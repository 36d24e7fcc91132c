"""A device's continuous outputs: between a learner's actions, and the values that are sent and reported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rtpace.core.actions import DEFAULT_LEVELS, MAX_CONTINUOUS, Action, Box, Choices
from rtpace.learners.registry import recipe_type

if TYPE_CHECKING:  # a frozen policy has outputs, and need not load the schema
    from rtpace.config.schema.whole import Config

ROUNDING = 0.01
"""How far a device may round a value, as a share of its range. It covers 8 bits, and whole per cent."""


class OutputRules(NamedTuple):
    """What a device enforces by itself."""

    low: float
    high: float
    safe: float
    slew_per_s: float = math.inf


@dataclass(frozen=True)
class Outputs:
    box: Box
    slew_per_step: tuple[float, ...]
    """Infinite where there is no limit."""
    grid: tuple[tuple[float, ...], ...] | None = None
    """The values of each action, for a learner that gets choices."""

    @classmethod
    def of(cls, names: Sequence[str], each: Sequence[OutputRules], period_s: float) -> "Outputs":
        low, high, _, slews_per_s = zip(*each, strict=True)
        return cls(Box(tuple(names), low, high), tuple(slew * period_s for slew in slews_per_s))

    @property
    def has_slew(self) -> bool:
        return any(map(math.isfinite, self.slew_per_step))

    def values_of(self, action: Action) -> tuple[float, ...]:
        if isinstance(action, tuple):
            return action
        assert self.grid is not None
        return self.grid[action]

    def towards(self, action: Action, in_force: Action) -> tuple[float, ...]:
        """As far as the slew limits let one step go, and never out of range. policy/policy.c.in has it in C."""
        parts = self.values_of(action), self.values_of(in_force), self.slew_per_step, self.box.low, self.box.high
        return tuple(
            min(max(min(max(wanted, now - step), now + step), low), high)
            for wanted, now, step, low, high in zip(*parts, strict=True)
        )

    def action_of(self, acted: Action, before: Action) -> Action | None:
        """What a learner is told of these values. On a grid, it is the nearest action that would have led to them."""
        box, values = self.box, self.values_of(acted)
        if self.grid is None:
            for value, low, high in zip(values, box.low, box.high, strict=True):
                if not low - ROUNDING * (high - low) <= value <= high + ROUNDING * (high - low):
                    return None
            return tuple(map(float, map(min, box.high, map(max, box.low, values))))
        if values in self.grid:
            return self.grid.index(values)
        grid, spans = np.array(self.grid), np.subtract(box.high, box.low)
        reached = grid.clip(np.subtract(before, self.slew_per_step), np.add(before, self.slew_per_step))
        gaps, misses = (np.abs((points - values) / spans).max(axis=1) for points in (grid, reached))
        gaps[np.minimum(gaps, misses) > ROUNDING] = np.inf
        return int(gaps.argmin()) if gaps.min() < np.inf else None


def agree(box: Box, one: Action, other: Action) -> bool:
    """Whether two sets of values are the same, but for a device's rounding."""
    return bool((np.abs(np.subtract(one, other)) <= ROUNDING * np.subtract(box.high, box.low)).all())


def grid_of(box: Box, config: "Config", is_masked: bool = False) -> Choices | None:
    """None if the learner gets the box itself. A mask has a flag for each action of a grid."""
    levels = config.plant.action_levels
    is_continuous = recipe_type(config.learner.algorithm).takes_box and len(box.names) <= MAX_CONTINUOUS
    switches = [one.is_switch for one in config.device.outputs.values()] if config.device else []
    if levels is None and is_continuous and not (is_masked or any(switches)):
        return None
    levels = DEFAULT_LEVELS if levels is None else levels
    if any(switches):
        counts = [levels] * len(switches) if isinstance(levels, int) else levels
        levels = [2 if at < len(switches) and switches[at] else count for at, count in enumerate(counts)]
    return box.grid(levels)


def stated_outputs(config: "Config") -> dict[str, OutputRules]:
    entries = config.device.outputs if config.device else {}
    return {name: OutputRules(*one.ends, one.safe_value, one.slew_per_s or math.inf) for name, one in entries.items()}


def outputs_of(config: "Config", period_s: float) -> Outputs | None:
    if not (stated := stated_outputs(config)):
        return None
    outputs = Outputs.of(list(stated), list(stated.values()), period_s)
    grid = grid_of(outputs.box, config)
    return Outputs(outputs.box, outputs.slew_per_step, grid.values if grid else None)
