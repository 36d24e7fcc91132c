"""Steps a plant that runs in this process, and checks what it returns."""

from typing import Any

import numpy as np

from rtpace.core.actions import Action
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.plant import Plant
from rtpace.core.spec import PlantSpec


class Stepper:
    """Observations are left as the plant gave them, for whoever reads them to check."""

    def __init__(self, plant: Plant, spec: PlantSpec, seed: list[int]) -> None:
        self._plant = plant
        self._spec = spec
        self._rng = np.random.default_rng(seed)
        self._reward_limits = spec.reward_limits
        self._takes_vectors = plant.action_range is not None
        self._grid = spec.action_values or ()

    def reset(self) -> Any:
        return self._plant.reset(self._rng)

    def step(self, observation: Floats, action: Action) -> tuple[Any, float, bool, bool]:
        """The next observation, the reward, terminated and truncated."""
        command: Any = action
        if self._takes_vectors:
            command = np.array(action if isinstance(action, tuple) else self._grid[action])
        outcome: Any = self._plant.step(observation, command, self._rng)
        if not isinstance(outcome, tuple | list) or len(outcome) not in (3, 4):
            raise InputError(f"step must return (observation, reward, terminated), not {outcome!r:.200}")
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
        terminated = outcome[2] is not False and _checked_flag(outcome[2], "terminated")
        if terminated and not self._spec.can_terminate:
            raise InputError("step terminated the episode, but the plant declares can_terminate = False")
        return outcome[0], reward, terminated, len(outcome) == 4 and _checked_flag(outcome[3], "truncated")


def _checked_flag(value: Any, name: str) -> bool:
    """A reward or an info table in a flag's place would otherwise end every episode at its first step."""
    try:
        return (False, True).index(value) == 1
    except ValueError:
        raise InputError(
            f"{name} must be True or False, not {value!r:.80}: "
            "step returns (observation, reward, terminated), with truncated as an optional fourth"
        ) from None
