"""Random search for a continuous action in each cell of the states, and plants for it."""

import random
from dataclasses import dataclass, replace

import numpy as np

import rtpace
from rtpace.core.learner import Learner, Recipe
from rtpace.core.policy import Policy

CELLS = 4
"""Along each observation, from −1 to 1."""


def cells_of(inputs):
    places = ((inputs + 1) / 2 * CELLS).astype(int).clip(0, CELLS - 1)
    return places @ CELLS ** np.arange(inputs.shape[1])


@dataclass(frozen=True)
class Search(Recipe):
    name, takes_box = "search", True

    cells: int
    low: tuple[float, ...]
    high: tuple[float, ...]
    explores: bool = True

    @classmethod
    def configure(cls, task):
        box = task.spec.box
        return cls(CELLS**task.layout.input_count, *((box.low, box.high) if box else ((), ())))

    def learned(self, task):
        return replace(self, explores=False)

    def policy(self):
        return Best(self)

    def learner(self, task):
        return Keeping(self, self.policy())


class Best(Policy):
    def __init__(self, recipe):
        self.recipe = recipe
        self.actions, self.rewards = np.tile(recipe.low, (recipe.cells, 1)), np.full(recipe.cells, -9.0)

    @property
    def size(self):
        return int((self.rewards > -9).sum())

    def decide(self, inputs, mask, bound, key, sequence):
        if not self.recipe.low:  # on a grid
            return sequence % 3
        if self.recipe.explores and sequence % 4:
            return tuple(map(random.Random(key + sequence).uniform, self.recipe.low, self.recipe.high))
        return tuple(self.actions[cells_of(inputs[None])[0]].tolist())

    def values(self, inputs):
        return self.rewards[cells_of(inputs), None]

    def has_data(self, inputs, actions, radii):
        return self.values(inputs)[np.arange(len(inputs)), actions] > -9

    def apply(self, arrays):
        self.actions, self.rewards = arrays["actions"].reshape(self.actions.shape), arrays["rewards"]

    def arrays(self):
        return {"actions": self.actions, "rewards": self.rewards}


class Keeping(Learner):
    def ingest(self, records):
        best, is_better = self.policy, np.zeros(len(records), bool)
        for row, cell in enumerate(cells_of(records["obs"])):
            if records["reward"][row] > best.rewards[cell]:
                best.actions[cell], best.rewards[cell] = records["action_values"][row], records["reward"][row]
                is_better[row] = True
        return is_better

    def work(self, budget):
        return 0, True


class Follow(rtpace.Plant):
    """The best action is (2x, 15 + 5y). It notes what it was given."""

    observations = ("x", "y")
    actions = ("valve", "heat")
    action_range = ((-2.0, 10.0), (2.0, 20.0))
    reward_range = (-8.0, 0.0)
    episode_steps = 20
    can_terminate = False

    def __init__(self):
        self.given = []

    def reset(self, rng):
        return rng.uniform(-1, 1, len(self.observations))

    def step(self, observation, action, rng):
        self.given.append(action.tolist())
        low, high = np.array(self.action_range)
        return self.reset(rng), -np.square(2 * (action - low) / (high - low) - 1 - observation).sum(), False


class Valve(Follow):
    observations = ("x",)
    actions = ("valve",)
    action_range = ((-2.0,), (2.0,))


def overdo(observation, context):
    """A fallback that asks for more heat than there is."""
    return [observation[0] / 3, 99.0]
