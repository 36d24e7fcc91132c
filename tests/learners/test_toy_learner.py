"""A learner from another package gets real time, verifying, freezing and reports with no change to rtpace."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import toy_learner
from support.commands import install, refusal, run, steps_of, succeed
from support.pages import Page

import rtpace
from rtpace.config.setup import prepare
from rtpace.core.snapshot import HeldPolicy
from rtpace.learners.publisher import Publisher
from rtpace.learners.registry import recipe_type
from rtpace.sim.chain import Chain

SOURCE = Path(toy_learner.__file__)


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    install(toy_learner.Toy, tmp_path, monkeypatch)
    Path("toy.toml").write_text('plant.class = "rtpace.sim.chain:Chain"\nlearner.algorithm = "toy"\n')


def best_actions(folder):
    """By value iteration on the exported steps."""
    steps = steps_of(folder)
    states, actions, reached = (steps[name].astype(int) for name in ("obs_0", "action", "next_obs_0"))
    q, counts = np.zeros((2, Chain().states, 2))
    np.add.at(counts, (states, actions), 1)
    for _ in range(200):
        ahead, q = steps["reward"] + 0.95 * q.max(axis=1)[reached], np.zeros_like(counts)
        np.add.at(q, (states, actions), ahead / counts[states, actions])
    return q.argmax(axis=1).tolist()


def test_it_is_short():
    assert len(SOURCE.read_text().splitlines()) < 80


@pytest.mark.slow
def test_it_runs_in_real_time_verifies_freezes_and_reports():
    result = run("toy.toml", "--steps", 2000, "--rate", 1000, "--set", "learner.known_after=30")
    summary, folder = result.summary, result.folder
    assert (summary["algorithm"], summary["samples"]["lost"], summary["tce"]["reference"]) == ("toy", 0, "exact")
    assert 0 < summary["delay"]["steps"] <= 2000
    assert rtpace.verify(folder).actions == 2000

    succeed("freeze", folder, "toy.npz")
    policy = rtpace.load_policy("toy.npz")
    assert [policy.decide([state]) for state in range(Chain().states)] == best_actions(folder)
    assert "only for a learned policy of units" in refusal("freeze", folder, "toy.c")
    of_file = rtpace.evaluate("toy.npz", plant="toy.toml", episodes=5)
    assert of_file == rtpace.evaluate(folder, episodes=5)

    page = Page.of_file(rtpace.write_report(folder))
    assert {"learning", "tce", "delay", "units", "policy"} <= page.charts.keys() and "toy" in page.text


@pytest.mark.slow
def test_it_exploits_resumes_and_replays():
    first = run("toy.toml", "--steps", 600, "--rate", 1000, "--explore-steps", 300, "--set", "tce.reference=learned")
    assert first.summary["tce"]["reference"] == "learned"
    summary = json.loads(succeed("run", first.folder, "--resume", "--steps", 800, "--json"))
    assert summary["steps"] == 800 and summary["phases"]["exploit_steps"] >= 200
    assert rtpace.verify(first.folder).actions == 800
    assert rtpace.replay(first.folder, out="again").summary["replay"]["what_if"]["states_compared"] == 800


def test_its_settings_are_its_own():
    assert "did you mean learner.known_after?" in refusal("run", "toy.toml", "--set", "learner.known_afer=3")
    assert "learner.max_units is not a setting" in refusal("run", "toy.toml", "--set", "learner.max_units=3")
    assert "learner.known_after is not a setting" in refusal("run", "chain", "--set", "learner.known_after=3")
    assert "discretised, toy" in refusal("run", "chain", "--algorithm", "toys")


def test_a_snapshot_stays_as_published_when_a_learner_works_in_place():
    """Otherwise a controller in virtual time would see new values before its delay is over."""
    header = prepare("toy.toml").header
    publisher = Publisher(header.task, header.epoch)
    snapshot, line = publisher.publish()
    publisher.learner.policy.q += 1
    assert snapshot.digest() == line.digest


def test_a_preset_or_a_run_can_switch_to_it_and_back():
    Path("both.toml").write_text('plant.class = "rtpace.sim.chain:Chain"\ntoy.learner.known_after = 9\n')
    assert prepare("both.toml").header.epoch.recipe.name == "concurrent"
    assert prepare("both.toml", {"learner.algorithm": "toy"}).header.epoch.recipe.known_after == 9
    folder = run("chain", "--virtual", "--steps", 50, "--no-tce", "--set", "learner.max_units=99").folder
    toy = rtpace.replay(folder, out="toy", settings={"learner.algorithm": "toy"})
    back = rtpace.replay(toy.folder, out="back", settings={"learner.algorithm": "cpace"})
    assert (toy.summary["algorithm"], back.summary["algorithm"]) == ("toy", "cpace")


class Needy(toy_learner.ToySettings):
    needed: int


def test_a_required_setting_or_a_broken_package_is_named(monkeypatch):
    Path("site/toy-1.dist-info/entry_points.txt").write_text(
        "[rtpace.learners]\nneedy = toy_learner:Toy\nbroken = gone:X\n"
    )
    assert "No module named 'gone'" in refusal("run", "chain", "--algorithm", "broken")
    monkeypatch.setattr(recipe_type("needy"), "settings", Needy)
    with pytest.raises(rtpace.InputError, match=r"learner\.needed is missing"):
        prepare("chain", {"learner.algorithm": "needy"})


@pytest.mark.slow
def test_without_its_package_nothing_is_taken_for_damage():
    folder = run("toy.toml", "--steps", 50, "--rate", 1000, "--no-tce").folder
    rtpace.freeze(folder, "toy.npz")
    Path("site/toy-1.dist-info/entry_points.txt").unlink()
    journal = (folder / "journal.sqlite").read_bytes()
    for command in (
        ["score", folder],
        ["salvage", folder, "--out", "saved"],
        ["freeze", "toy.npz", "again.npz"],
        ["run", "chain", "--resume", "--out", folder],
    ):
        done = subprocess.run([sys.executable, "-m", "rtpace", *command], capture_output=True, text=True, check=False)
        assert done.returncode == 2 and "'toy', not one of those installed" in done.stderr
    assert (folder / "journal.sqlite").read_bytes() == journal


def test_a_policy_that_is_being_saved_stays_whole_when_the_next_snapshot_is_applied_in_place():
    held = HeldPolicy(prepare("toy.toml").header.epoch)
    whole = held.whole()
    before = whole.digest()
    held.policy.q += 1
    assert whole.digest() == before
