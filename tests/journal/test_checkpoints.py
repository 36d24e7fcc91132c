"""Restarts, frozen policies and verifying from checkpoints, and runs that outlive their oldest steps."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.commands import refusal, succeed
from support.damage import flip
from support.rooms import Room

import rtpace
from rtpace.config.setup import prepare
from rtpace.cython_ext.tracking import Drive
from rtpace.journal.checkpoints import Checkpoints
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.tally import Dropped
from rtpace.learners.pac.units import UnitRecipe

pytestmark = pytest.mark.slow

STEPS = 13_000
SETTINGS = {
    "run.virtual": True,
    "run.steps": STEPS // 2,
    "run.plants": 2,
    "run.rate_hz": 100,
    "run.update_every": 50,
    "learner.local_model": False,
    "tce.enabled": False,
    "journal.max_megabytes": 2,  # which makes stretches and checkpoints frequent
}
KEPT_S = 15


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return rtpace.run_plant("pendulum", out=tmp_path_factory.mktemp("whole"), settings=SETTINGS)


@pytest.fixture(scope="module")
def trimmed(tmp_path_factory):
    settings = SETTINGS | {"journal.keep_days": KEPT_S / 86_400}
    return rtpace.run_plant("pendulum", out=tmp_path_factory.mktemp("trimmed"), settings=settings)


def copy_of(run):
    folder = Path(shutil.copytree(run.folder, "copy"))
    return folder, sorted(folder.glob("checkpoints/learner0-*"))


def frozen(folder):
    return {name: array.tolist() for name, array in rtpace.freeze(folder, "p.npz").held.policy.arrays().items()}


def restarted(folder, settings=SETTINGS):
    """Its policy, its last snapshot's number, and the first sample that it read."""
    with resumed_journal(prepare("pendulum", settings), folder, "learner") as journal:
        learner, read = JournalledLearner(journal, 0), []
        learner.resume(read.append)
        assert learner.publisher.processed == STEPS == sum(last + 1 for last in learner.publisher.includes.values())
        policy = {name: array.tolist() for name, array in learner.publisher.learner.policy.arrays().items()}
        return policy, learner.publisher.published, min(read, default=STEPS)


def test_a_restart_reads_only_what_came_after_the_newest_sound_checkpoint(whole, caplog):
    (folder, checkpoints), snapshots = copy_of(whole), whole.summary["learner"]["snapshots"]
    policy, *rest = restarted(folder)
    assert rest == [snapshots, STEPS] and len(checkpoints) > 3
    for newest, before in zip(checkpoints[:-3:-1], checkpoints[-2::-1], strict=False):
        flip(newest, -50)
        assert restarted(folder) == (policy, snapshots, int(before.name.split("-")[1]))
        assert f"{newest.name} is passed over" in caplog.text and frozen(folder) == frozen(whole.folder)
    shutil.rmtree(folder / "checkpoints")
    assert frozen(folder) == frozen(whole.folder)
    again, *rest = restarted(folder)
    assert rest == [snapshots + 1, 0] and again["points"] == policy["points"]
    assert rtpace.verify(folder).actions == STEPS


def test_verifying_works_from_the_start_and_from_any_checkpoint(whole):
    folder, checkpoints = copy_of(whole)
    verified, steps = rtpace.verify(folder), rtpace.load_run(folder).steps
    assert (verified.actions, verified.checkpoints, verified.from_checkpoints) == (STEPS, len(checkpoints), 0)
    for checkpoint in checkpoints[1::2]:
        _, samples, snapshot = checkpoint.name.split("-")
        part = rtpace.verify(checkpoint)
        assert part.snapshots == verified.snapshots - int(snapshot)
        assert part.actions == (steps["snapshot"][int(samples) :] >= int(snapshot)).sum()
    assert "began at 1 checkpoint" in succeed("replay", checkpoints[-2], "--verify")
    flip(checkpoints[0], -50)
    assert "not a sound checkpoint" in refusal("replay", checkpoints[0], "--verify")


def test_a_checkpoint_with_other_values_fails_to_verify(whole):
    folder, _ = copy_of(whole)
    with Journal(folder) as journal:
        saves = Checkpoints(journal, 0).saves
        older, newer = saves.usable()[1:3]
        state = saves.read(older)
        state["publisher"]["published"] = newer.marks[0].snapshots
        saves.write(newer.marks, state, kept=99)
    assert f"{newer.path.name} does not hold what" in refusal("replay", folder, "--verify", status=1)


def test_verifying_says_that_another_version_made_a_checkpoint(whole):
    _, checkpoints = copy_of(whole)
    with mock.patch.object(UnitRecipe, "arithmetic", UnitRecipe.arithmetic + 1):
        assert "Another version of rtpace made a checkpoint" in succeed("replay", checkpoints[-2], "--verify")


def without_storage(summary):
    return summary | {"samples": summary["samples"] | {"expired": 0, "discarded": 0}}


def test_with_a_retention_the_oldest_steps_go_and_nothing_else_changes(whole, trimmed):
    steps, kept = (rtpace.load_run(run.folder).steps for run in (whole, trimmed))
    expired = trimmed.summary["samples"]["expired"]
    assert 0 < expired == STEPS - len(kept["step"]) <= STEPS - 2 * 100 * KEPT_S
    np.testing.assert_equal(kept["obs_0"], steps["obs_0"][expired:])
    assert without_storage(trimmed.summary) == whole.summary
    assert frozen(trimmed.folder) == frozen(whole.folder)
    verified = rtpace.verify(trimmed.folder)
    assert verified.actions > 1000 and verified.actions + verified.unchecked_actions == len(kept["step"])
    assert 0 < verified.from_checkpoints + verified.checkpoints < len(list(trimmed.folder.glob("checkpoints/l*")))
    folder, _ = copy_of(trimmed)
    assert json.loads(succeed("score", folder, "--json"))["steps"] == STEPS
    assert f"{STEPS:,} steps" in rtpace.write_report(folder).read_text()


def test_checkpoints_are_spread_over_the_steps_that_are_left_so_most_of_those_verify():
    settings = SETTINGS | {"run.steps": 25_000, "run.update_every": 1000, "journal.keep_days": 80 / 86_400}
    rtpace.run_plant("pendulum", out="run", settings=settings | {"journal.max_megabytes": 1000})
    verified = rtpace.verify("run")
    assert verified.actions > 10_000 > verified.unchecked_actions


def test_other_settings_are_given_what_the_learner_remembers_of_steps_that_are_gone(whole, trimmed):
    settings = SETTINGS | {"metric.radius": 0.2}
    from_memory = restarted(folder := copy_of(trimmed)[0], settings)[0]
    assert rtpace.verify(folder).actions > 1000
    shutil.rmtree(folder)
    assert from_memory["points"] == restarted(copy_of(whole)[0], settings)[0]["points"]


def test_a_full_journal_keeps_its_steps_and_learning_goes_on():
    settings = SETTINGS | {"run.steps": 50_000, "run.update_every": 1000, "journal.max_megabytes": 1}
    summary = rtpace.run_plant("pendulum", out="full", settings=settings).summary
    kept = rtpace.load_run("full").steps
    assert (summary["status"], summary["samples"]["processed"], summary["samples"]["expired"]) == ("done", 100_000, 0)
    assert 0 < summary["samples"]["discarded"] == 100_000 - len(kept["step"])
    assert (np.diff(kept["time_s"][:50_000]) < 0.011).all() and kept["time_s"][0] == 0
    assert sum(path.stat().st_size for path in Path("full/journal").iterdir()) < 1.45e6
    assert rtpace.verify("full").actions > 50_000


@pytest.fixture
def own_plant():
    """Unlike the preset, it has no metric."""
    Path("plant.py").write_text("from rtpace.sim.pendulum import Pendulum\nclass Own(Pendulum): pass")
    Path("own.toml").write_text('plant.class = "plant.py:Own"\nrun.rate_hz = 100\nlearner.gamma = 0.95')
    return "own.toml"


def resumed(plant, settings, order=None):
    with resumed_journal(prepare(plant, settings), Path("run"), "learner") as journal:
        journal.set_fact("phase", order)
        (learner := JournalledLearner(journal, 0)).resume()
        return learner.publisher


def note_a_lost_step():
    with Journal(Path("run"), writable=True) as journal:
        journal.append(Dropped(discarded=1, steps=1).batch())


BRIEF = SETTINGS | {"run.steps": 500, "run.plants": 1, "journal.max_megabytes": 1}


@pytest.mark.parametrize("has_holes", [False, True])
def test_a_plant_that_exploits_does_so_with_a_tuned_metric_after_a_change_of_settings(own_plant, has_holes):
    rtpace.run_plant(own_plant, out="run", settings=BRIEF)
    if has_holes:
        note_a_lost_step()
    publisher = resumed(own_plant, BRIEF | {"learner.tolerance": 0.02}, "exploit")
    weights = [axis.weight for axis in publisher.epoch.recipe.metric.axes]
    assert publisher.epoch.exploits and weights[0] != weights[1]


def test_with_no_checkpoint_a_frozen_policy_whose_steps_have_expired_is_learned_from_later_ones(caplog):
    settings = SETTINGS | {"run.steps": 4500, "phases.explore_steps": 200, "journal.keep_days": 5 / 86_400}
    assert rtpace.run_plant("pendulum", out="run", settings=settings).summary["samples"]["expired"] > 300
    shutil.rmtree("run/checkpoints")
    assert len(frozen("run")["points"]) > 50 and "no checkpoint fits" in caplog.text
    assert (publisher := resumed("pendulum", settings)).epoch.exploits and publisher.units > 50


ROOM = {"goal.track.temperature.to": 21, "run.virtual": True, "run.steps": 200, "tce.enabled": False}


def test_a_goals_new_costs_are_planned_for_though_steps_are_gone():
    rtpace.run_plant(Room, out="run", settings=ROOM)
    (before,) = resumed(Room, ROOM).learner.policy.strategies.values()
    note_a_lost_step()
    (after,) = resumed(Room, ROOM | {"goal.costs.power.use": 1000}).learner.policy.strategies.values()
    assert after.drives[0, Drive.O_USE] > before.drives[0, Drive.O_USE]


def test_the_papers_learner_takes_over_from_the_model_learner_though_steps_are_gone(own_plant):
    settings = {"run.virtual": True, "run.steps": 220, "run.update_every": 1000, "tce.enabled": False}
    rtpace.run_plant(own_plant, out="run", settings=settings)
    note_a_lost_step()
    assert resumed(own_plant, settings | {"learner.algorithm": "concurrent"}).units > 20


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({"run.rate_hz": 100}, 2**23 // 128),
        ({"run.rate_hz": 20_000}, 200_000),
        ({"run.rate_hz": 100, "run.plants": 1024}, 2**26 // 128),
        ({"run.virtual": True}, 2**26 // 128),
        ({"run.virtual": True, "journal.max_megabytes": 16}, None),
    ],
)
def test_the_first_checkpoint_waits_for_8_mib_and_ten_seconds_unless_room_is_short(settings, steps):
    header = prepare("pendulum", settings).header
    steps = steps or -(-header.config.journal.max_bytes // 16 // 128)
    assert header.layout.dtype.itemsize == 128
    Path("run").mkdir()
    with Journal.create(Path("run"), header) as journal:
        learner = JournalledLearner(journal, 0)
        learner.publisher.processed = steps - 1
        assert learner.due_checkpoint() is None
        learner.publisher.processed = steps
        assert learner.due_checkpoint() is not None
