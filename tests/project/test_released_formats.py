"""What rtpace 0.1.0 stored opens whole, and goes on. tests/data/make_released.py made it, and says what each folder is.

These tests use only what the manual shows, and a policy's values.
"""

import hashlib
import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
from support.commands import cli, refusal, started, succeed, wait_until
from support.journals import raw_sql, sql
from support.whole_runs import assert_keeps

import rtpace

VIRTUAL = ["virtual", "virtual-cpace", "virtual-baseline", "virtual-automatic", "virtual-planned"]
LIVE = ["live", "live-cpace", "live-baseline", "live-guarded", "live-automatic", "live-planned"]
LEARNERS = ["exploring-learner", "exploiting-learner"]
CLEAN = [*VIRTUAL, *LIVE, *LEARNERS]
"""All but live-glitch, whose bad reading 0.1.0 learned from."""
PLANNED = ["virtual-planned", "live-planned", "exploiting-learner"]
"""They exploited a plan of 0.1.0, which their journals do not hold."""
AUTOMATIC = ["virtual-automatic", "live-automatic", *PLANNED]
"""Their learned policy is now the model learner's."""
OTHER_ARITHMETIC = ["virtual", "virtual-baseline", "live", "live-guarded", "exploring-learner", "rig-learner"]
"""Their values are now solved in another order, so only 0.1.0 repeats their bits."""


def summary_of(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def journalled(folder):
    return sql(folder, "SELECT count(*) FROM steps WHERE plant >= 0")[0][0]


def export_digest(folder):
    succeed("export", folder, "steps.csv")
    return hashlib.sha256(Path("steps.csv").read_bytes()).hexdigest()


def decisions(policy, observations):
    return [policy.decide(observation) for observation in observations]


def verified_if_possible(name):
    if name not in OTHER_ARITHMETIC:
        return rtpace.verify(name)
    assert "another version of rtpace" in refusal("replay", name, "--verify", status=1)
    return None


def policy_steps(summary):
    return summary["steps"] - (summary["fallback"] or {}).get("steps", 0)


@pytest.mark.parametrize("name", [name for name in CLEAN if name not in AUTOMATIC])
def test_a_run_opens_whole_and_is_left_as_it_was(released, name, caplog):
    recorded, summary, journal = released["runs"][name], summary_of(name), Path(name, "journal.sqlite").read_bytes()
    assert export_digest(name) == recorded["export_sha256"]
    assert len(rtpace.load_run(name).steps["reward"]) == summary["steps"]
    if verified := verified_if_possible(name):
        assert verified.actions == policy_steps(summary)
    assert f"{summary['steps']:,} steps" in rtpace.write_report(name).read_text()
    evaluated = rtpace.evaluate(name, plant=recorded["plant"], episodes=3)
    again = rtpace.freeze(name, "again.npz")
    if name in OTHER_ARITHMETIC:  # a near tie may now fall the other way
        states, recipe = np.array(recorded["observations"], float), again.snapshot.epoch.recipe
        new, old = (one.held.policy.values(states) for one in (again, rtpace.load_policy(f"{name}.npz")))
        assert np.abs(new - old).max() <= min(2 * recipe.tolerance / (1 - recipe.gamma), np.ptp(old) / 2)
        if (summary["tce"] or {}).get("reference") == "learned":
            for part in (summary, *summary["plants"]):
                part["tce"] = {"reference": "learned"}
    else:
        assert evaluated["plants"][0]["episode_returns"] == pytest.approx(recorded["returns"])
        assert decisions(again, recorded["observations"]) == recorded["decisions"]
    assert Path(name, "journal.sqlite").read_bytes() == journal
    assert_keeps(json.loads(succeed("score", name, "--plant", recorded["plant"], "--json")), summary)
    assert "earlier rtpace" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("name", AUTOMATIC)
def test_an_automatic_run_opens_whole_and_says_that_it_is_planned_anew(released, name, caplog):
    recorded, summary, journal = released["runs"][name], summary_of(name), Path(name, "journal.sqlite").read_bytes()
    assert export_digest(name) == recorded["export_sha256"]
    verified, phases = rtpace.verify(name), summary["phases"]
    assert (verified.actions, verified.unchecked_actions) == (phases["explore_steps"], phases["exploit_steps"])
    assert ("Another version of rtpace" in succeed("replay", name, "--verify")) == (name in PLANNED)
    evaluated = rtpace.evaluate(name, plant=recorded["plant"], episodes=3)
    assert "differs from the one that an earlier rtpace learned" in caplog.text
    assert evaluated["mean_return"] > np.mean(recorded["returns"]) - 10  # of at most 50
    assert f"{summary['steps']:,} steps" in rtpace.write_report(name).read_text()
    assert Path(name, "journal.sqlite").read_bytes() == journal
    scored = json.loads(succeed("score", name, "--plant", recorded["plant"], "--json"))
    for part in (summary, *summary["plants"]):
        part["tce"] = {"reference": "learned"}
    assert_keeps(scored, summary)


@pytest.mark.parametrize("name", [*CLEAN, "live-glitch"])
def test_a_frozen_policy_decides_as_it_did(released, name):
    recorded = released["runs"][name]
    assert decisions(rtpace.load_policy(f"{name}.npz"), recorded["observations"]) == recorded["decisions"]
    evaluated = rtpace.evaluate(f"{name}.npz", plant=recorded["plant"], episodes=3)
    assert evaluated["plants"][0]["episode_returns"] == pytest.approx(recorded["returns"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["live-guarded", "live-planned"])
def test_a_frozen_policy_decides_in_c_as_it_did(released, name, compiled):
    recorded = released["runs"][name]
    succeed("freeze", f"{name}.npz", "old.c")
    decide = compiled("old.c").old_decide
    actions = [decide(np.ctypeslib.as_ctypes(row), None) for row in np.array(recorded["observations"])]
    assert [None if action == -1 else action for action in actions] == recorded["decisions"]


@pytest.mark.slow
@pytest.mark.parametrize("name", LIVE)
def test_a_run_resumes(released, name):
    before, old = summary_of(name), rtpace.load_run(name).steps
    plants = len(before["plants"])
    budget = ["--steps", before["steps"] // plants + 50, "--rate", 1000, "--plants", plants]
    options = [*budget, "--no-tce"]
    options += ["--explore-steps", 100] * (name == "live-planned")
    succeed("run", released["runs"][name]["plant"], "--resume", "--out", name, *options)
    after, steps = summary_of(name), rtpace.load_run(name).steps
    assert (after["steps"], after["samples"]["lost"]) == (before["steps"] + 50 * plants, 0)
    for column in old.keys() - {"tce", "delay_step"}:
        assert np.array_equal(steps[column][: before["steps"]], old[column]), column
    assert (after["algorithm"], after["gamma"]) == (before["algorithm"], before["gamma"])
    verified, checkable = rtpace.verify(name), policy_steps(after) - before["phases"]["exploit_steps"]
    if name in OTHER_ARITHMETIC:
        assert policy_steps(after) - policy_steps(before) <= verified.actions <= checkable
        assert verified.actions + verified.unchecked_actions == policy_steps(after)
        assert "Another version of rtpace made a part" in " ".join(succeed("replay", name, "--verify").split())
    else:
        assert verified.actions == checkable


@pytest.mark.slow
def test_a_run_that_learned_from_a_bad_reading_says_so_and_goes_on(released, caplog):
    name, recorded = "live-glitch", released["runs"]["live-glitch"]
    assert export_digest(name) == recorded["export_sha256"]
    assert "another version of rtpace" in refusal("replay", name, "--verify", status=1)
    assert "angular_speed was 65535" in " ".join(succeed("score", name, "--plant", "glitch.toml").split())
    rtpace.freeze(name, "policy.npz")
    assert "differs from the one that an earlier rtpace learned" in caplog.text
    succeed("run", "glitch.toml", "--out", name, "--resume", "--steps", 315, "--no-tce")
    assert journalled(name) == 315
    assert tomllib.loads(Path(name, "metric.toml").read_text())["metric"]["weights"]["angular_speed"] > 0.1


@pytest.mark.slow
def test_a_study_keeps_its_runs_and_takes_more(released):
    before, results = json.loads(Path("study/study.json").read_text()), list(Path("study/results").iterdir())
    written = [path.stat().st_mtime_ns for path in results]
    assert_keeps(json.loads(succeed(*released["study"].split(), "--json")), before)
    after = json.loads(succeed(*released["study"].split(), "--seeds", 3, "--json"))
    assert [run for run in after["runs"] if run["seed"] < 2] == before["runs"] and len(after["runs"]) == 6
    assert [path.stat().st_mtime_ns for path in results] == written
    assert Path("study/study.html").exists() and not Path("study/study.png").exists()  # which showed two seeds


@pytest.fixture
def hurried(timeouts):
    """Daemons hardly listen for a rival."""
    timeouts(status_every_s=0.05, echoes_to_hold=2, listen_s=0.2)


def end(*daemons):
    for daemon in daemons:
        daemon.terminate()
    for daemon in daemons:
        log = daemon.communicate()[1]
        assert daemon.returncode == 0, log


def wait_beside(daemon, condition):
    assert wait_until(lambda: daemon.poll() is not None or condition()) and daemon.poll() is None, daemon.stderr.read()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exploring", "exploiting"])
def test_a_controller_acts_on_its_saved_policy_and_then_delivers_its_spool(released, mosquitto, hurried, name):
    recorded, controller, learner = released["daemons"][name], f"{name}-controller", f"{name}-learner"
    old_steps, options = recorded["delivered"] + recorded["spooled"], [recorded["plant"], "--broker", mosquitto.url]
    assert (journalled(controller), journalled(learner)) == (old_steps, recorded["delivered"])
    assert json.loads(succeed("score", controller, "--json"))["steps"] == old_steps

    with started("controller", *options, "--out", controller) as acting:
        wait_beside(acting, lambda: journalled(controller) >= old_steps + 50)
        with started("learner", *options, "--out", learner) as learning:
            wait_beside(learning, lambda: journalled(learner) >= old_steps + 50)
            end(acting)
            end(learning)

    alone = f"WHERE plant = 0 ORDER BY boot, sequence LIMIT 50 OFFSET {old_steps}"
    steps = np.array(sql(learner, f"SELECT snapshot, chooser, action, obs_0, obs_1 FROM steps {alone}"))
    assert (steps[:, :2] == (recorded["snapshot"], 0)).all() and recorded["snapshot"] > 0
    if name == "exploiting":
        assert decisions(rtpace.load_policy(f"{learner}.npz"), steps[:, 3:]) == steps[:, 2].tolist()
        assert summary_of(learner)["phases"]["explore_steps"] == 300
    assert journalled(learner) == journalled(controller)
    verified = rtpace.verify(learner)
    assert verified.actions + verified.unchecked_actions == journalled(learner)
    assert verified.actions >= (1 if learner in OTHER_ARITHMETIC else 300)


def test_damaged_settings_are_named_as_damage_and_salvaged(released):
    steps = journalled("virtual")
    raw_sql("virtual", """UPDATE facts SET json = replace(json, '"unrelated"', '"unrelatex"') WHERE name = 'header'""")
    assert "rtpace salvage" in refusal("score", "virtual")
    assert "--plant" in refusal("salvage", "virtual", "--out", "saved")
    succeed("salvage", "virtual", "--out", "saved", "--plant", "chain")
    assert journalled("saved") == steps


@pytest.mark.slow
def test_a_latch_holds_until_an_operator_ends_it(released, mosquitto, hurried):
    options, old_steps = ["rig.toml", "--broker", mosquitto.url], released["latch"]["steps"]
    device = ["pendulum", "--safe-action", "none", "--rate", 50, "--topic", "rtpace/rig", "--broker", mosquitto.url]
    with (
        started("device", *device),
        started("learner", *options, "--out", "rig-learner") as learning,
        started("controller", *options, "--out", "rig-controller") as acting,
    ):
        wait_beside(acting, lambda: "too_fast" in cli("status", *options).out)
        assert journalled("rig-controller") == old_steps
        succeed("start", *options)
        wait_beside(learning, lambda: journalled("rig-learner") > old_steps)
        end(acting, learning)
    verified = rtpace.verify("rig-learner")
    assert verified.actions + verified.unchecked_actions == journalled("rig-learner") > old_steps
