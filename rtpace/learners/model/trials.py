"""Actors tried on the model, from the same states and with the same luck, before one of them is published."""

import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.learner import Task
from rtpace.learners.model.network import Network
from rtpace.learners.model.planner import LOST, caution, lost_value, starts
from rtpace.learners.model.world.fitting import World

EPISODES = 128
"""Half begin as real episodes did, and half anywhere in the data."""
MAX_STEPS = 1000
"""A longer episode is taken to go on as it did in the last quarter of these."""
FARSIGHT = 3
"""A score looks so many times as far as the discount does, to catch an actor that slowly drifts away."""
STEPS_AT_ONCE = 25


class Rehearsal(NamedTuple):
    episode_return: float
    """In the plant's own reward. NaN for a plant whose episodes never end."""
    deviation: float
    score: float
    """Over all the episodes, with caution, in the model's units."""
    steps: float
    """Discounted as the score is."""


def episode_limit(task: Task, records: Records) -> int:
    """0 if there is none. Where the plant truncates by itself, it is the longest episode, finished or not."""
    return task.episode_steps or (int(records["step"].max()) + 1 if records["truncated"].any() else 0)


def tried(actors: list[Network], world: World, task: Task) -> Generator[None, None, list[Rehearsal]]:
    evidence, count, gamma = world.evidence, len(actors), task.settings.gamma
    limit = episode_limit(task, evidence.records)
    horizon, discount = min(limit or MAX_STEPS, MAX_STEPS), 1 - (1 - gamma) / FARSIGHT
    beyond = 4 * max(limit - horizon, 0) / horizon
    states = np.tile(starts(world, EPISODES, 0.5), count)
    alive, returns, scores, steps = np.ones(count * EPISODES), *np.zeros((3, count * EPISODES))
    for step in range(horizon):
        luck, weight = np.tile(evidence.rng.random((2, EPISODES)), count), discount**step
        sight = world.look(states, luck[0])
        if (lost := alive * (sight.straying > LOST)).any():
            left = min(horizon - step, 1 / (1 - gamma))
            scores += weight * lost * lost_value(world, left)
            returns += lost * (lost_value(world, left) * world.rewards.unit + (horizon - step) * world.rewards.offset)
            alive -= lost
        own = sight.features.reshape(-1, count, EPISODES)
        outputs = np.hstack([actor(own[:, at]) for at, actor in enumerate(actors)])
        states, rewards, goes_on = world.advance(sight, evidence.acting.greedy(outputs, sight.allowed), luck[1])
        paid = rewards.astype(float) * world.rewards.unit + world.rewards.offset
        returns += alive * paid * (1 + beyond if 4 * step >= 3 * horizon else 1)
        scores += weight * alive * (rewards - caution(sight))
        steps += weight * alive
        alive *= goes_on
        if alive.max() < 1e-3:
            break
        if step % STEPS_AT_ONCE == 0:
            yield
    has_episodes = limit or world.endings
    totals = zip(returns.reshape(count, 2, -1)[:, 0], scores.reshape(count, -1), steps.reshape(count, -1), strict=True)
    return [
        Rehearsal(*map(float, (own.mean() if has_episodes else math.nan, own.std(), score.mean(), lived.mean() + 1e-9)))
        for own, score, lived in totals
    ]
