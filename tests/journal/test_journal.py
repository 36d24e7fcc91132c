"""The journal's one writer, its readers, full disks and format 1."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support.commands import refusal, run, steps_of, succeed
from support.damage import dying_at, flip, killed_copy
from support.forked import Forked
from support.journals import raw_sql, to_format_1
from support.pausing import run_with_pause

import rtpace
from rtpace.config.setup import prepare
from rtpace.journal import recovery
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.store.frames import Batch
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.relay import Relay, RelayedJournal


@pytest.fixture
def chain():
    return run("chain", "--virtual", "--steps", 300, "--no-tce").folder


@pytest.mark.slow
@pytest.mark.parametrize("moment", [0.0, 1, 100, 200], ids=["launch", "first step", "middle", "last step"])
def test_a_paused_learner_costs_no_step(moment):
    summary, state = run_with_pause("run", moment, 1.5, steps=200)
    assert state != "over"
    assert (summary["status"], summary["steps"], summary["samples"]["processed"]) == ("done", 200, 200)
    assert rtpace.verify("run").actions == 200
    assert sorted(os.listdir("run")) == ["checkpoints", "journal", "journal.sqlite", "summary.json"]


def test_a_relay_holds_back_what_names_an_unwritten_step(chain):
    steps = next(Journal(chain).steps_after({}))
    with Relay() as relay, RelayedJournal(chain, relay.their_pipe) as journal:
        parts = [Batch.of_learner(0, start, steps[start : start + 2], np.ones(2, bool), []) for start in (0, 2, 4)]
        for part in parts:
            journal.show_life()
            journal.append(part)
        relay.receive()
        assert relay.take(steps[5].tobytes() + steps[3].tobytes(), steps.itemsize) == parts[0]
        assert relay.take(b"", steps.itemsize) == Batch(intake=parts[1].intake + parts[2].intake)
        assert relay.take(b"", steps.itemsize) == Batch()


def test_a_folder_has_one_writer_and_is_scored_meanwhile(chain):
    with Journal(chain, writable=True) as journal:
        with pytest.raises(rtpace.InputError, match="already running"):
            Journal(chain, writable=True)
        with journal.writing():
            total = json.loads(succeed("score", chain, "--json"))["tce"]["total"]
    assert steps_of(chain)["tce"].sum() == pytest.approx(total)
    flip(chain / "scores/costs-00000000", 40)
    assert "rtpace score" in refusal("export", chain, "steps.csv")


def test_a_program_that_has_locked_the_database_holds_up_nothing(chain):
    with contextlib.closing(sqlite3.connect(chain / "journal.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert json.loads(other.execute("SELECT json FROM facts WHERE name = 'header'").fetchone()[0])["seed"] == 0
        with resumed_journal(prepare("chain", None), chain, "learner") as journal:
            journal.set_fact("note", 1)
        assert Journal(chain).fact("note") == 1 and rtpace.verify(chain).actions == 300


READ_AS_NOBODY = """
import os, sys, pathlib, encodings.utf_8, rtpace
rtpace.load_run(sys.argv[2])  # imports all that reading needs
if os.geteuid() == 0:
    os.setuid(65534)
assert not os.access(sys.argv[1], os.W_OK)
print(len(rtpace.load_run(sys.argv[1]).steps["step"]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_old", [False, True])
def test_a_killed_run_opens_from_a_read_only_folder(chain, is_old):
    with tempfile.TemporaryDirectory() as scratch:
        if is_old:  # its newest change is in SQLite's log, whose index is gone
            to_format_1(chain)
            with contextlib.closing(sqlite3.connect(chain / "journal.sqlite", isolation_level=None)) as db:
                db.executescript("PRAGMA journal_mode = WAL; INSERT INTO facts VALUES ('note', '1')")
                folder = Path(shutil.copytree(chain, Path(scratch, "killed"), ignore=shutil.ignore_patterns("*-shm")))
        else:
            with Journal.create(Path(), Journal(chain).header) as journal:
                journal.add_steps(next(Journal(chain).steps_after({})))
                folder = killed_copy(journal, Path(scratch, "killed"))
        for path in (*folder.rglob("*"), folder, Path(scratch)):
            path.chmod(0o555)
        environment = os.environ | {"TMPDIR": "/tmp"}
        assert (
            subprocess.check_output([sys.executable, "-c", READ_AS_NOBODY, folder, chain], env=environment) == b"300\n"
        )


@pytest.mark.slow
@pytest.mark.parametrize("most_bytes", [900_000, 1_300_000])
def test_a_full_disk_leaves_a_virtual_run_that_verifies(most_bytes):
    Path("log").touch()
    arguments = [
        "run",
        "chain",
        "--virtual",
        "--update-every",
        "20",
        "--steps",
        "100000",
        "--out",
        Path("run").resolve(),
    ]
    process = Forked(list(map(str, arguments)), Path("log").resolve(), dict(os.environ), most_bytes)
    process.wait()
    assert process.poll() == 1 and "cannot write" in Path("log").read_text()
    with Journal(Path("run")) as journal:
        assert rtpace.verify("run").actions == (steps := journal.step_counts()[0, 0]) > 0
        assert journal.position(0).samples > steps - 40


@pytest.fixture
def format_1(released):
    """Two plants of `chain`, with 300 steps each."""
    return Path("live")


@pytest.mark.slow
def test_format_1_is_converted_when_it_is_resumed_and_not_before(format_1):
    succeed("export", format_1, "before.csv")
    assert "differs" in refusal("run", "--resume", format_1, "--set", "learner.gamma=0.5")
    assert raw_sql(format_1, "PRAGMA user_version") == [(1,)] and not (format_1 / "journal").exists()
    with Journal(format_1) as reader:
        with resumed_journal(prepare("chain", {"run.plants": 2}), format_1, "learner") as journal:
            journal.set_fact("note", 1)
        assert reader.fact("note") == 1
    assert raw_sql(format_1, "PRAGMA user_version") == [(4,)]
    succeed("export", format_1, "after.csv")
    assert Path("after.csv").read_text() == Path("before.csv").read_text()
    succeed("run", "--resume", format_1, "--steps", 350, "--rate", 2000, "--no-tce")
    resumed = rtpace.load_run(format_1)
    assert (len(resumed.steps["step"]), resumed.summary["samples"]["processed"]) == (700, 700)
    verified = rtpace.verify(format_1)
    assert verified.actions >= 100 and verified.actions + verified.unchecked_actions == 700


@pytest.mark.slow
def test_a_kill_at_any_point_of_the_conversion_loses_nothing(format_1):
    before, setup = rtpace.load_run(format_1).steps, prepare("chain", {"run.plants": 2})
    for moment in range(100):
        folder = Path(shutil.copytree(format_1, str(moment)))
        with dying_at(moment) as left:
            recovery.recover(folder / "journal.sqlite", setup.header, "learner", lambda _: None)
        np.testing.assert_equal(rtpace.load_run(folder).steps, before)
        with resumed_journal(setup, folder, "learner"):
            np.testing.assert_equal(rtpace.load_run(folder).steps, before)
        assert not list(folder.glob(".*"))
        if left[0] >= 0:
            break
    assert 5 < moment < 99


def test_a_conversion_keeps_a_folder_that_is_in_its_way(format_1):
    (format_1 / "journal").mkdir()
    (format_1 / "journal/monday.txt").write_text("mine")
    with resumed_journal(prepare("chain", {"run.plants": 2}), format_1, "learner") as journal:
        assert journal.has_steps()
    assert [path.read_text() for path in format_1.glob("journal-*/*")] == ["mine"]


def test_a_controllers_folder_is_told_from_a_learners():
    with resumed_journal(prepare("chain", None), Path("own"), "controller"):
        pass
    for command in (("freeze", "own", "p.npz"), ("evaluate", "own"), ("replay", "own", "--verify")):
        assert "name the learner's" in refusal(*command)
