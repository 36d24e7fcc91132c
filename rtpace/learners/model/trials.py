"""Actors tried on the model, from the same states and with the same luck, before one of them is published."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from rtpace.learners.model.network import Network
from rtpace.learners.model.planner import caution, starts
from rtpace.learners.model.world.fitting import World

EPISODES = 128
"""Half begin as real episodes did, and half anywhere in the data."""
STEPS_AT_ONCE = 50


class Rehearsal(NamedTuple):
    episode_return: float
    """In the plant's own reward."""
    score: float
    """Over all the episodes, with caution, in the model's units."""
    steps: float


def tried(actors: list[Network], world: World, horizon: int) -> Generator[None, None, list[Rehearsal]]:
    rng, count, outcomes = world.evidence.rng, len(actors), world.outcomes
    states = np.tile(starts(world, EPISODES, 0.5), count)
    alive, totals = np.ones(count * EPISODES), np.zeros((3, count * EPISODES))
    for step in range(horizon):
        luck = np.tile(rng.random((2, EPISODES)), count)
        sight = world.look(states, luck[0])
        own = sight.features.reshape(-1, count, EPISODES)
        outputs = np.hstack([actor(own[:, at]) for at, actor in enumerate(actors)])
        states, rewards, goes_on = world.advance(sight, world.evidence.acting.greedy(outputs, sight.allowed), luck[1])
        totals += alive * np.stack([rewards, rewards - caution(sight), np.ones_like(rewards)])
        alive *= goes_on
        if alive.max() < 1e-3:
            break
        if step % STEPS_AT_ONCE == 0:
            yield
    returns, scores, steps = totals.reshape(3, count, EPISODES)
    returns = (returns * outcomes.unit + steps * outcomes.offset)[:, : EPISODES // 2]
    return [Rehearsal(*map(float, means)) for means in zip(returns.mean(1), scores.mean(1), steps.mean(1), strict=True)]
