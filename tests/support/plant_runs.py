"""Runs of a plant under a fixed policy, and a store in memory, for the tests of plants and references."""

import numpy as np

from rtpace.core.samples import Layout

# A schedule that cures the default patient, found by a beam search on the model.
CURE = [int(digit) for digit in "11212110033021232111111131331333333333333333333313131130312222222222222020"]
CURE += [0] * (200 - len(CURE))


class MemoryStore(dict):
    put = dict.__setitem__


def run_policy(plant, policy, episodes, rng, episode_steps=None):
    """The records of `policy(observation, step)`."""
    length = episode_steps or plant.episode_steps
    rows = []
    for episode in range(episodes):
        observation = np.asarray(plant.reset(rng), dtype=float)
        for step in range(length):
            action = int(policy(observation, step))
            following, reward, terminated = plant.step(observation, action, rng)
            following = np.asarray(following, dtype=float)
            rows.append((episode, step, observation, action, reward, following, terminated, step == length - 1))
            observation = following
    steps = np.zeros(len(rows), Layout(len(plant.observations)).dtype)
    names = ("episode", "step", "obs", "action", "reward", "next_obs", "terminated", "truncated")
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        steps[name] = column
    steps["sequence"] = np.arange(len(steps))
    return steps
