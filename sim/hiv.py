"""HIV infection under two drugs (Adams et al. 2004; Ernst et al. 2006). A benchmark, not medical advice."""

import numpy as np

from rtpace.core.arrays import Floats, Ints
from rtpace.core.models import Axis, PlannerModel, thread_safe
from rtpace.core.plant import CompiledPlant
from rtpace.cython_ext.dynamics import HivDynamics
from rtpace.sim.parameters import check_range

START = (163573.0, 5.0, 11945.0, 46.0, 63919.0, 24.0)
DOSES = ((0.0, 0.0), (0.7, 0.0), (0.0, 0.3), (0.7, 0.3))
SUMMARY_AXES = (Axis(2e4, 1e6, 32), Axis(0.6, 12.6, 3), Axis(-2.6, 1.85, 16), Axis(2.0, 47.0, 36))
BEST_INFECTED = 350.0
"""About the number of infected cells at which E grows fastest."""


class Hiv(CompiledPlant):
    """A patient, treated in steps of five days. `k1` and `k2` are infection rates; `f` weakens the RTI on T2."""

    observations = ("T1", "T2", "T1_infected", "T2_infected", "V", "E")
    actions = ("none", "RTI", "PI", "both")
    action_values = DOSES
    reward_range = (-1e6, 4e8)
    episode_steps = 200
    dynamics: HivDynamics

    def __init__(self, *, k1: float = 8e-7, k2: float = 1e-4, f: float = 0.34) -> None:
        check_range("k1", k1, 5e-7, 8e-7)
        check_range("k2", k2, 1e-5, 1e-4)
        check_range("f", f, 0.29, 0.34)
        self.context = ((k1 - 5e-7) / 3e-7, (k2 - 1e-5) / 9e-5, (f - 0.29) / 0.05)
        self.dynamics = HivDynamics(k1, k2, f, DOSES, START)

    def model(self) -> PlannerModel:
        dynamics = self.dynamics

        def advance(states: Floats, actions: Ints) -> tuple[Floats, Floats]:
            following, rewards = np.empty(states.shape), np.empty(len(states))
            dynamics.advance(np.ascontiguousarray(states), np.ascontiguousarray(actions), following, rewards)
            return following, rewards

        if type(dynamics) is HivDynamics:
            thread_safe(advance)
        return PlannerModel(len(self.actions), advance, self.reward_range[0], SUMMARY_AXES, _summarise, _expand)


@thread_safe
def _summarise(states: Floats) -> Floats:
    """T1, T2, all infected cells and E, each on a scale that puts grid points where the value bends.

    Little is lost: both kinds of infected cell act alike, and V follows their number within hours.
    """
    t1, t2, infected_1, infected_2, _, immune = states.T
    decades = np.log10(np.maximum(infected_1 + infected_2, 1e-300) / BEST_INFECTED)
    return np.stack([t1, np.cbrt(t2), np.arcsinh(decades), immune**0.3], axis=1)


@thread_safe
def _expand(summaries: Floats) -> Floats:
    t1, t2_root, bent_decades, immune_root = summaries.T
    infected = BEST_INFECTED * 10 ** np.sinh(bent_decades)
    return np.stack([t1, t2_root**3, infected / 2, infected / 2, 4.5 * infected, immune_root ** (1 / 0.3)], axis=1)
