"""A learned policy that stands alone: no learner, no broker and none of the user's code."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from rtpace.config.derived import Derivation
from rtpace.config.outputs import Outputs
from rtpace.core.actions import Action
from rtpace.core.errors import InputError
from rtpace.core.safety import CONTROLLING, POLICY, Arbiter, Limit, Safety
from rtpace.core.samples import Layout
from rtpace.core.snapshot import HeldPolicy, Snapshot
from rtpace.core.spec import PlantSpec
from rtpace.core.states import checked_bound, checked_vector, packed_mask, shaped_vector
from rtpace.policy.goal_memory import GoalMemory

_GIVEN = ("features", "context", "bound", "when", "outputs")


@dataclass(frozen=True)
class Description:
    """All of a frozen policy but its snapshot."""

    spec: PlantSpec
    layout: Layout
    limits: tuple[Limit, ...]
    nearby: float | None
    """In radii. None if it acts however far it is from its data."""
    has_when: bool
    """The run had a function that says when to hand over."""
    ranges: tuple[tuple[float, float], ...] = ()
    safe_action: Action | None = None
    derivation: Derivation | None = None
    outputs: Outputs | None = None
    """These four are a device's. With outputs, the answer is always their values, even from a policy on a grid."""

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.outputs.box.names if self.outputs else self.spec.actions

    @property
    def has_slew(self) -> bool:
        return self.outputs is not None and self.outputs.has_slew

    @property
    def gives_values(self) -> bool:
        return bool(self.spec.box or self.outputs)

    @property
    def safety(self) -> Safety:
        return Safety(self.limits, self.ranges, self.safe_action, self.nearby is not None, self.has_when)

    @property
    def needs(self) -> tuple[str, ...]:
        """What the run got from the user's code or the device, and the caller must now give with each observation."""
        needs_outputs = self.has_slew and self.spec.goal is None
        sizes = self.layout.features, self.layout.contexts, self.layout.bounds, self.has_when, needs_outputs
        return tuple(name for name, size in zip(_GIVEN, sizes, strict=True) if size)


@dataclass(frozen=True, eq=False)
class FrozenPolicy:
    """Each rig needs one of its own, since it remembers a device's tripped limits, and with a goal the past."""

    description: Description
    snapshot: Snapshot
    """A whole one."""

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.description.action_names

    @cached_property
    def held(self) -> HeldPolicy:
        """Raises ValueError if the parts do not fit together."""
        assert self.snapshot.epoch is not None
        held = HeldPolicy(self.snapshot.epoch)
        held.adopt(self.snapshot)
        return held

    @cached_property
    def arbiter(self) -> Arbiter:
        return Arbiter(self.description.safety)

    @cached_property
    def memory(self) -> GoalMemory | None:
        about = self.description
        return GoalMemory(about.spec.goal, about.safety, self.held.policy.new_recall()) if about.spec.goal else None

    @cached_property
    def _observation_count(self) -> int:
        return len(self.description.spec.own_observations)

    @cached_property
    def _is_guarded(self) -> bool:
        """With no limit, range or fallback, the arbiter can only ever say that the policy acts."""
        return self.description.safety != Safety()

    @cached_property
    def _unneeded(self) -> tuple[bool, ...]:
        return tuple(name not in self.description.needs for name in _GIVEN)

    @cached_property
    def _decide_if_usual(self) -> Callable[[Any], Action | None]:
        """It gives None unless an observation alone gives the action, with nothing to judge or remember."""
        about = self.description
        if self._is_guarded or about.needs or about.spec.goal or about.outputs:
            return lambda observation: None
        return partial(self.held.decider.decide_if_usual, self._observation_count, about.layout.action_values)

    def start(self) -> None:
        """Re-arm the limits that have latched, as `rtpace start` does."""
        self.arbiter.latched.clear()

    def set(self, /, **set_points: float) -> None:
        """Order set points by their readings' names, as `rtpace set` does: all of them, or with an InputError none."""
        if self.memory is None:
            raise InputError("this policy has no goal, and so no set points")
        self.memory.order(set_points)

    def forget(self) -> None:
        """After a pause, or when the plant is reset. Set points and limits stay as they are."""
        if self.memory is not None:
            self.memory.forget()

    def decide(
        self,
        observation: Any,
        *,
        allowed: Any = None,
        features: Any = None,
        context: Any = None,
        bound: float | None = None,
        when: bool | None = None,
        outputs: Any = None,
    ) -> Action | None:
        """An action's index, or its values if it is continuous. None if the fallback should act.

        `allowed` has a flag for each action. `outputs` are the values in force, from which slew limits count.
        With a goal, each call is one period, and `outputs` are needed only if its last answer is not what acted.
        """
        is_alone = allowed is features is context is bound is when is outputs is None
        if is_alone and (usual := self._decide_if_usual(observation)) is not None:
            return usual
        if (memory := self.memory) is None:
            return self._decide(observation, allowed, features, context, bound, when, outputs)
        memory.observe(observation, outputs)
        try:
            action = self._decide(observation, allowed, features, context, bound, when, outputs)
        except InputError:
            memory.answer(self.description.safe_action)
            raise
        memory.answer(action)
        memory.awaits_outputs |= action is None
        return action

    def _decide(
        self,
        observation: Any,
        allowed: Any,
        features: Any,
        context: Any,
        bound: float | None,
        when: bool | None,
        outputs: Any,
    ) -> Action | None:
        about, arbiter, held = self.description, self.arbiter, self.held
        layout, is_guarded = about.layout, self._is_guarded
        read = checked_vector if about.safe_action is None else shaped_vector  # a device's sensor may have failed
        inputs = observation = read(observation, self._observation_count, "the observation")
        if is_guarded:
            judged = arbiter.judge(observation.tolist())
            if (ground := arbiter.rule(judged)) not in CONTROLLING:
                return arbiter.action(judged, ground)
        if memory := self.memory:
            inputs, outputs = memory.inputs(outputs), None
        absent = features is None, context is None, bound is None, when is None, outputs is None
        if absent != self._unneeded:
            name, lacks = next((n, a) for n, a, u in zip(_GIVEN, absent, self._unneeded, strict=True) if a != u)
            raise InputError(f"this policy {'needs' if lacks else 'takes no'} `{name}`")
        if layout.features:
            inputs = checked_vector(features, layout.features, "`features`")
        if layout.contexts:
            inputs = np.concatenate([inputs, checked_vector(context, layout.contexts, "`context`")])
        cap = math.inf if bound is None else float(checked_bound(bound, "`bound`")[0])
        if outputs is not None:
            outputs = tuple(checked_vector(outputs, len(self.action_names), "`outputs`").tolist())
        mask = b""
        if allowed is not None:
            if about.gives_values:
                raise InputError("this policy's action is continuous, so it takes no `allowed`")
            if not any(mask := packed_mask(allowed, len(self.action_names), final=True)):
                return None
        action = held.policy.decide(inputs, mask, cap, 0, 0)
        if not is_guarded:
            return action
        has_data = about.nearby is None or held.has_data(inputs, action, about.nearby)
        if arbiter.rule(judged, when=bool(when), has_data=has_data) is not POLICY:
            return None
        in_force = memory.outputs if memory else outputs or action
        return about.outputs.towards(action, in_force) if about.outputs else action
