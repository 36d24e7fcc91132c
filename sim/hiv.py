"""HIV infection under two drugs (Adams et al. 2004; Ernst et al. 2006). A benchmark, not medical advice."""

import numpy as np

from rtpace.core.arrays import Floats, Ints
from rtpace.core.models import PlannerModel
from rtpace.core.plant import Outcome, Plant
from rtpace.cython_ext.dynamics import HivDynamics
from rtpace.sim.parameters import check_range

START = (163573.0, 5.0, 11945.0, 46.0, 63919.0, 24.0)
DOSES = ((0.0, 0.0), (0.7, 0.0), (0.0, 0.3), (0.7, 0.3))


class Hiv(Plant):
    """A patient, treated in steps of five days. `k1` and `k2` are infection rates; `f` weakens the RTI on T2."""

    observations = ("T1", "T2", "T1_infected", "T2_infected", "V", "E")
    actions = ("none", "RTI", "PI", "both")
    action_values = DOSES
    reward_range = (-1e6, 4e8)
    episode_steps = 200
    can_terminate = False

    def __init__(self, *, k1: float = 8e-7, k2: float = 1e-4, f: float = 0.34) -> None:
        check_range("k1", k1, 5e-7, 8e-7)
        check_range("k2", k2, 1e-5, 1e-4)
        check_range("f", f, 0.29, 0.34)
        self.context = ((k1 - 5e-7) / 3e-7, (k2 - 1e-5) / 9e-5, (f - 0.29) / 0.05)
        self._dynamics = HivDynamics(k1, k2, f, DOSES)

    def reset(self, rng: np.random.Generator) -> Floats:
        return np.array(START)

    def step(self, observation: Floats, action: int, rng: np.random.Generator) -> Outcome:
        following, reward = self._dynamics.step(observation, action)
        return following, reward, False

    def model(self) -> PlannerModel:
        return PlannerModel(len(self.actions), np.array(START), self._advance)

    def _advance(self, states: Floats, actions: Ints) -> tuple[Floats, Floats]:
        following, rewards = np.empty(states.shape), np.empty(len(states))
        self._dynamics.advance(np.ascontiguousarray(states), np.ascontiguousarray(actions), following, rewards)
        return following, rewards
