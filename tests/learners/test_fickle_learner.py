"""A learner that is not bit-exact: its snapshots are journalled and taken up again, and its outlook is shown."""

import csv
import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from support.commands import install, refusal, run, steps_of, succeed
from support.fickle_learner import PLANS, Fickle
from support.journals import read_run, sql
from support.pages import Page

import rtpace
from rtpace.config.rig import reward_for_learner
from rtpace.config.setup import prepare
from rtpace.config.terms import digest, terms_of
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.learners.publisher import Publisher
from rtpace.learners.stored import unpack_arrays
from rtpace.report.live.broker_source import BrokerSource
from rtpace.report.live.journal_source import JournalSource
from rtpace.transport import wire

PLANT = 'plant = { class = "rtpace.sim.chain:Chain", episode_steps = 50 }\nlearner.algorithm = "fickle"\n'


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    install(Fickle, tmp_path, monkeypatch)
    Path("fickle.toml").write_text(PLANT)


def virtual(*options, steps=700):
    return run("fickle.toml", "--virtual", "--steps", steps, "--set", "tce.reference=learned", *options)


def plans():
    """How many samples each has had."""
    return [int(line.split()[0]) for line in PLANS.read_text().splitlines()] if PLANS.exists() else []


def stored(folder):
    return {number: unpack_arrays(packed) for number, packed in sql(folder, "SELECT number, arrays FROM policies")}


def newest(folder):
    return max(stored(folder).items())[1]["deployed"]


def frozen(folder):
    rtpace.freeze(folder, "policy.npz")
    with np.load("policy.npz") as file:
        return file["deployed"]


@pytest.mark.slow
def test_only_the_run_plans_and_all_that_follows_has_its_policy():
    folder = virtual().folder
    assert "6 snapshots came from the journal with no planning" in succeed("replay", folder, "--verify")
    assert np.array_equal(frozen(folder), newest(folder))
    assert rtpace.evaluate(folder, episodes=2) == rtpace.evaluate("policy.npz", plant="fickle.toml", episodes=2)
    again = rtpace.replay(folder, out="again").folder
    assert np.array_equal(frozen(again), newest(folder)) and rtpace.verify(again).snapshots == 1
    assert plans() == [20, 40, 80, 160, 320, 640]


@pytest.mark.parametrize("settings", [{"learner.settles_after": 9}, {"learner.gamma": 0.5}, {"run.seed": 1}])
def test_a_replay_with_other_settings_learns_anew(settings):
    rtpace.replay(virtual(steps=50).folder, out="again", settings=settings)
    assert plans() == [20, 40, 50]


def test_the_summary_and_the_progress_say_when_it_settled_and_what_it_earns():
    shown, settings = [], {"run.virtual": True, "run.steps": 700, "run.delay": 7, "tce.enabled": False}
    result = rtpace.run_plant("fickle.toml", out="run", settings=settings, progress=shown.append)
    assert result.summary["outlook"] == {
        "exploring": False,
        "settled_at_step": 327,
        "predicted_return": newest("run")[0].max(),
        "measured_return": pytest.approx(steps_of("run")["reward"][350:].sum() / 7),
        "measured_episodes": 7,
        "remarks": [],
    }
    assert result.summary["delay"]["steps"] == 6 * 8
    for text in (shown[-1].line(), succeed("score", "run", "--learned")):
        assert "settled since step 327, predicted return" in text and "unit" not in text
    early = virtual(steps=10).summary["outlook"]
    assert (early["exploring"], early["settled_at_step"], early["predicted_return"]) == (True, None, None)


def test_a_changed_snapshot_is_caught():
    folder = virtual(steps=200).folder
    ((arrays,),) = sql(folder, "SELECT arrays FROM policies WHERE number = 3")
    sql(folder, "UPDATE policies SET arrays = ? WHERE number = 3", [arrays[:-1] + b"\1"])
    assert "snapshot 3 of learner 0 is not as it was published" in refusal("replay", folder, "--verify", status=1)


def test_an_action_that_its_snapshot_does_not_give_is_caught():
    folder = virtual(steps=100).folder
    sql(folder, "UPDATE steps SET action = 1 - action WHERE sequence = 90")
    assert "episode 1, step 40 logged action" in refusal("replay", folder, "--verify", status=1)


def test_a_switch_of_phase_either_way_and_a_restart_keep_the_policy():
    folder = virtual("--explore-steps", 100, steps=400).folder
    ran = newest(folder)
    assert plans() == [20, 40, 80] and np.array_equal(frozen(folder), ran)
    with Journal(folder, writable=True) as journal:
        learner = JournalledLearner(journal, 0)
        learner.resume()
        assert learner.publisher.epoch.exploits
        learner.order("explore")
        learner.resume()
        assert not learner.publisher.epoch.exploits and plans() == [20, 40, 80]
        assert np.array_equal(learner.publisher.whole_snapshot().arrays["deployed"], ran)
        slices = [learner.publish(1) for _ in range(3)]
        assert slices[0] is None and slices[-1].converged and plans()[3:] == [400]
        learner.commit()
    assert rtpace.verify(folder).actions == 400


def test_a_watcher_on_the_broker_shows_the_policy_that_it_hears():
    record = read_run(virtual(steps=400).folder)
    source = BrokerSource(prepare("fickle.toml", {"run.broker": "mqtt://127.0.0.1", "tce.enabled": False}))
    learner, terms = Publisher(record.header.task, record.header.epoch), digest(terms_of(record.header))
    for stop in (0, 20, 40, 80, 160, 320, 400):
        learner.ingest(steps := record.steps[learner.processed : stop])
        messages = wire.encode_snapshot(learner.publish()[0]) if learner.update else []
        messages.append(wire.encode_acknowledgement(wire.Acknowledgement(learner.includes, 0, True, 0, terms=terms)))
        for message in (wire.seal(wire.Kind.SAMPLES, steps.tobytes()), *messages):
            source._queue("rtpace/x/learner/0/out/a", message, False)
        source.keep_up()
    view, deployed = source.view(), learner.learner.policy.held["deployed"]
    assert (view.outlook["settled_at_step"], view.outlook["predicted_return"]) == (320, deployed[0].max())
    assert view.policy_map.values[0] == deployed[0].max()


def test_the_task_has_the_seed_and_the_plants_own_limit():
    setup = prepare("pendulum", {"run.seed": 5, "plant.episode_steps": None})
    with Journal.create(Path(), setup.header), Journal(Path()) as journal:
        task = journal.header.task
    assert (task.seed, task.reward) == (5, None)
    assert task.episode_steps == setup.stations[0].plant.episode_steps > 0


RIG = """
plant.reward_range = [-10, 0]
learner = { algorithm = "fickle", gamma = 0.5 }
[device]
observations = ["heat"]
actions = ["off", "on"]
safe_action = "off"
reward = "pay.py:pay"
limits.hot = { of = "heat", above = 50, rearm = true }
"""
PAY = """
open("loaded", "w").close()
def pay(before, action, after):
    return -1 / (after["heat"] - before["heat"]) - (action == "on")
"""


def test_a_learner_may_ask_what_a_device_pays_and_only_then_is_the_code_loaded():
    Path("rig.toml").write_text(RIG)
    Path("pay.py").write_text(PAY)
    header = prepare("rig.toml").header
    Path("loaded").unlink()
    del sys.modules[next(name for name in reversed(sys.modules) if name.startswith("pay_"))]
    reward = reward_for_learner(header.config, Path())
    assert header.task.reward is None and not Path("loaded").exists()
    paid = [reward(np.array([20.0]), action, np.array([after])) for action, after in [(0, 22), (1, 24), (0, 51)]]
    assert paid == [-0.5, -1.25, -10]
    assert all(math.isnan(reward(np.array([20.0]), 0, np.array([after]))) for after in (20.0, 19.0))

    heat = 20 + np.arange(31.0)[:, None] / 2
    log = {"obs": heat[:-1], "action": np.ones(30, int), "next_obs": heat[1:], "reward": np.zeros(30)}
    rtpace.replay(log, "rig.toml", out="run")
    assert PLANS.read_text() == "30 -3.0\n"


@pytest.mark.slow
def test_in_real_time_slices_are_not_published_and_are_delay_steps():
    options = "--rate", 1000, "--no-tce", "--set", "learner.slices=50", "--set", "learner.settles_after=1"
    first = run("fickle.toml", "--steps", 60, *options)  # it is over within the first plan
    assert plans() == [60]
    assert (first.summary["learner"]["snapshots"], first.summary["learner"]["converged"]) == (1, True)
    assert (first.summary["delay"]["steps"], first.summary["samples"]["lost"]) == (41, 0)
    assert [finding["cause"] for finding in first.summary["diagnosis"]] == ["late_first_plan"]

    summary = json.loads(
        succeed("run", first.folder, "--resume", "--steps", 900, "--set", "learner.slices=5", "--json")
    )
    steps, policies = read_run(first.folder).steps, stored(first.folder)
    assert np.array_equal(policies[2]["deployed"], policies[1]["deployed"])
    assert summary["learner"]["snapshots"] == len(policies) == len(plans()) + 1
    seen = np.array([0, *(policy["seen"][0] for policy in policies.values())])[steps["snapshot"]]
    assert summary["delay"]["steps"] == np.count_nonzero(np.arange(1, 901) >= np.maximum(20, 2 * seen))
    assert summary["outlook"]["settled_at_step"] == 60 and rtpace.verify(first.folder).actions == 900


@pytest.mark.slow
def test_a_daemon_restarts_with_its_policy_and_tells_its_outlook(deployment):
    deployment.plant.write_text(PLANT + "learner.settles_after = 1\nrun.rate_hz = 200\n")
    deployment.start("learner")
    deployment.start("controller")
    deployment.wait("controller", lambda: deployment.newest_snapshot("controller"))
    status = succeed("status", deployment.plant, "--broker", deployment.broker.url)
    assert status.count("running, settled") == status.count("predicted return") == 2 and "unit" not in status
    deployment.kill("learner")
    before = stored("learner")
    deployment.start("learner", "--set", "learner.slices=100000")
    deployment.wait("controller", lambda: deployment.newest_snapshot("controller") > max(before))
    deployment.wait_for_delivery()
    deployment.stop("controller", "learner")
    assert np.array_equal(newest("learner"), before[max(before)]["deployed"])
    deployment.check_learned_once()


@pytest.mark.slow
def test_pages_and_studies_show_the_outlook_and_plan_nothing():
    result = virtual()
    page = Page.of_file(rtpace.write_report(result.folder))
    assert "settled since step 320" in page.text and "policy" in page.charts and "units" not in page.charts
    (result.folder / "summary.json").unlink()
    live = JournalSource(result.folder).view()
    assert live.outlook.pop("remarks") == result.summary["outlook"].pop("remarks")
    assert live.outlook == pytest.approx(result.summary["outlook"]) and live.policy_map and plans()[-2:] == [320, 640]

    varied = "--vary", "learner.algorithm=concurrent,fickle"
    text = succeed("study", "fickle.toml", *varied, "--steps", 400, "--seeds", 1, "--jobs", 1, "--out", "study")
    with Path("study/runs.csv").open() as file:
        assert [row["settled_at_step"] for row in csv.DictReader(file)] == ["", "320"] and "settled at step" in text
