"""The interface that a plant implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtpace.core.arrays import Floats
from rtpace.core.models import Model
from rtpace.cython_ext.dynamics import Dynamics

Outcome = tuple[ArrayLike, float, bool] | tuple[ArrayLike, float, bool, bool]
"""Next observation, reward, terminated and, optionally, truncated."""


class Plant(ABC):
    """A system to control. Subclass it, set the first two attributes, and write `reset` and `step`.

    Keyword arguments of `__init__` come from the configuration's `plant.parameters`.
    """

    observations: Sequence[str]
    """One name for each number in an observation."""
    actions: Sequence[str]
    """One name for each action. With `action_range`, one name for each dimension of the action."""

    reward_range: tuple[float, float] | None = None
    """The lowest and highest reward of one step, if known. A reward outside it stops the run."""
    episode_steps: int | None = None
    """The time limit of an episode. None lets it run until `step` ends it."""
    period_s: float | None = None
    """The plant's own time in one step, for a goal's schedule and figures. None is 1 / run.rate_hz."""
    can_terminate: bool = True
    """False promises that `step` never terminates, which can tighten the bounds on Q."""
    states: int | None = None
    """For a finite MDP, the number of states. The observation is then the state's index."""
    action_values: Sequence[Sequence[float]] | None = None
    """The physical value of each action, for a distance between actions."""
    action_range: tuple[Sequence[float], Sequence[float]] | None = None
    """Lowest and highest values of a continuous action. `step` then receives a vector, not an index."""
    context: Sequence[float] = ()
    """Fixed numbers that say how this plant differs from the others in a run."""
    masks_any_observation: bool = True
    """False if `allowed_actions` only knows the state just reached, so that a log must bring its own masks."""

    @abstractmethod
    def reset(self, rng: np.random.Generator) -> ArrayLike:
        """Start an episode and return its first observation."""

    @abstractmethod
    def step(self, observation: Floats, action: Any, rng: np.random.Generator) -> Outcome | ArrayLike:
        """Apply an action for one period. Take all randomness from `rng`, so that a seed repeats the run.

        With a goal, it may return the next observation alone.
        """

    def allowed_actions(self, observation: Floats) -> ArrayLike | None:
        """One flag for each action in the state just reached. Override it if some actions are not always allowed."""
        return None

    @property
    def masks_actions(self) -> bool:
        return type(self).allowed_actions is not Plant.allowed_actions

    def model(self) -> Model | None:
        """The model that TCE is measured against. The learner never sees it."""
        return None


class CompiledPlant(Plant):
    """Its steps need no Python, unless a subclass has changed them."""

    can_terminate = False
    dynamics: Dynamics

    def reset(self, rng: np.random.Generator) -> Floats:
        return self.dynamics.reset(rng)

    def step(self, observation: Floats, action: int, rng: np.random.Generator) -> Outcome:
        following, reward = self.dynamics.step(observation, action, rng)
        return following, reward, False


def dynamics_of(plant: Plant) -> Dynamics | None:
    """What may be called in place of its `reset` and `step`."""
    own = [getattr(method, "__func__", None) for method in (plant.reset, plant.step)]
    if not isinstance(plant, CompiledPlant) or own != [CompiledPlant.reset, CompiledPlant.step]:
        return None
    fits = (len(plant.observations), len(plant.actions)) == (plant.dynamics.observations, plant.dynamics.actions)
    return plant.dynamics if fits and plant.action_range is None else None
