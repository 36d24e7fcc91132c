"""Steps a plant that runs in this process, and checks what it returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpace.core.actions import Action
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.goal.set_points import SetPoints
from rtpace.core.plant import Plant
from rtpace.core.spec import PlantSpec
from rtpace.core.states import checked_vector


class Stepper:
    """Observations are left as the plant gave them, for whoever reads them to check."""

    def __init__(self, plant: Plant, spec: PlantSpec, seed: list[int]) -> None:
        self._plant = plant
        self._spec = spec
        self.rng = np.random.default_rng(seed)
        self._reward_limits = spec.reward_limits
        self._takes_vectors = plant.action_range is not None
        self._grid = spec.action_values or ()
        self.plain_step = None if self._takes_vectors or spec.goal else plant.step
        """If it is set, `step` is this and then `checked`."""

    def reset(self) -> Any:
        return self._plant.reset(self.rng)

    def step(self, observation: Floats, action: Action) -> tuple[Any, float, bool, bool]:
        return self.checked(self._plant.step(observation, self._command(action), self.rng))

    def checked(self, outcome: Any) -> tuple[Any, float, bool, bool]:
        """The next observation, the reward, terminated and truncated."""
        outcome = self._with_flags(outcome)
        try:
            reward = float(outcome[1])
        except (TypeError, ValueError):
            raise InputError(f"the reward is not a number: {outcome[1]!r:.80}") from None
        lowest, highest = self._reward_limits
        if not lowest <= reward <= highest:
            if reward != reward:
                raise InputError("the reward is NaN")
            lowest, highest = self._spec.declared_rewards
            raise InputError(f"the reward {reward} is outside the reward_range [{lowest:g}, {highest:g}]")
        return outcome[0], reward, *self._ending(outcome)

    def allowed_actions(self, observation: Floats) -> Any:
        return self._plant.allowed_actions(observation)

    def _command(self, action: Action) -> Any:
        return np.array(action if isinstance(action, tuple) else self._grid[action]) if self._takes_vectors else action

    def _with_flags(self, outcome: Any) -> Any:
        has_flags = isinstance(outcome, tuple | list) and len(outcome) in (3, 4)
        if (goal := self._spec.goal) and not (has_flags and (len(outcome) != goal.given or np.ndim(outcome[0]))):
            return outcome, 0.0, False  # with no reward to give, a plant may return its observation alone
        if not has_flags:
            raise InputError(f"step must return (observation, reward, terminated), not {outcome!r:.200}")
        return outcome

    def _ending(self, outcome: Any) -> tuple[bool, bool]:
        terminated = outcome[2] is not False and _checked_flag(outcome[2], "terminated")
        if terminated and not self._spec.can_terminate:
            raise InputError("step terminated the episode, but the plant declares can_terminate = False")
        return terminated, len(outcome) == 4 and _checked_flag(outcome[3], "truncated")


class GoalStepper(Stepper):
    """Adds the goal's observations, and pays its reward. The plant's time starts at midnight."""

    def __init__(self, plant: Plant, spec: PlantSpec, seed: list[int], set_points: SetPoints) -> None:
        super().__init__(plant, spec, seed)
        assert spec.goal is not None
        self._goal, self._set_points = spec.goal, set_points
        self._steps = 0
        self._reached: Floats | None = None

    def reset(self) -> Floats:
        """A rig whose readings are as they were has not been reset, so its outputs stand too."""
        goal, reached = self._goal, self._reached
        own, readings = checked_vector(super().reset(), goal.given, "the observation"), list(goal.readings)
        stands = reached is not None and (own[readings] == reached[readings]).all()
        return self._observed(
            own, [reached[one.last] if reached is not None and stands else one.rest for one in goal.outputs]
        )

    def step(self, observation: Floats, action: Action) -> tuple[Floats, float, bool, bool]:
        goal = self._goal
        outcome = self._with_flags(self._plant.step(observation[: goal.given].copy(), self._command(action), self.rng))
        self._steps += 1
        own = checked_vector(outcome[0], goal.given, "the observation")
        self._reached = reached = self._observed(own, goal.values_of(action))
        return reached, goal.reward(observation.tolist(), reached.tolist()), *self._ending(outcome)

    def allowed_actions(self, observation: Floats) -> Any:
        return super().allowed_actions(observation[: self._goal.given])

    def _observed(self, own: Floats, outputs: Sequence[float]) -> Floats:
        time_s = self._steps * self._goal.period_s
        return np.array([*own.tolist(), *self._set_points.observe(time_s, time_s), *outputs])


def _checked_flag(value: Any, name: str) -> bool:
    """A reward or an info table in a flag's place would otherwise end every episode at its first step."""
    try:
        return (False, True).index(value) == 1
    except ValueError:
        raise InputError(
            f"{name} must be True or False, not {value!r:.80}: "
            "step returns (observation, reward, terminated), with truncated as an optional fourth"
        ) from None
