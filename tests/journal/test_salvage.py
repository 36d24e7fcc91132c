"""Damage is noticed, and what is intact is saved. bench/journal/damage.py does the same at full size."""

import json
import random
import shutil
import struct
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.commands import cli, refusal, steps_of, succeed
from support.damage import PAGE, Victim, cut, faults, killed_copy, overwritten, values
from support.device_rigs import oven
from support.journals import raw_sql, to_format_1

import rtpace
from rtpace.config.setup import prepare
from rtpace.journal import recovery
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.store.journal import Journal, read_run
from rtpace.journal.store.remains import header_of

STEPS = 1200


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    settings = {"run.steps": STEPS // 2, "run.plants": 2, "run.rate_hz": 2000, "plant.episode_steps": 50}
    return rtpace.run_plant("chain", out=tmp_path_factory.mktemp("sound"), settings=settings)


@pytest.fixture
def victim(sound):
    return Victim(sound.folder, "scratch")


@pytest.fixture
def copy(sound):
    return Path(shutil.copytree(sound.folder, "copy"))


def without_step(victim, row):
    """One byte of it is changed."""
    place = victim.spans[row][0][1] - 1
    return victim.content[:place] + bytes([victim.content[place] ^ 1]) + victim.content[place + 1 :]


@pytest.mark.slow
@pytest.mark.parametrize("harm", [cut, overwritten])
def test_no_damage_is_read_silently_and_every_intact_step_is_saved(victim, harm):
    counts = Counter()
    for seed in range(15):
        counts.update(victim.trial(harm(victim.content, random.Random(seed))))
    assert not faults(counts)
    assert counts["refused_reads"] and 0 < counts["intact_steps"] < 15 * STEPS


@pytest.mark.slow
def test_any_page_may_be_wiped_or_swapped_and_so_may_the_start(victim):
    content, counts = victim.content, Counter()
    pages = [content[start : start + PAGE] for start in range(0, len(content), PAGE)]
    leaves = [number for number, page in enumerate(pages) if page[0] == 10]
    for number in [number for number, page in enumerate(pages) if number < 4 or page[0] in (2, 5)]:
        counts.update(victim.trial(b"".join([*pages[:number], bytes(PAGE), *pages[number + 1 :]])))
    counts.update(victim.trial(bytes(8 * PAGE) + content[8 * PAGE :]))
    counts.update(victim.trial(content[:-PAGE]))
    first, second = leaves[len(leaves) // 2 :][:2]
    pages[first], pages[second] = pages[second], pages[first]
    counts.update(victim.trial(b"".join(pages)))
    assert len(read_run(Path("scratch/saved")).steps) == STEPS
    assert not faults(counts) and not counts["no_header"]


class Wide(rtpace.Plant):
    """Its steps spill over into other pages."""

    observations = tuple(f"x{index}" for index in range(64))
    actions = ("a", "b")
    reward_range = (0, 1)

    def reset(self, rng):
        return rng.normal(size=64)

    def step(self, observation, action, rng):
        return np.append(-0.0, rng.normal(size=63)), 0.5, False


def test_wide_steps_and_negative_zeros_are_saved():
    settings = {"run.virtual": True, "run.steps": 20, "metric.radius": 1, "metric.lipschitz": 1, "tce.enabled": False}
    victim = Victim(rtpace.run_plant(Wide, out="wide", settings=settings).folder, "scratch")
    counts = victim.trial(without_step(victim, 7))
    assert not faults(counts) and counts["intact_steps"] == 19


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
    damaged = victim.damaged(without_step(victim, 320))
    for command in COMMANDS:
        assert "rtpace salvage" in refusal(*(word.format(damaged) for word in command)), command
    assert f"Saved {STEPS - 1:,} steps, with 1 lost" in succeed("salvage", damaged, "--out", "saved")
    said = {command[:1]: succeed(*(word.format("saved") for word in command)) for command in COMMANDS}
    assert "1 lost (1 in a damaged journal)" in said["score",]
    assert "Reproduced the first" in said["replay",] and "cannot be checked" in said["replay",]
    checked = rtpace.verify("saved")
    assert checked.actions > 0 and checked.actions + checked.unchecked_actions == STEPS - 1
    returns = json.loads(Path("saved/summary.json").read_text())["plants"][0]["episode_returns"]
    assert returns == np.delete(sound.summary["plants"][0]["episode_returns"], 320 // 50).tolist()

    resumed = json.loads(succeed("run", "--resume", "saved", "--steps", 650, "--json"))
    assert (resumed["steps"], resumed["samples"]["processed"], resumed["samples"]["lost"]) == (1300, 1300, 1)
    assert rtpace.verify("saved").actions == checked.actions
    assert rtpace.salvage("saved", "again").summary["samples"] == resumed["samples"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "UPDATE steps SET reward = 0.25 WHERE sequence = 7",
        "UPDATE steps SET sequence = 9999 WHERE sequence = 599",
        "DELETE FROM steps WHERE sequence = 0",
        "DELETE FROM steps WHERE plant = 1",
        "DELETE FROM intake WHERE position = (SELECT max(position) FROM intake)",
        "UPDATE intake SET samples = zeroblob(length(samples)) WHERE position = 0",
        "DELETE FROM snapshots WHERE number = (SELECT max(number) FROM snapshots)",
        "UPDATE snapshots SET units = 99 WHERE number = 2",
        "DELETE FROM costs WHERE plant = 1",
        "UPDATE costs SET plant = 5 WHERE plant = 1",
        "UPDATE facts SET json = replace(json, '0.95', '0.96')",
        "DELETE FROM tally",
        "PRAGMA user_version = 1",
    ],
)
def test_a_row_that_is_changed_or_missing_is_noticed(copy, change):
    raw_sql(copy, change)
    assert "rtpace salvage copy --out" in refusal("export", copy, "steps.csv")


def test_a_sound_run_is_salvaged_whole_and_never_changed(copy):
    before = {path: path.read_bytes() for path in copy.iterdir()}
    assert "never changes" in refusal("salvage", copy, "--out", copy / "inner")
    assert succeed("salvage", copy, "--out", "saved").startswith(f"Saved {STEPS:,} steps, with 0 lost.\nThe run is in")
    assert "already holds a run" in refusal("salvage", copy, "--out", "saved")
    assert before == {path: path.read_bytes() for path in copy.iterdir()}
    np.testing.assert_equal(steps_of("saved"), steps_of(copy))
    assert "Reproduced all" in succeed("replay", "saved", "--verify")
    with Journal(copy, writable=True):
        assert "still writing" in refusal("salvage", copy, "--out", "other")


def test_without_a_header_the_plant_must_be_named(victim):
    damaged = victim.damaged(victim.content.replace(b'"spec"', b'"spek"'))
    assert "--plant" in refusal("salvage", damaged, "--out", "saved")
    assert "fits this plant" in refusal("salvage", damaged, "--out", "saved", "--plant", "hiv")
    assert not Path("saved").exists()
    assert "Lost or outdated facts: header" in succeed("salvage", damaged, "--out", "saved", "--plant", "chain")
    assert values(read_run(Path("saved")).steps) == victim.steps
    assert rtpace.verify("saved").actions == 0


@pytest.mark.slow
def test_format_1_is_salvaged_as_far_as_it_can_be_without_checksums(copy):
    to_format_1(copy)
    victim, counts = Victim(copy, "scratch"), Counter()
    root = raw_sql(copy, "SELECT rootpage FROM sqlite_master WHERE name = 'steps'")[0][0]
    for start in (0, (root - 1) * PAGE, victim.spans[300][0][0] // PAGE * PAGE):
        counts.update(victim.trial(overwritten(victim.content, random.Random(0), start=start)))
    for share in (0.4, 0.7, 0.95):
        counts.update(victim.trial(victim.content[: int(share * len(victim.content))]))
    assert not faults(counts)
    assert "no checksums" in succeed("salvage", "scratch/damaged", "--out", "saved")


@pytest.mark.parametrize("place", [20, 200, 50_000], ids=["header", "first frame", "middle"])
def test_a_damaged_log_does_not_silently_drop_what_came_after(sound, place):
    record = read_run(sound.folder)
    with Journal.create(Path(), record.header) as journal:
        for start in range(0, STEPS, 100):
            journal.add_steps(record.steps[start : start + 100])
        log = killed_copy(journal, "killed") / "journal.sqlite-wal"
    assert struct.unpack(">I", log.read_bytes()[8:12]) == (PAGE,) and log.stat().st_size > 100_000
    assert len(read_run(Path(shutil.copytree("killed", "whole"))).steps) == STEPS
    log.write_bytes(overwritten(log.read_bytes(), random.Random(0), start=place))
    assert "journal.sqlite-wal" in refusal("export", "killed", "steps.csv")
    summary = rtpace.salvage("killed", "saved").summary
    assert summary["steps"] == STEPS - summary["salvage"]["lost_steps"] >= STEPS - 2


@pytest.mark.slow
def test_a_run_with_a_torn_end_resumes_and_keeps_the_damaged_file(victim):
    torn = victim.content[: -PAGE * 6 - 100]
    folder = victim.damaged(torn)
    reply = cli("run", "--resume", folder, "--steps", 700, "--json")
    assert reply.status == 0 and json.loads(reply.out)["steps"] == 1400
    assert [path.read_bytes() for path in folder.glob("damaged-*/journal.sqlite")] == [torn]
    assert victim.intact(torn) <= set(values(read_run(folder).steps))


@pytest.mark.slow
@pytest.mark.parametrize("renames", range(5))
def test_recovery_survives_a_kill_at_each_rename(victim, renames, monkeypatch):
    folder, setup = victim.damaged(without_step(victim, 5)), prepare("chain", None)
    (folder / "journal.sqlite-wal").touch()
    left = [renames]

    def mortal(real):
        def call(source, target):
            if source.exists():
                left[0] -= 1
            if left[0] < 0:
                raise KeyboardInterrupt
            return real(source, target)

        return call

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", mortal(Path.rename))
        patch.setattr(Path, "replace", mortal(Path.replace))
        recovery.recover(folder / "journal.sqlite", setup.header, "learner", True)
    assert header_of(folder).spec == setup.header.spec
    with resumed_journal(setup, folder, "learner") as journal:
        assert len(journal.read().steps) == STEPS - 1
    assert [path.read_bytes() for path in folder.glob("damaged-*/journal.sqlite")] == [without_step(victim, 5)]


@pytest.mark.parametrize("role", ["controller", "learner"])
@pytest.mark.parametrize("lost", ["nothing", "memory", "tally", "all"])
def test_a_rig_whose_memory_may_be_lost_is_stopped(role, lost, caplog):
    memory, folder = {"stopped": False, "latched_limits": {"0": ["hot"]}}, Path("state")
    with resumed_journal(oven(), folder, role) as journal:
        journal.set_fact("memory", memory)
    content = (folder / "journal.sqlite").read_bytes()
    damaged = {
        "nothing": content[:-100],
        "memory": content.replace(b"hot", b"not"),
        "tally": content.replace(b'"absent"', b'"abzent"'),
        "all": b"",
    }
    (folder / "journal.sqlite").write_bytes(damaged[lost])
    with resumed_journal(oven(), folder, role) as journal:
        expected = {"nothing": memory, "tally": memory | {"stopped": True}}.get(lost, {"stopped": True})
        assert journal.fact("memory") == expected
    assert ("STOPPED" in caplog.text) == (lost != "nothing")
