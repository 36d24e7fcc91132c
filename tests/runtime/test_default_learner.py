"""Whole runs with no algorithm named, so with the model learner. The plant is small, since each plan takes time."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.commands import run, started, succeed, write_toml
from support.journals import read_run
from support.toy_plants import Tank
from support.whole_runs import exploiting

import rtpace
from rtpace.core.samples import Chooser
from rtpace.journal.store.journal import Journal

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
GOOD = -2.5
"""The best policy returns about −1.2, a random one −6, and one for a set point on the other side −10."""
BATCHES = ("--virtual", "--update-every", 100, "--no-tce")
RIG = """
mqtt.topic = "rtpace/rig"
run.rate_hz = 50
plant = { reward_range = [-1, 0], episode_steps = 25 }
learner.gamma = 0.9

[device]
observations = ["level"]
actions = ["closed", "open"]
safe_action = "closed"
reward = "reward.py:reward"
period_tolerance = 0.5
max_lag = 0.5
limits.full = { of = "level", above = 0.9, rearm = true }
"""


def tank(**settings):
    return write_toml(Tank, {"learner.gamma": 0.9, **settings})


def worst_return(folder, plant=None):
    return min(one["mean_return"] for one in rtpace.evaluate(folder, episodes=10, plant=plant)["plants"])


def test_a_real_time_run_learns_resumes_verifies_and_is_reported():
    file = tank()
    first = run(file, "--rate", 1000, "--steps", 150, "--no-tce")
    summary = json.loads(succeed("run", file, "--resume", "--out", first.folder, "--steps", 250, "--json"))
    assert (summary["algorithm"], summary["steps"], summary["samples"]["lost"]) == ("model", 250, 0)
    assert summary["tce"]["reference"] == "learned" and summary["tce"]["total"] > 0
    verified, steps = rtpace.verify(first.folder), read_run(first.folder).steps
    assert verified.actions == 250 and verified.stored_snapshots and steps["snapshot"][150:].all()
    assert worst_return(first.folder) > GOOD
    assert summary["outlook"]["predicted_return"] == pytest.approx(worst_return(first.folder), abs=1)
    assert "predicts a return of" in rtpace.write_report(first.folder).read_text()


def test_daemons_learn_a_devices_reward_within_its_limit_and_restart(deployment):
    """The simulator's own reward is for another level."""
    deployment.plant.write_text(RIG)
    Path("reward.py").write_text("def reward(before, action, after):\n    return -abs(after['level'] - 0.25)\n")
    learner, url = deployment.folder / "learner", deployment.broker.url

    def stored():
        with Journal(learner) as journal:
            return journal.stored_policy(0)

    with started("device", tank(), "--safe-action", "closed", "--rate", 50, "--topic", "rtpace/rig", "--broker", url):
        deployment.start("learner")
        deployment.start("controller")
        deployment.wait_for_steps("learner", 100)
        deployment.wait("learner", stored)
        deployment.kill("learner")
        deployment.stop("controller")
        before = deployment.newest_snapshot("controller")
        deployment.start("learner")
        deployment.start("controller")
        deployment.wait("controller", lambda: deployment.newest_snapshot("controller") > before + 1)
        deployment.wait_for_delivery()
        deployment.stop("controller", "learner")
    assert deployment.check_learned_once().explored.recipe.name == "model"
    policy = rtpace.freeze(learner, "policy.npz")
    assert [policy.decide([level]) for level in (0.1, 0.4, 0.6, 0.95)] == [1, 0, 0, 0]


def test_a_fallback_guards_the_exploring_and_then_the_frozen_policy_acts():
    limit = {"fallback.action": "closed", "fallback.limits.level": {"high": 1.0, "margin": 0.15}}
    result = run(tank(**limit), *BATCHES, "--steps", 300, "--explore-steps", 200)
    record, policy = read_run(result.folder), rtpace.freeze(result.folder, "policy.npz")
    steps, last = record.steps, record.steps[exploiting(record)]
    assert ((steps["chooser"] == Chooser.LIMIT) == (steps["obs"][:, 0] > 0.85)).all()
    logged = [step["action"] if step["chooser"] == Chooser.POLICY else None for step in last]
    assert len(last) == 100 and [policy.decide(step["obs"]) for step in last] == logged
    assert min(result.summary["episode_returns"][-4:]) > 2 * GOOD and not result.summary["outlook"]["exploring"]
    assert rtpace.verify(result.folder).actions == (steps["chooser"] == Chooser.POLICY).sum()


@pytest.mark.parametrize("says_so", [True, False], ids=["contexts", "groups"])
def test_plants_that_differ_each_get_their_own_policy(says_so):
    plants = [{"parameters": {"wanted": wanted, "says_so": says_so}} for wanted in (0.25, 0.75)]
    folder = run(tank(plants=plants), "--virtual", "--steps", 170, "--no-tce").folder
    assert says_so or sum(bool(line.stored) for line in read_run(folder).schedules[0].publications) == 2
    assert read_run(folder).header.groups == (() if says_so else (0, 1))
    assert worst_return(folder) > GOOD and rtpace.verify(folder).actions == 340


def test_a_log_is_replayed_and_is_a_prior():
    file = tank()
    rtpace.export(run(file, *BATCHES, "--steps", 200, "--algorithm", "random").folder, "log.csv")
    replayed = rtpace.replay("log.csv", file)
    assert replayed.summary["algorithm"] == "model" and worst_return(replayed.folder) > GOOD
    assert 0.3 < replayed.summary["replay"]["what_if"]["agreement"] < 0.7
    assert "it has no data nearby" in rtpace.write_report(replayed.folder).read_text()
    primed = run(file, *BATCHES, "--steps", 50, "--prior", "log.csv")
    assert primed.summary["samples"]["prior"] == 200 and read_run(primed.folder).steps["snapshot"][200:].all()
    assert worst_return(primed.folder) > GOOD


def test_a_study_compares_it_with_a_baseline_at_one_discount():
    settings = {"run.steps": 199, "run.update_every": 100}
    vary = {"learner.algorithm": [None, "random"]}
    table = rtpace.run_study(write_toml(Tank, {}), vary=vary, settings=settings, seeds=1, jobs=1).table
    ours, baseline = table["runs"]
    assert table["settings"]["learner.gamma"] == 0.99
    assert ours["final_reward"] > baseline["final_reward"] and ours["tce"] < baseline["tce"]


@pytest.mark.parametrize(("name", "per_step"), [("lagged_heater", -4), ("coupled_tanks", -2)])
def test_the_examples_learn(name, per_step):
    result = run(EXAMPLES / f"{name}.toml", "--virtual", "--update-every", 500, "--steps", 1000, "--no-tce")
    steps = np.bincount(read_run(result.folder).steps["episode"])[0]
    assert worst_return(result.folder) > per_step * steps
