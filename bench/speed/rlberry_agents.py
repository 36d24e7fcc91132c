"""Runs in rlberry's own environment: prints the wall time and the return of each pendulum episode, until stopped.

Usage: python rlberry_agents.py AGENT SEED SETTINGS_JSON
"""

import json
import logging
import sys
import time
from typing import Any

import gymnasium
import numpy as np
from rlberry import agents, spaces

from rtpace.sim.pendulum import Pendulum

LIMITS = np.array([np.pi, 3 * np.pi])


class PendulumEnv(gymnasium.Env):
    """An episode is always 300 steps. An agent's horizon may be shorter: its own resets then only look again."""

    name = "pendulum"
    reward_range = (0.0, 1.0)
    observation_space = spaces.Box(-LIMITS, LIMITS, dtype=np.float64)
    action_space = spaces.Discrete(3)

    def __init__(self, seed: int) -> None:
        self.started_s: float | None = None
        self._plant, self._rng = Pendulum(), np.random.default_rng(seed)
        self.begin_episode()

    def begin_episode(self) -> None:
        self._state, self._steps, self._return = self._plant.reset(self._rng), 0, 0.0

    def reset(self, **_: Any) -> tuple[np.ndarray, dict[str, Any]]:
        if self._steps == self._plant.episode_steps:
            if self.started_s is not None:
                print(time.perf_counter() - self.started_s, self._return, flush=True)
            self.begin_episode()
        return np.clip(self._state, -LIMITS, LIMITS), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._state, reward, _ = self._plant.step(np.asarray(self._state), int(action), self._rng)
        self._steps, self._return = self._steps + 1, self._return + reward
        return np.clip(self._state, -LIMITS, LIMITS), reward, False, self._steps == self._plant.episode_steps, {}


def main(name: str, seed: str, settings: str) -> None:
    logging.disable()
    env = PendulumEnv(int(seed))
    agent = getattr(agents, name)(env, copy_env=False, **json.loads(settings))
    agent.fit(1)  # Numba compiles here, off the clock
    agent.reset()
    env.begin_episode()
    env.started_s = time.perf_counter()
    agent.fit(10**9)


if __name__ == "__main__":
    main(*sys.argv[1:])
