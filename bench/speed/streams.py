"""Sample streams for the benchmarks, in the order that a controller would produce them."""

from dataclasses import dataclass, replace

import numpy as np

from rtpace.config.setup import Setup, prepare
from rtpace.core.arrays import Records
from rtpace.core.learner import Task
from rtpace.core.metric import Coordinate, Metric
from rtpace.core.samples import Layout
from rtpace.core.snapshot import Epoch
from rtpace.learners.pac.units import UnitRecipe
from rtpace.learners.publisher import Publisher

ACTIONS = 4
VISITED = ("hiv", "pendulum")
UNIFORM = ("uniform-6", "uniform-12")
SIZES = (10_000, 100_000, 1_000_000)
PEER_HIV = {
    "learner.samples_per_unit": 1,
    "learner.tolerance": 0.01,
    "metric.weights": {"T1": 10, "E": 10},
    "metric.radius": 0.2,
    "metric.lipschitz": 1.0,
}
"""Settings for `hiv` that suit k = 1, which is all that the SciPy learner does."""


@dataclass(frozen=True)
class Stream:
    recipe: UnitRecipe
    task: Task
    records: Records

    def publisher(self) -> Publisher:
        return Publisher(self.task, Epoch(self.recipe))


def stream(name: str, length: int, seed: int) -> Stream:
    """The preset's recipe in the max-norm, with k = 1 and radius 0, so that every new state-action makes a unit."""
    rng = np.random.default_rng(seed)
    setup = prepare(name if name in VISITED else "pendulum", PEER_HIV if name == "hiv" else {})
    recipe = setup.header.epoch.recipe
    if name in VISITED:
        layout, records = setup.header.layout, _visit(setup, length, rng)
        axes = tuple(replace(axis, period=0.0) for axis in recipe.metric.axes)  # not every peer can wrap an angle
    else:
        layout = Layout(int(name.removeprefix("uniform-")))
        records = np.zeros(length, layout.dtype)
        records["obs"], records["next_obs"] = rng.random((2, length, layout.observations))
        records["reward"], records["action"] = rng.random(length), rng.integers(ACTIONS, size=length)
        axes = tuple(Coordinate(source, 1.0) for source in range(layout.observations))
    records["sequence"] = np.arange(length)
    metric = Metric(layout.observations, axes, False, ACTIONS)
    reading = replace(recipe.reading, metric=metric, samples_per_unit=1, bonus=0.0)
    recipe = replace(recipe, reading=reading, radius=0.0, max_units=10**7)
    return Stream(recipe, replace(setup.header.task, layout=layout), records)


def _visit(setup: Setup, length: int, rng: np.random.Generator) -> Records:
    """Episodes from the start state, each with its own random mix of actions, which spreads them out.

    A plant with fewer than four actions has one of them under two names.
    """
    plant, steps = setup.stations[0].plant, setup.stations[0].episode_steps
    states, reached, rewards, actions = [], [], [], []
    while len(states) < length:
        state = plant.reset(rng)
        for action in rng.choice(ACTIONS, steps, p=rng.dirichlet(np.ones(ACTIONS))).tolist():
            states.append(state)
            state, reward, *_ = plant.step(np.asarray(state), action % len(plant.actions), rng)
            reached.append(state)
            rewards.append(reward)
            actions.append(action)
    records = np.zeros(length, setup.header.layout.dtype)
    for field, values in (("obs", states), ("next_obs", reached), ("reward", rewards), ("action", actions)):
        records[field] = values[:length]
    return records
