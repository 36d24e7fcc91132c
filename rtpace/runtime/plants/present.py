"""How a plant is now, as a controller's status tells it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from rtpace.core.actions import Action
from rtpace.core.safety import Ground, Values
from rtpace.core.spec import PlantSpec

if TYPE_CHECKING:  # an operator's commands control nothing
    from rtpace.core.controller import Controller


class Actor(StrEnum):
    POLICY = "the policy"
    FALLBACK = "the fallback"
    LIMIT = "a limit"
    SAFE = "the safe action"
    DEVICE = "the device itself"
    """It is only shadowed."""
    NOBODY = "nobody"
    """A plant class that is not stepped."""


@dataclass(frozen=True)
class Dated:
    name: str
    value: float | str | None
    """None is not known. Text is the name of an action."""
    age_s: float


@dataclass(frozen=True)
class PlantNow:
    plant: int
    actor: Actor
    why: str
    acting_s: float = 0.0
    """For so long it has been this actor."""
    heard_s: float = 0.0
    """Since the last observation, or since the controller began to wait for one."""
    is_silent: bool = False
    has_bad_reading: bool = False
    """Or the user's code has failed. `why` says which."""
    tripped: list[str] = field(default_factory=list)
    latched: list[str] = field(default_factory=list)
    violated: list[str] = field(default_factory=list)
    """The readings that are past one of `fallback.limits`."""
    readings: list[Dated] = field(default_factory=list)
    outputs: list[Dated] = field(default_factory=list)
    """As the plant last reported them."""
    commands: list[Dated] = field(default_factory=list)
    """The last that a device was sent, which its next report may or may not bear out."""


def dated(names: Iterable[str], values: Iterable[float], ages_s: Iterable[float]) -> list[Dated]:
    return [
        Dated(f"{name:.48}", value if math.isfinite(value) else None, round(age_s, 3))
        for name, value, age_s in zip(names, values, ages_s, strict=False)
    ]


def dated_action(spec: PlantSpec, names: Iterable[str], action: Action, age_s: float) -> list[Dated]:
    """`names` are those of continuous outputs, which a grid of their values does not keep."""
    if isinstance(action, tuple):
        return dated(names, action, [age_s] * len(action))
    if action not in range(len(spec.actions)):  # a device may report anything
        return []
    if goal := spec.goal:
        return dated((one.name for one in goal.outputs), goal.values_of(action), [age_s] * len(goal.outputs))
    return [Dated("action", f"{spec.actions[action]:.48}", round(age_s, 3))]


def actor_of(controller: "Controller") -> tuple[Actor, str]:
    """Of the last tick. The reason is empty where the source of steps knows it better."""
    match controller.ground:
        case Ground.POLICY:
            return Actor.POLICY, "nothing overrides it"
        case Ground.NEAR_LIMIT:
            return Actor.FALLBACK, "the plant is near a limit"
        case Ground.NO_DATA if controller.policy_lacked is Ground.PAUSE:
            return Actor.FALLBACK, "paused by an operator"
        case Ground.NO_DATA if controller.policy_lacked is Ground.NO_DATA:
            return Actor.FALLBACK, "the policy has no data here"
        case Ground.NO_DATA:
            return Actor.FALLBACK, "there is no learned policy yet"
        case Ground.LIMIT:
            return Actor.LIMIT, ""
    return Actor.SAFE, ""


def violated(controller: "Controller", spec: PlantSpec, values: Values) -> list[str]:
    return [spec.observations[one.source] for one in controller.hand_overs if values and one.is_hit(values)]
