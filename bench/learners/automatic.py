"""The learned policy's return on plants that were given no metric, all under the same defaults."""

import math
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
import gymnasium
import numpy as np

import rtpace
from rtpace.config.plant_kinds import as_plant
from rtpace.core.arrays import Floats
from rtpace.core.plant import Outcome
from rtpace.sim.hiv import Hiv
from rtpace.sim.pendulum import Pendulum

EPISODES = 100
UPDATE_EVERY = 100
OPTIMAL_PENDULUM_RETURN = 279
"""What the policy of value iteration on the pendulum's own model returns."""


class Task(NamedTuple):
    steps: int
    gamma: float
    target: float


TASKS = {
    "Pendulum-v1": Task(20_000, 0.99, -170),
    "MountainCar-v0": Task(40_000, 0.99, -110),
    "CartPole-v1": Task(25_000, 0.99, 475),
    "Acrobot-v1": Task(100_000, 0.99, -100),
    "MountainCarContinuous-v0": Task(30_000, 0.99, 90),
    "hiv": Task(80_000, 0.98, 4.0e10),
    "pendulum": Task(30_000, 0.95, 0.9 * OPTIMAL_PENDULUM_RETURN),
}
"""The discounts are those of `gym:ID` and of the two presets."""


class Disguise(NamedTuple):
    rescale: bool
    noise_columns: int
    noise_memory: float
    """The correlation of each noise column with its last value."""


class Disguised(rtpace.Plant):
    """A plant in other units, with columns of Gaussian noise after its observations, and no declared reward range."""

    def __init__(self, plant: rtpace.Plant, disguise: Disguise, seed: int) -> None:
        # Seeds take the reward and each observation through the same factors, and neighbours get different ones.
        factors = 10.0 ** (np.array([-3, 3, -1.5, 1.5, 0.5]) * disguise.rescale)
        self.reward_scale = float(factors[seed % len(factors)])
        self._scales = np.resize(np.roll(factors, seed), len(plant.observations))
        self._plant, self._memory, self._noise = plant, disguise.noise_memory, np.zeros(disguise.noise_columns)
        self.observations = (*plant.observations, *(f"noise_{index}" for index in range(disguise.noise_columns)))
        self.actions, self.action_range, self.episode_steps = plant.actions, plant.action_range, plant.episode_steps

    def reset(self, rng: np.random.Generator) -> Floats:
        return self._show(self._plant.reset(rng), rng)

    def step(self, observation: Floats, action: Any, rng: np.random.Generator) -> Outcome:
        reached, reward, terminated, *_ = self._plant.step(self._state, action, rng)
        return self._show(reached, rng), reward * self.reward_scale, terminated

    def _show(self, state: Any, rng: np.random.Generator) -> Floats:
        self._state = np.array(state, float)
        self._noise = self._memory * self._noise + rng.normal(size=len(self._noise))
        return np.concatenate([self._state * self._scales, self._noise])


def trial(name: str, seed: int, disguise: Disguise, algorithm: str) -> tuple[float, float]:
    """The learned policy's mean return, and that of the last fifth of the exploring episodes, in original units."""
    built_in = {"hiv": Hiv, "pendulum": Pendulum}
    plant = built_in[name]() if name in built_in else as_plant(gymnasium.make(name))
    plant = Disguised(plant, disguise, seed)
    settings = {
        "run": {"virtual": True, "update_every": UPDATE_EVERY, "steps": TASKS[name].steps, "seed": seed},
        "learner": {"algorithm": algorithm, "gamma": TASKS[name].gamma},
        "tce.enabled": False,
    }
    with tempfile.TemporaryDirectory() as folder:
        returns = rtpace.run_plant(plant, out=Path(folder), settings=settings).summary["episode_returns"]
        learned = rtpace.evaluate(folder, episodes=EPISODES, seed=seed, plant=plant)["mean_return"]
    return learned / plant.reward_scale, float(np.mean(returns[-math.ceil(len(returns) / 5) :])) / plant.reward_scale


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TASKS)))
@click.option("--seeds", default=5)
@click.option("--first-seed", default=0)
@click.option("--rescale", is_flag=True, help="Multiply each observation and the reward by a factor from 1e-3 to 1e3.")
@click.option("--noise-columns", default=0)
@click.option("--noise-memory", default=0.0, help="From 0 for white noise to 1 for a random walk.")
@click.option("--algorithm", default="model")
def main(names: tuple[str, ...], seeds: int, first_seed: int, algorithm: str, **disguise: Any) -> None:
    print("| Plant | Steps | Target | Median | Each seed | While exploring | CPU seconds a seed |\n" + "|---" * 7 + "|")
    for name in names or TASKS:
        started_s = time.process_time()
        results = [trial(name, first_seed + seed, Disguise(**disguise), algorithm) for seed in range(seeds)]
        learned, exploring = np.array(results).T
        each = ", ".join(f"{value:.3g}" for value in learned)
        print(
            f"| `{name}` | {TASKS[name].steps:,} | {TASKS[name].target:.3g} | {np.median(learned):.3g} | {each} "
            f"| {np.median(exploring):.3g} | {(time.process_time() - started_s) / seeds:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
