"""A plant as a Gymnasium environment. Importing this module registers the built-in plants."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rtpace.core.models import GridModel
from rtpace.core.plant import Plant
from rtpace.sim.chain import Chain
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum

BUILT_IN: dict[str, type[Plant]] = {"Chain": Chain, "Hiv": Hiv, "Pendulum": Pendulum}

_ANY_FINITE = float(np.finfo(np.float32).max)


class PlantEnv(gymnasium.Env[Any, Any]):
    """Has no time limit of its own: `gymnasium.make` adds one, or wrap it in `TimeLimit`."""

    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        self.observation_space = _observation_space(plant)
        if plant.action_range is None:
            self.action_space = spaces.Discrete(len(plant.actions))
        else:
            low, high = np.array(plant.action_range, np.float64)
            self.action_space = spaces.Box(low, high, dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._reach(self.plant.reset(self.np_random))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        command = int(action) if self.plant.action_range is None else np.array(action, np.float64)
        if not self.action_space.contains(command):
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}")
        outcome: Any = self.plant.step(self._observation, command, self.np_random)
        reached, reward, terminated, *truncated = outcome
        observation, info = self._reach(reached)
        return observation, float(reward), bool(terminated), any(truncated), info

    def _reach(self, observation: Any) -> tuple[Any, dict[str, Any]]:
        self._observation = np.array(observation, np.float64, ndmin=1)
        info = {}
        if self.plant.masks_actions:
            allowed = self.plant.allowed_actions(self._observation)
            info["action_mask"] = np.array([1] * len(self.plant.actions) if allowed is None else allowed, np.int8)
        return self._observation.copy() if self.plant.states is None else int(self._observation[0]), info


def _observation_space(plant: Plant) -> spaces.Space[Any]:
    if plant.states is not None:
        return spaces.Discrete(plant.states)
    if isinstance(model := plant.model(), GridModel):
        low, high = np.array([(axis.low, axis.high) for axis in model.axes]).T
        return spaces.Box(low, high, dtype=np.float64)
    return spaces.Box(-_ANY_FINITE, _ANY_FINITE, (len(plant.observations),), np.float64)


def built_in_env(name: str, render_mode: None = None, **parameters: Any) -> PlantEnv:
    """Training libraries pass `render_mode` to every environment. These draw nothing."""
    return PlantEnv(BUILT_IN[name](**parameters))


for _name, _kind in BUILT_IN.items():
    gymnasium.register(
        f"rtpace/{_name}-v0", f"{__name__}:built_in_env", max_episode_steps=_kind.episode_steps, kwargs={"name": _name}
    )
