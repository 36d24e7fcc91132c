"""A pendulum on a cart, swung up by a noisy force (Wang et al. 1996)."""

from math import pi

import numpy as np

from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.models import Axis, GridModel, Outcomes
from rtpace.core.plant import CompiledPlant
from rtpace.cython_ext.dynamics import PendulumDynamics
from rtpace.sim.parameters import check_range

FORCES_N = (-50.0, 0.0, 50.0)
NOISE_N = 10.0
NOISE_POINTS = 9
AXES = (Axis(-pi, pi, 160, periodic=True), Axis(-3 * pi, 3 * pi, 160))


class Pendulum(CompiledPlant):
    """The angle is 0 upright. A step earns 1 if it ends within 30° of the goal. `mass` is the pendulum's, in kg."""

    observations = ("angle", "angular_speed")
    actions = ("left", "none", "right")
    action_values = tuple((force,) for force in FORCES_N)
    reward_range = (0.0, 1.0)
    episode_steps = 300
    dynamics: PendulumDynamics

    def __init__(self, *, mass: float = 2.0, goal: str = "up", random_start: bool = False) -> None:
        check_range("mass", mass, 0.1, 20.0)
        if goal not in ("up", "down"):
            raise InputError(f'plant.parameters.goal must be "up" or "down", not {goal!r}')
        if not isinstance(random_start, bool):
            raise InputError(f"plant.parameters.random_start must be true or false, not {random_start!r}")
        self.context = (float(mass),)
        self.dynamics = PendulumDynamics(mass, FORCES_N, NOISE_N, 0.0 if goal == "up" else pi, random_start)

    def model(self) -> GridModel:
        return GridModel(len(self.actions), AXES, self._outcomes)

    def _outcomes(self, states: Floats, action: int) -> Outcomes:
        """The noise, as the midpoints of equal slices."""
        outcomes = []
        for point in range(NOISE_POINTS):
            following, rewards = np.array(states, order="C"), np.empty(len(states))
            self.dynamics.advance(following, action, (point + 0.5) / NOISE_POINTS, rewards)
            outcomes.append((1 / NOISE_POINTS, following, rewards, np.zeros(len(states), dtype=np.bool_)))
        return outcomes
