"""Episode returns, batch by batch and all at once, against a plain loop."""

import itertools

import numpy as np
import pytest

from rtpace.core.samples import PRIOR_PLANT, Layout
from rtpace.measure.episodes import Episodes, episode_returns

KEYS = ["plant", "boot", "sequence", "episode", "step", "reward", "terminated", "truncated"]


def steps_of_plant(rng, plant):
    """A restart may cut an episode short, and some episodes are given up with no end."""
    for boot in range(3):
        episode = step = 0
        for sequence in range(rng.integers(1, 80)):
            terminated, truncated, given_up = rng.random(3) < (0.1, 0.1, 0.02)
            yield plant, boot, sequence, episode, step, rng.normal(), terminated, truncated
            episode, step = (episode + 1, 0) if terminated or truncated or given_up else (episode, step + 1)


def interleaved(rng, plants, lost_share):
    own = [[row for row in steps_of_plant(rng, plant) if rng.random() >= lost_share] for plant in plants]
    turns = rng.permutation(np.repeat(np.arange(len(plants)), [len(rows) for rows in own]))
    steps = np.zeros(len(turns), Layout(1).dtype)
    steps[KEYS] = [own[turn].pop(0) for turn in turns]
    return steps


def by_a_plain_loop(steps, gamma):
    rewards, returns = {}, {}
    for row, (plant, boot, _, episode, step, reward, terminated, truncated) in enumerate(steps[KEYS].tolist()):
        own = rewards.setdefault((plant, boot, episode), [])
        own.append(reward * gamma**step)
        if (terminated or truncated) and len(own) == step + 1 and plant != PRIOR_PLANT:
            returns[row] = sum(own)
    return returns


@pytest.mark.slow
@pytest.mark.parametrize("lost_share", [0, 0.1])
@pytest.mark.parametrize("plants", [[0], [PRIOR_PLANT, 0, 1, 5]], ids=["one plant", "a prior and three plants"])
@pytest.mark.parametrize("seed", range(5))
def test_returns_are_those_of_a_plain_loop_however_the_steps_are_batched(seed, plants, lost_share):
    rng, gamma = np.random.default_rng(seed), (1.0, 0.9)[seed % 2]
    steps = interleaved(rng, plants, lost_share)
    expected = by_a_plain_loop(steps, gamma)
    rows, returns = episode_returns(steps, gamma)
    assert expected and rows.tolist() == list(expected) and returns == pytest.approx(list(expected.values()))
    for cuts in (range(len(steps)), np.sort(rng.integers(len(steps), size=12))):
        episodes, found = Episodes(gamma), {}
        for start, stop in itertools.pairwise([0, *cuts, len(steps)]):
            rows, returns = episodes.add(steps[start:stop])
            found.update(zip((start + rows).tolist(), returns, strict=True))
        assert list(found) == list(expected) and found == pytest.approx(expected)
