"""Damage is noticed, and what is intact is saved. bench/journal/damage.py does the same at full size."""

import json
import os
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.commands import cli, refusal, steps_of, succeed
from support.damage import PAGE, Victim, cut, dying_at, faults, flip, killed_copy, overwritten, stored_steps
from support.device_rigs import oven
from support.journals import raw_sql, to_format_1

import rtpace
from rtpace.config.setup import prepare
from rtpace.journal import recovery
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.rebuilding import header_of

STEPS = 1200


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """It has four stretches of 300 steps."""
    settings = {"run.plants": 2, "run.rate_hz": 2000, "plant.episode_steps": 50}
    folder = tmp_path_factory.mktemp("sound")
    for part in range(4):
        result = rtpace.run_plant("chain", out=folder, settings=settings | {"run.steps": 150 * (part + 1)}, resume=part)
    return result


@pytest.fixture
def victim(sound):
    return Victim(sound.folder, "scratch")


@pytest.fixture
def copy(sound):
    return Path(shutil.copytree(sound.folder, "copy"))


def without_stretch(victim, number):
    """One byte of its steps is changed."""
    content = victim.files[name := f"journal/{number:08d}.rtz"]
    return {name: content[:-200] + bytes([content[-200] ^ 1]) + content[-199:]}


@pytest.mark.slow
@pytest.mark.parametrize("harm", [cut, overwritten])
def test_no_damage_is_read_silently_and_every_intact_step_is_saved(victim, harm):
    counts = Counter()
    for seed in range(12):
        counts.update(victim.trial(victim.harmed(harm, random.Random(seed))))
    assert not faults(counts)
    assert counts["refused_reads"] and 0 < counts["intact_steps"] < 12 * STEPS


@pytest.mark.slow
def test_any_file_may_be_missing_or_wiped_or_swapped(victim):
    files, counts = victim.files, Counter()
    for name in list(files)[1:]:
        counts.update(victim.trial({name: None}))
        counts.update(victim.trial({name: bytes(100) + files[name][100:]}))
    assert counts["refused_reads"] >= 10
    counts.update(victim.trial({"journal.sqlite": b""}))
    counts.update(victim.trial({name: bytes(100) + files[name][100:] for name in list(files)[1:]}))
    assert len(stored_steps("scratch/saved")) == STEPS
    counts.update(victim.trial({"journal/00000002.rtz": files["journal/00000003.rtz"]}))
    assert not faults(counts) and not counts["no_header"]


COMMANDS = [
    ("export", "{}", "steps.csv"),
    ("freeze", "{}", "policy.npz"),
    ("score", "{}"),
    ("report", "{}"),
    ("evaluate", "{}", "--episodes", "1"),
    ("replay", "{}", "--verify"),
    ("run", "chain", "--virtual", "--steps", "5", "--prior", "{}"),
]


@pytest.mark.slow
def test_each_command_refuses_a_damaged_run_and_takes_the_salvaged_one(victim, sound):
    damaged = victim.damaged(without_stretch(victim, 2))
    for command in COMMANDS:
        assert "rtpace salvage" in refusal(*(word.format(damaged) for word in command)), command
    assert "Saved 900 steps, with 300 lost" in succeed("salvage", damaged, "--out", "saved")
    said = {command[:1]: succeed(*(word.format("saved") for word in command)) for command in COMMANDS}
    assert "300 lost (300 in a damaged journal)" in said["score",]
    assert "cannot be checked" in said["replay",]
    checked = rtpace.verify("saved")
    assert checked.actions >= 300 and checked.actions + checked.unchecked_actions == 900
    returns = json.loads(Path("saved/summary.json").read_text())["plants"][0]["episode_returns"]
    assert returns == np.delete(sound.summary["plants"][0]["episode_returns"], [3, 4, 5]).tolist()

    resumed = json.loads(succeed("run", "--resume", "saved", "--steps", 650, "--json"))
    assert (resumed["steps"], resumed["samples"]["processed"], resumed["samples"]["lost"]) == (1000, 1000, 300)
    assert rtpace.verify("saved").actions >= checked.actions
    assert rtpace.salvage("saved", "again").summary["samples"] == resumed["samples"]


@pytest.mark.slow
def test_checkpoints_outlive_a_loss_so_what_was_learned_stays_and_what_follows_verifies(copy, sound):
    flip(copy / "journal/00000002.rtz", -200)
    rtpace.salvage(copy, "saved")
    assert rtpace.evaluate("saved", episodes=3) == rtpace.evaluate(sound.folder, episodes=3)
    assert rtpace.verify("saved").actions == 900


def test_a_sound_run_is_salvaged_whole_and_never_changed(copy):
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    assert "never changes" in refusal("salvage", copy, "--out", copy / "inner")
    assert succeed("salvage", copy, "--out", "saved").startswith(f"Saved {STEPS:,} steps, with 0 lost.\nThe run is in")
    assert "already holds a run" in refusal("salvage", copy, "--out", "saved")
    assert before == {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}
    np.testing.assert_equal(steps_of("saved"), steps_of(copy))
    assert "Reproduced all" in succeed("replay", "saved", "--verify")
    with Journal(copy, writable=True):
        assert "still writing" in refusal("salvage", copy, "--out", "other")


def test_without_a_header_the_plant_must_be_named(victim):
    damaged = victim.damaged({name: bytes(100) + content[100:] for name, content in victim.files.items()})
    (damaged / "journal.sqlite").unlink()
    assert "--plant" in refusal("salvage", damaged, "--out", "saved")
    assert "fits this plant" in refusal("salvage", damaged, "--out", "saved", "--plant", "hiv")
    assert not Path("saved").exists()
    assert "Lost or outdated facts: header" in succeed("salvage", damaged, "--out", "saved", "--plant", "chain")
    assert stored_steps("saved") == victim.steps
    assert rtpace.verify("saved").actions == 0


@pytest.mark.slow
def test_format_1_is_salvaged_as_far_as_it_can_be_without_checksums(copy):
    to_format_1(copy)
    victim, counts = Victim(copy, "scratch"), Counter()
    content, root = (
        victim.files["journal.sqlite"],
        raw_sql(copy, "SELECT rootpage FROM sqlite_master WHERE name = 'steps'"),
    )
    for start in (0, (root[0][0] - 1) * PAGE, victim.parts[300][1][0][0] // PAGE * PAGE):
        counts.update(victim.trial({"journal.sqlite": overwritten(content, random.Random(0), start=start)}))
    for share in (0.4, 0.7, 0.95):
        counts.update(victim.trial({"journal.sqlite": content[: int(share * len(content))]}))
    assert not faults(counts)
    assert "an earlier format" in succeed("salvage", "scratch/damaged", "--out", "saved")
    with resumed_journal(prepare("chain", {"run.plants": 2}), Path("scratch/damaged"), "learner"):
        assert stored_steps("scratch/damaged") == stored_steps("saved")
    assert len(list(Path("scratch/damaged").glob("damaged-*/journal.sqlite"))) == 1


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE steps SET sequence = 9999 WHERE sequence = 149",
        "DELETE FROM steps WHERE sequence = 0",
        "DELETE FROM steps WHERE plant = 1",
        "DELETE FROM intake WHERE position = 50",
        "DELETE FROM snapshots WHERE number = 2",
    ],
)
def test_a_row_that_format_1_lacks_is_noticed(copy, change):
    to_format_1(copy)
    raw_sql(copy, change)
    assert "rtpace salvage copy --out" in refusal("export", copy, "steps.csv")


@pytest.mark.parametrize("place", [20, 50_000], ids=["head", "middle"])
def test_a_damaged_log_does_not_silently_drop_what_came_after(sound, place):
    with Journal(sound.folder) as source, Journal.create(Path(), source.header) as journal:
        for steps in source.steps_after({}):
            for start in range(0, len(steps), 10):
                journal.add_steps(steps[start : start + 10])
        flip(killed_copy(journal, "killed") / "journal/00000001.log", place)
    assert "rtpace salvage" in refusal("export", "killed", "steps.csv")
    summary = rtpace.salvage("killed", "saved").summary
    assert summary["steps"] == STEPS - summary["salvage"]["lost_steps"] == STEPS - 10 * (place > 20)


@pytest.mark.slow
def test_a_run_with_a_torn_end_resumes_and_keeps_the_damaged_file(victim):
    torn = {"journal/00000004.rtz": victim.files["journal/00000004.rtz"][:-100]}
    folder = victim.damaged(torn)
    reply = cli("run", "--resume", folder, "--steps", 700, "--json")
    assert reply.status == 0 and json.loads(reply.out)["samples"]["produced"] == 1400
    assert [path.read_bytes() for path in folder.glob("damaged-*/*.rtz")] == list(torn.values())
    assert victim.intact(torn) <= set(stored_steps(folder))


@pytest.mark.slow
def test_recovery_survives_a_kill_at_any_point(victim):
    changes, setup = without_stretch(victim, 2), prepare("chain", None)
    for moment in range(100):
        folder = victim.damaged(changes)
        with dying_at(moment) as left:
            recovery.recover(folder / "journal.sqlite", setup.header, "learner", lambda _: None)
        assert header_of(folder).spec == setup.header.spec
        with resumed_journal(setup, folder, "learner") as journal:
            assert set(stored_steps(folder)) == victim.intact(changes) and journal.fact("salvage")["lost_steps"] == 300
        assert set(changes.values()) <= {path.read_bytes() for path in folder.glob("damaged-*/*.rtz")}
        if left[0] >= 0:
            break
    assert 5 < moment < 99


@pytest.mark.parametrize("role", ["controller", "learner"])
@pytest.mark.parametrize("lost", ["nothing", "an older fact", "memory", "log", "all"])
def test_a_rig_whose_memory_may_be_lost_is_stopped(role, lost, caplog):
    memory, folder = {"stopped": False, "latched_limits": {"0": ["hot"]}}, Path("state")
    with resumed_journal(oven(), folder, role) as journal:
        journal.set_fact("note", "older")
        journal.set_fact("memory", memory)
    content = (log := folder / "journal/00000001.log").read_bytes()
    damaged = {
        "nothing": content[:-10],
        "an older fact": content.replace(b"older", b"elder"),
        "memory": content.replace(b"hot", b"not"),
    }
    log.write_bytes(damaged.get(lost, b""))
    if lost == "all":
        (folder / "journal.sqlite").write_bytes(b"")
    is_kept = lost in ("nothing", "an older fact")
    with resumed_journal(oven(), folder, role) as journal:
        assert journal.fact("memory") == (memory if is_kept else {"stopped": True})
    assert ("STOPPED" in caplog.text) != is_kept


def test_checkpoints_are_kept_when_the_journal_that_they_follow_is_lost(copy):
    before = {path.name: path.read_bytes() for path in copy.glob("checkpoints/*")}
    shutil.rmtree(copy / "journal")
    with resumed_journal(prepare("chain", {"run.plants": 2}), copy, "learner"):
        assert before and {path.name: path.read_bytes() for path in copy.glob("damaged-*/checkpoints/*")} == before


def test_stray_files_among_the_stretches_and_checkpoints_cause_no_hang(copy):
    os.mkfifo(copy / "journal/00000099.log")
    os.mkfifo(copy / "checkpoints/learner0-000000000001-000000001")
    (copy / "checkpoints/learner0-000000000002-000000001").write_text("[" * 50_000)
    succeed("freeze", copy, "policy.npz")
    (copy / "journal/20270102093000.log").write_text("mine")
    assert "rtpace salvage" in refusal("export", copy, "steps.csv")
    assert rtpace.salvage(copy, "saved").summary["steps"] == STEPS
