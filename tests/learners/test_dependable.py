"""The ways in which the papers' learner can fail to settle. `bench.learners.dependable` tries many seeds."""

import json

import numpy as np
import pytest
from support.commands import new_folder
from support.journals import read_run
from support.learners import plain_metric, recipe_of, task_of, values_of
from support.noisy_tables import NoisyMdp, verdict_on

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.samples import Layout
from rtpace.core.snapshot import Epoch
from rtpace.learners.publisher import Publisher
from rtpace.learners.stored import EPOCH

VIRTUAL = {"run.virtual": True, "run.update_every": 100, "run.seed": 1000, "tce.enabled": False}


def verdict(plant, settings):
    folder = rtpace.run_plant(plant, out=new_folder(), settings=VIRTUAL | settings).folder
    return verdict_on(read_run(folder), prepare(plant, settings).stations[0].plant.model())


@pytest.mark.slow
def test_hiv_passes_its_local_optima_and_does_not_lock_into_a_poor_schedule():
    returns = rtpace.run_plant("hiv", out=new_folder(), settings=VIRTUAL).summary["episode_returns"]
    assert max(returns[:120]) > 3e10  # the optima return about 1.2e10 and 2.8e10
    assert np.mean(returns[-20:]) > 4.15e10


@pytest.mark.slow
def test_bad_luck_does_not_hide_the_best_action():
    result = verdict(NoisyMdp, {"run.steps": 20_000, "plant.parameters": {"draw": 1001, "states": 8}})
    assert result.shortfall < 0.005  # 0.04 with the paper's bonus at 0.3 of the reward range


@pytest.mark.slow
def test_a_wide_reward_range_does_not_keep_the_learner_exploring():
    pytest.importorskip("gymnasium")
    result = verdict("gym:CliffWalkingSlippery-v1", {"run.steps": 40_000})
    assert result.last_to_first < 0.05 and result.shortfall < 0.05


@pytest.mark.parametrize(("seed", "gamma"), [(0, 0.5), (1, 0.9), (2, 0.99)])
def test_the_fading_bonus_follows_its_formula(seed, gamma):
    rng, layout, count = np.random.default_rng(seed), Layout(1), 400
    records = np.zeros(count, layout.dtype)
    records["obs"][:, 0], records["next_obs"][:, 0] = rng.geometric(0.45, (2, count))  # so some units have few samples
    records["action"], records["reward"] = rng.integers(2, size=count), rng.normal(-1, 1, count)
    records["terminated"], records["sequence"] = rng.random(count) < 0.2, np.arange(count)
    bounds = {"lowest": -1000.0, "highest": 4.0, "reach": 0.0, "samples_per_unit": 64}
    recipe = recipe_of(plain_metric(1, 2), gamma=gamma, tolerance=1e-10, trial_bonus=3.0, noise_bonus=2.0, **bounds)
    publisher = Publisher(task_of(layout, 2), Epoch(recipe))
    publisher.ingest(records)
    assert publisher.publish()[0].converged
    values = values_of(publisher)

    def raised(outcomes):
        above = np.maximum(outcomes - outcomes.mean(), 0)
        return outcomes.mean() + min(1, 2 / np.sqrt(len(outcomes))) * np.sqrt(np.mean(above**2))

    pairs = list(zip(records["obs"][:, 0].astype(int), records["action"], strict=True))
    q = np.full((100, 2), 4.0)
    for pair, value in zip(dict.fromkeys(pairs), values, strict=True):
        q[pair] = min(value, 4.0)
    for pair, value in zip(dict.fromkeys(pairs), values, strict=True):
        held = records[[other == pair for other in pairs]][:64]
        active = held[: 2 ** int(np.log2(len(held)))]
        ahead = np.where(active["terminated"], 0, q[active["next_obs"][:, 0].astype(int)].max(axis=1))
        assert value == pytest.approx(3 / len(active) ** 2 + raised(active["reward"]) + gamma * raised(ahead), abs=1e-8)


@pytest.mark.parametrize(
    ("given", "bonus"), [({"learner.samples_per_unit": 64}, 0.3), ({"learner.exploration_bonus": 2}, 2.0)]
)
def test_either_of_the_papers_settings_brings_the_papers_bonus(given, bonus):
    reading = prepare(NoisyMdp, given).header.epoch.recipe.reading
    assert (reading.bonus, reading.trial_bonus, reading.noise_bonus) == (bonus, 0, 0)


def test_a_recipe_that_was_stored_with_no_fading_bonus_has_none():
    epoch = prepare(NoisyMdp, {"learner.samples_per_unit": 4096}).header.epoch
    stored = json.loads(EPOCH.dump_json(epoch))
    del stored["recipe"]["reading"]["trial_bonus"], stored["recipe"]["reading"]["noise_bonus"]
    assert EPOCH.validate_python(stored) == epoch


def test_the_learned_policy_has_no_bonus():
    header = prepare(NoisyMdp).header
    exploring, learned = header.epoch.recipe.reading, header.epoch.recipe.learned(header.task).reading
    assert exploring.trial_bonus and exploring.noise_bonus and not (learned.trial_bonus or learned.noise_bonus)
