"""What the grid reference's greedy policy returns in an episode of each pendulum of the experiments."""

import numpy as np

from rtpace.measure.references import GridReference
from rtpace.measure.references.cache import ReferenceCache
from rtpace.sim.pendulum import Pendulum
from rtpace.study.table import interval

EPISODES = 200
GAMMA = 0.95


def optimal_returns(plant: Pendulum) -> np.ndarray:
    rng, reference = np.random.default_rng(0), GridReference(plant.model(), GAMMA, ReferenceCache())
    states, returns = np.array([plant.reset(rng) for _ in range(EPISODES)]), np.zeros(EPISODES)
    for _ in range(plant.episode_steps):
        for episode, action in enumerate(reference.policy(states)):
            states[episode], reward, _ = plant.step(states[episode], action, rng)
            returns[episode] += reward
    return returns


if __name__ == "__main__":
    for goal, random_start in (("up", False), ("up", True), ("down", True)):
        mean, half = interval(optimal_returns(Pendulum(goal=goal, random_start=random_start)))
        print(f"goal {goal}, {'random' if random_start else 'hanging'} start: {mean:.1f} ± {half:.1f}")
