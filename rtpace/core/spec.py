"""What a run's plants declare."""

from dataclasses import dataclass

from rtpace.core.actions import Box, Choices
from rtpace.core.goal.definition import Goal

MAX_OBSERVATIONS = 64
MAX_REWARD = 1e100
"""Sums of rewards stay finite below this."""
_REWARD_ROUNDING = 1e-6


def accepted_rewards(reward_range: tuple[float, float]) -> tuple[float, float]:
    """The range, with room for a reward that was computed or stored in single precision."""
    lowest, highest = reward_range
    return lowest - _REWARD_ROUNDING * abs(lowest), highest + _REWARD_ROUNDING * abs(highest)


@dataclass(frozen=True)
class PlantSpec:
    """What all the plants of a run have in common."""

    name: str
    observations: tuple[str, ...]
    actions: tuple[str, ...]
    reward_range: tuple[float, float] | None
    """None if the plant declares none."""
    can_terminate: bool
    states: int | None = None
    action_values: tuple[tuple[float, ...], ...] | None = None
    box: Box | None = None
    """Set if the actions are continuous. `actions` then names their dimensions."""
    goal: Goal | None = None
    """With one, `observations` ends with those that it adds."""

    @property
    def own_observations(self) -> tuple[str, ...]:
        """Without a goal's."""
        return self.observations[: self.goal.given] if self.goal else self.observations

    @property
    def choices(self) -> Choices:
        return Choices(self.actions, self.action_values)

    @property
    def choice_count(self) -> int:
        """The columns of Q and the bits of a mask. A box has one: the policy's own action."""
        return 1 if self.box else len(self.actions)

    @property
    def reward_limits(self) -> tuple[float, float]:
        """A reward outside these is refused."""
        return accepted_rewards(self.declared_rewards)

    @property
    def declared_rewards(self) -> tuple[float, float]:
        return self.reward_range or (-MAX_REWARD, MAX_REWARD)


def value_range(reward_range: tuple[float, float], gamma: float, can_terminate: bool) -> tuple[float, float]:
    """Qmin and Qmax. Rewards are not shifted to start at 0, because a terminal value of 0 would then be wrong."""
    lowest, highest = reward_range
    if can_terminate:
        return min(lowest, lowest / (1 - gamma)), max(highest, highest / (1 - gamma))
    return lowest / (1 - gamma), highest / (1 - gamma)
