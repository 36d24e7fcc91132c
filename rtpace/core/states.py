"""From a plant's observation to all that the controller and the learner need to know about a state."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from rtpace.core.actions import Action, Box, Choices
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.goal.pid import Pid
from rtpace.core.safety import Safety
from rtpace.core.samples import Layout

StateFunction = Callable[[Floats, Floats], Any]
"""The user's function of an observation and the plant's context."""

NO_BOUND = 1e300


class State(NamedTuple):
    observation: Floats
    inputs: Floats
    mask: bytes
    bound: float
    packed: bytes
    """Its part of a sample record."""
    forced: Action | None = None
    """Near a limit, the fallback's action. The mask then allows no other."""
    when: bool = False
    """The answer of `fallback.when`, if it was asked."""


@dataclass
class Fallback:
    """The user's own controller, which takes over from the policy where the arbiter says. One for each plant."""

    controller: Callable[..., Any]
    """A function of the observation and the context, or a class or a PID, which makes one anew at each hand-over."""
    actions: Choices | Box
    when: Callable[[Floats, Floats], Any] | None
    """Says where else to take over, such as where momentum would carry the plant past a limit."""
    nearby: float
    """In radii: how far from its data a frozen policy still acts."""
    awaits_frozen: bool = False
    """Until a frozen policy has come, the fallback takes every step."""
    is_constant: bool = False
    """The controller is ours, a constant or the PID, so it needs no thread."""
    context: Floats = field(default_factory=lambda: np.empty(0))
    _acting: Callable[..., Any] | None = field(default=None, init=False)

    def wants(self, observation: Floats) -> bool:
        if self.when is None:
            return False
        answer = self.when(observation.copy(), self.context.copy())
        if not isinstance(answer, bool | np.bool_):  # a forgotten `return` must not switch the guard off
            raise InputError(f"fallback.when must return True or False, not {answer!r:.80}")
        return bool(answer)

    def action(self, observation: Floats, mask: bytes) -> Action:
        if (acting := self._acting) is None:
            acting = self._acting = self.controller() if isinstance(self.controller, type | Pid) else self.controller
        return self.actions.nearest(acting(observation.copy(), self.context.copy()), mask)

    def release(self) -> None:
        """The hand-over has ended."""
        self._acting = None


def shaped_vector(value: Any, size: int | None, what: str) -> Floats:
    """A copy of `value` as floats. `what` starts the error message."""
    try:
        vector = np.array(value, np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"{what} is not a list of numbers: {value!r:.200}") from None
    if vector.ndim != 1 or (size is not None and len(vector) != size):
        expected = "a flat list" if size is None else f"shape ({size},)"
        raise InputError(f"{what} has shape {vector.shape}, where {expected} is expected")
    return vector


def checked_vector(value: Any, size: int | None, what: str) -> Floats:
    """The same, and all of them finite."""
    vector = shaped_vector(value, size, what)
    if not math.isfinite(sum(vector.tolist())):
        raise InputError(f"{what} holds NaN or infinity: {value!r:.200}")
    return vector


def checked_bound(value: Any, what: str) -> Floats:
    """Infinity says that nothing is known of a state. It is recorded as a finite number, which every format holds."""
    unknown = isinstance(value, float) and value == math.inf
    return checked_vector(NO_BOUND if unknown else value, 1, what)


def packed_mask(allowed: Any, actions: int, final: bool) -> bytes:
    if allowed is None:
        return ((1 << actions) - 1).to_bytes((actions + 7) // 8, "little")
    flags = checked_vector(allowed, actions, "the action mask")
    if not {0.0, 1.0}.issuperset(flags.tolist()):
        raise InputError(f"the action mask needs true or false for each action, not {allowed!r:.200}")
    if not final and not flags.any():
        raise InputError("the action mask allows no action, in a state that is not terminal")
    return np.packbits(flags != 0, bitorder="little").tobytes()


@dataclass(eq=False)
class StateReader:
    """Runs the user's feature and bound functions for one plant, and checks what they return."""

    layout: Layout
    actions: int
    context: Floats
    safety: Safety
    group: int | None
    features: StateFunction | None
    bound: StateFunction | None
    fallback: Fallback | None

    def __post_init__(self) -> None:
        self.fallback = self.fallback and replace(self.fallback, context=self.context)  # a copy, since it has state
        # A group is recorded as one more context value. A run whose plants do not differ records none.
        recorded = self.context if self.group is None else np.append(self.context, self.group)
        self.recorded_context = recorded[len(recorded) - self.layout.contexts :]
        self._padding = bytes(-self.layout.mask_bytes % 8)

    @property
    def code_names(self) -> list[str]:
        """The settings that name the user's code that `read` may run."""
        used = {
            "metric.features": self.features,
            "learner.q_bound": self.bound,
            "fallback.when": self.safety.has_when,
            "fallback.controller": self.safety.is_guarded and self.fallback and not self.fallback.is_constant,
        }
        return [name for name, is_used in used.items() if is_used]

    def read(self, observation: Any, allowed_actions: Callable[[Floats], Any], final: bool) -> State:
        """`final` marks a terminal state, which needs no allowed action."""
        inputs = observation = checked_vector(observation, self.layout.observations, "the observation")
        packed, mask, bound, forced, when = observation.tobytes(), b"", math.inf, None, False
        if self.features is not None:
            features = self.features(observation.copy(), self.context.copy())  # it may work in place
            inputs = checked_vector(features, self.layout.features, "the result of metric.features")
            packed += inputs.tobytes()
        if self.bound is not None:
            bounds = checked_bound(self.bound(observation.copy(), self.context.copy()), "the result of learner.q_bound")
            bound = float(bounds[0])
            packed += bounds.tobytes()
        if self.layout.mask_bytes:
            mask = packed_mask(allowed_actions(observation.copy()), self.actions, final)
            fallback = None if final else self.fallback
            if fallback and (self.safety.is_near(observation.tolist()) or (when := fallback.wants(observation))):
                # With the mask the learner knows it too, and hopes for nothing from actions that it may never try.
                forced = fallback.action(observation, mask)
                mask = (0 if isinstance(forced, tuple) else 1 << forced).to_bytes(len(mask), "little")
            packed += mask + self._padding
        if self.layout.contexts:
            inputs = np.concatenate([inputs, self.recorded_context])
        return State(observation, inputs, mask, bound, packed, forced, when)
