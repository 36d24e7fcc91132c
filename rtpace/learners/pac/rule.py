"""Everything that makes a learner and its policy a function of the samples."""

from dataclasses import dataclass, field, replace

from rtpace.learners.nearby.metric import HORIZON, Metric

ARITHMETIC = 2
"""Counts up whenever the same samples may give other snapshots. Version 1 learned from suspect samples too."""
FINITE_BONUS_SHARE = 0.3
"""Of the reward range. With much less, a few unlucky samples can hide the best action of a noisy MDP for ever."""


def reach_of(radius: float, lipschitz: float, width: float) -> float:
    """The distance from which on Q is Qmax anyway, if values and bonus span `width`."""
    return min(HORIZON, radius + width / lipschitz)


@dataclass(frozen=True)
class Rule:
    """Q(s, a) is the mean, over the `neighbours` best units within `reach`, of

        value + slope × max(0, distance − free_radius)

    clipped to [lowest, highest]. Distances are in the metric's units, before the Lipschitz constant.
    """

    metric: Metric
    gamma: float
    tolerance: float
    radius: float
    """A state-action is known within this distance."""
    lipschitz: float
    slope: float
    free_radius: float
    reach: float
    lowest: float
    highest: float
    max_units: int
    samples_per_unit: int = 1
    bonus: float = 0.0
    cpace: bool = False
    neighbours: int = 1
    approximation: float = 0.0
    optimistic: bool = True
    """A missing neighbour counts as `highest`. Otherwise it is left out, and an action with none is worth `lowest`."""
    random_share: float = 0.0
    """The share of actions picked at random, for baselines."""
    reward_log_floor: float = 0.0
    """Above 0, the learner sees log10 of the reward, which is first raised to this floor."""
    automatic: tuple[str, ...] = ()
    """The settings that are chosen from the samples."""
    tuned_on: int = 0
    """How many samples they were chosen from. A learner screens those, and converges on them before it takes more."""
    frozen: bool = False
    """The learner takes no sample after the first `tuned_on`, so its policy stays as it is."""
    local_model: bool = False
    """Once frozen, the units and their values come from planning on a local model of the samples."""
    echoes: tuple[int, ...] = field(default=(), compare=False)
    """For each input, how many later states hold a value derived from its reading. Version 1 did not write it."""
    arithmetic: int = field(default=1, compare=False)
    """Which `ARITHMETIC` learned under this rule. It is a record and no setting, and version 1 did not write it."""

    @property
    def planned(self) -> bool:
        return self.frozen and self.local_model

    def without_optimism(self, pessimism: float = 0.0) -> "Rule":
        """The rule of the learned policy: the same units, no bonus, and distance ignored or held against a unit."""
        return replace(
            self,
            optimistic=False,
            bonus=0.0,
            slope=-pessimism * self.lipschitz,
            reach=HORIZON,
            approximation=0.0,
            random_share=0.0,
            tuned_on=0,
        )
