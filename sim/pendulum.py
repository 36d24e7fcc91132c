"""A pendulum on a cart, swung up by a noisy force (Wang et al. 1996)."""

from math import pi

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.models import Axis, GridModel, Outcomes
from rtpace.core.plant import Outcome, Plant
from rtpace.cython_ext.dynamics import pendulum_advance, pendulum_step
from rtpace.sim.parameters import check_range

FORCES_N = (-50.0, 0.0, 50.0)
NOISE_N = 10.0
NOISE_POINTS = 9
AXES = (Axis(-pi, pi, 160, periodic=True), Axis(-3 * pi, 3 * pi, 160))


class Pendulum(Plant):
    """The angle is 0 upright. A step earns 1 if it ends within 30° of the goal. `mass` is the pendulum's, in kg."""

    observations = ("angle", "angular_speed")
    actions = ("left", "none", "right")
    action_values = tuple((force,) for force in FORCES_N)
    reward_range = (0.0, 1.0)
    episode_steps = 300
    can_terminate = False

    def __init__(self, *, mass: float = 2.0, goal: str = "up", random_start: bool = False) -> None:
        check_range("mass", mass, 0.1, 20.0)
        if goal not in ("up", "down"):
            raise InputError(f'plant.parameters.goal must be "up" or "down", not {goal!r}')
        if not isinstance(random_start, bool):
            raise InputError(f"plant.parameters.random_start must be true or false, not {random_start!r}")
        self.context = (float(mass),)
        self._mass = float(mass)
        self._goal_angle = 0.0 if goal == "up" else pi
        self._random_start = random_start

    def reset(self, rng: np.random.Generator) -> Floats:
        return np.array([rng.uniform(-pi, pi) if self._random_start else pi, 0.0])

    def step(self, observation: Floats, action: int, rng: np.random.Generator) -> Outcome:
        following = pendulum_step(self._mass, observation, FORCES_N[action] + NOISE_N * (2 * rng.random() - 1))
        return following, 1.0 if abs(abs(following[0]) - self._goal_angle) < pi / 6 else 0.0, False

    def model(self) -> GridModel:
        return GridModel(len(self.actions), AXES, self._outcomes)

    def _outcomes(self, states: Floats, action: int) -> Outcomes:
        """The noise, as the midpoints of equal slices."""
        outcomes = []
        for point in range(NOISE_POINTS):
            following = np.empty(states.shape)
            noise_n = NOISE_N * ((2 * point + 1) / NOISE_POINTS - 1)
            pendulum_advance(self._mass, states, FORCES_N[action] + noise_n, following)
            rewards = (np.abs(np.abs(following[:, 0]) - self._goal_angle) < pi / 6).astype(np.float64)
            outcomes.append((1 / NOISE_POINTS, following, rewards, np.zeros(len(states), dtype=np.bool_)))
        return outcomes
