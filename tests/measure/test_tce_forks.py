"""A run's TCE against Definition 3.1, estimated by forking the whole run, learner and all."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from support.commands import steps_of

import rtpace
from rtpace.sim.chain import Chain

pytestmark = pytest.mark.slow

STATES, GAMMA, EPISODE_STEPS, FORKS = 3, 0.8, 10, 150


class ForkedChain(Chain):
    """Every fork lives through the same noise up to `fork_at`, and its own from there on."""

    episode_steps = EPISODE_STEPS

    def __init__(self, fork_at, fork):
        super().__init__(states=STATES)
        self.steps_to_fork, self.own_noise = fork_at, np.random.default_rng([fork_at, fork])

    def step(self, observation, action, rng):
        self.steps_to_fork -= 1
        return super().step(observation, action, rng if self.steps_to_fork >= 0 else self.own_noise)


def optimal_values():
    """From the chain's description, not from its model."""
    values, states = np.zeros(STATES), np.arange(STATES)
    for _ in range(200):
        left, right = values[(states - 1).clip(0)], values[(states + 1).clip(max=STATES - 1)]
        going_right = (states == STATES - 1) + GAMMA * (0.6 * right + 0.3 * values + 0.1 * left)
        values = np.maximum(0.05 * (states == 0) + GAMMA * left, going_right)
    return values


def shortfalls(steps):
    """V*(s) less the discounted return that followed, with V* credited from the episode's end."""
    values, returns = optimal_values(), np.empty(len(steps["reward"]))
    for t in reversed(range(len(returns))):
        following = values[int(steps["next_obs_0"][t])] if steps["truncated"][t] else returns[t + 1]
        returns[t] = steps["reward"][t] + GAMMA * following
    return values[steps["obs_0"].astype(int)] - returns


def forks(fork_at):
    settings = {"run.virtual": True, "run.delay": 2, "run.episodes": 2, "learner.gamma": GAMMA}
    settings["learner.samples_per_unit"] = 2  # so that the policy changes within the first episode
    # In memory where possible: otherwise hundreds of tiny runs spend their time waiting for the disk.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as scratch:
        for fork in range(FORKS):
            result = rtpace.run_plant(ForkedChain(fork_at, fork), out=Path(scratch, str(fork)), settings=settings)
            yield result.summary["tce"]["total"], steps_of(result.folder)


def assert_same_mean(reported, defined, precision):
    differences = np.subtract(reported, defined)
    error = differences.std(ddof=1) / np.sqrt(len(differences))
    assert abs(differences.mean()) < 3.5 * error < precision * np.mean(defined)


def test_the_total_is_the_sum_of_the_definitions_terms():
    totals, runs = zip(*forks(0), strict=True)
    assert_same_mean(totals, [shortfalls(steps).sum() for steps in runs], 0.25)


@pytest.mark.parametrize("fork_at", [1, 4])
def test_a_steps_cost_is_its_loss_under_the_policy_as_it_goes_on_learning(fork_at):
    runs = [steps for _, steps in forks(fork_at)]
    assert len({(*steps["obs_0"][: fork_at + 1], *steps["action"][: fork_at + 1]) for steps in runs}) == 1
    assert len({tuple(steps["action"]) for steps in runs}) > 1
    assert_same_mean([steps["tce"][fork_at] for steps in runs], [shortfalls(steps)[fork_at] for steps in runs], 0.25)
