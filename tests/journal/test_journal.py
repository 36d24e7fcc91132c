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
from support.commands import refusal, run, steps_of, succeed, wait_until
from support.damage import killed_copy, values
from support.forked import Forked
from support.journals import raw_sql
from support.pausing import run_with_pause

import rtpace
from rtpace.config.setup import prepare
from rtpace.journal import recovery
from rtpace.journal.resuming import resumed_journal
from rtpace.journal.store import step_writer
from rtpace.journal.store.format import Intake
from rtpace.journal.store.journal import Journal, read_run
from rtpace.journal.store.relay import Relay, RelayedJournal


@pytest.fixture
def chain():
    return run("chain", "--virtual", "--steps", 300, "--no-tce").folder


@pytest.fixture
def impatient(timeouts):
    timeouts(journal_readers_s=0.05, journal_busy_s=0.05)


@contextlib.contextmanager
def held(folder, begin="BEGIN"):
    """Another program's open transaction."""
    with contextlib.closing(sqlite3.connect(folder / "journal.sqlite", isolation_level=None)) as other:
        other.execute(begin)
        other.execute("SELECT count(*) FROM steps").fetchall()
        yield other


@pytest.mark.slow
@pytest.mark.parametrize("moment", [0.0, 1, 100, 200], ids=["launch", "first step", "middle", "last step"])
def test_a_paused_learner_costs_no_step(moment):
    summary, state = run_with_pause("run", moment, 1.5, steps=200)
    assert state != "over"
    assert (summary["status"], summary["steps"], summary["samples"]["processed"]) == ("done", 200, 200)
    assert rtpace.verify("run").actions == 200
    assert sorted(os.listdir("run")) == ["journal.sqlite", "summary.json"]


def test_a_relay_holds_back_what_names_an_unwritten_step(chain):
    steps = read_run(chain).steps
    with Relay(0) as relay, RelayedJournal(chain, relay.their_pipe) as journal:
        parts = [Intake.of(0, start, steps[start : start + 2], np.ones(2, bool), []) for start in (0, 2, 4)]
        for part in parts:
            journal.show_life()
            journal.add_intake(part)
        relay.receive()
        assert relay.take([steps[3].tobytes(), steps[5].tobytes()]) == parts[0]
        assert relay.take() == (0, 2, parts[1].samples + parts[2].samples, [], [])
        assert relay.take() is None


def test_a_folder_has_one_writer_and_scoring_a_live_one_leaves_its_journal_alone(chain):
    with Journal(chain, writable=True) as journal:
        with pytest.raises(rtpace.InputError, match="already running"):
            Journal(chain, writable=True)
        with journal.writing():  # a second writer would have to wait for this
            total = json.loads(succeed("score", chain, "--json"))["tce"]["total"]
        assert steps_of(chain)["tce"].sum() == pytest.approx(total)
        assert not journal.stored_costs()
        waiting = chain / "journal.sqlite-costs"
        whole = waiting.read_bytes()
        waiting.write_bytes(whole[:1000] + bytes([whole[1000] ^ 1]) + whole[1001:])
        assert "rtpace score" in refusal("export", chain, "steps.csv")
        waiting.write_bytes(whole)
    assert sorted(os.listdir(chain)) == ["journal.sqlite", "summary.json"]
    assert np.frombuffer(raw_sql(chain, "SELECT tce FROM costs")[0][0]).sum() == pytest.approx(total)


def test_a_reader_keeps_no_writer_from_starting_or_ending(chain, impatient):
    with Journal(chain) as ours, held(chain) as early, Journal(chain, writable=True) as journal:
        assert ours.fact("note") is None
        with held(chain) as late:
            journal.set_fact("note", 1)
            assert ours.fact("note") == 1
            journal.close()
            assert sorted(os.listdir(chain)) == ["journal.sqlite", "summary.json"]
            assert [one.execute("SELECT count(*) FROM steps").fetchone() for one in (early, late)] == [(300,)] * 2
    assert raw_sql(chain, "SELECT json FROM facts WHERE name = 'note'") == [("1",)]
    assert rtpace.verify(chain).actions == 300


def test_steps_wait_while_another_program_has_taken_the_write_lock(chain, impatient, monkeypatch):
    record = read_run(chain)
    with Journal.create(Path(), record.header) as journal, step_writer.StepWriter(journal, 10**9) as writer:
        attempts, commit = [], writer._commit
        monkeypatch.setattr(writer, "_commit", lambda *batch: attempts.append(commit(*batch)) or attempts[-1])
        with held(Path(), "BEGIN IMMEDIATE"):
            for step in record.steps:
                writer.add(step.tobytes())
            wait_until(lambda: attempts.count(False) > 1)
        wait_until(lambda: attempts[-1])
    assert values(read_run(Path()).steps) == values(record.steps)


READ_AS_NOBODY = """
import os, sys, pathlib, encodings.utf_8
from rtpace.journal.store.journal import read_run
read_run(pathlib.Path(sys.argv[2]))  # imports all that reading needs
if os.geteuid() == 0:
    os.setuid(65534)
assert not os.access(sys.argv[1], os.W_OK)
print(len(read_run(pathlib.Path(sys.argv[1])).steps))
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_log", [True, False])
def test_a_killed_run_opens_from_a_read_only_folder_without_its_index(chain, has_log):
    record = read_run(chain)
    with tempfile.TemporaryDirectory() as scratch, Journal.create(Path(), record.header) as journal:
        journal.add_steps(record.steps)
        folder = killed_copy(journal, Path(scratch, "killed"))
        if not has_log:
            (folder / "journal.sqlite-wal").unlink()
        for path in (*folder.iterdir(), folder, Path(scratch)):
            path.chmod(0o555)
        count = subprocess.check_output([sys.executable, "-c", READ_AS_NOBODY, folder, chain])
    assert int(count) == (300 if has_log else 0)


@pytest.mark.slow
@pytest.mark.parametrize("most_bytes", [900_000, 1_300_000, 1_700_000])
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
    record = read_run(Path("run"))
    assert rtpace.verify("run").actions == len(record.steps) > 0
    assert len(record.schedules[0].order) > len(record.steps) - 40


@pytest.mark.slow
def test_a_virtual_run_ends_at_the_journals_limit():
    options = ("--virtual", "--update-every", 100, "--steps", 10**6, "--set", "journal.max_megabytes=1", "--out", "run")
    assert "journal.max_megabytes (1)" in refusal("run", "chain", *options, status=1)
    assert 1e6 < Path("run/journal.sqlite").stat().st_size < 2e6
    assert rtpace.verify("run").actions == json.loads(Path("run/summary.json").read_text())["steps"]


@pytest.fixture
def format_1(released):
    """Two plants of `chain`, with 300 steps each."""
    return Path("live")


@pytest.mark.slow
def test_format_1_gets_checksums_when_it_is_resumed_and_not_before(format_1):
    succeed("export", format_1, "before.csv")
    succeed("score", format_1)
    assert raw_sql(format_1, "PRAGMA user_version") == [(1,)]
    with resumed_journal(prepare("chain", {"run.plants": 2}), format_1, "learner") as journal:
        assert journal.format == 2
    succeed("export", format_1, "after.csv")
    assert Path("after.csv").read_text() == Path("before.csv").read_text()
    succeed("run", "--resume", format_1, "--steps", 350, "--rate", 2000, "--no-tce")
    assert rtpace.verify(format_1).actions == 700


@pytest.mark.slow
@pytest.mark.parametrize("dies_in", ["add_steps", "set_costs", "close"])
def test_a_kill_while_checksums_are_added_loses_nothing(format_1, dies_in):
    steps, path = values(read_run(format_1).steps), format_1 / "journal.sqlite"
    script = (
        "import os, pathlib; from rtpace.journal import recovery\n"
        "from rtpace.journal.store import rebuilding as salvage\n"
        f"salvage._Draft.{dies_in} = lambda *_: os._exit(9)\n"
        f"recovery.add_checksums(pathlib.Path({str(path)!r}))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert values(read_run(format_1).steps) == steps
    with resumed_journal(prepare("chain", None), format_1, "learner") as journal:
        assert (journal.format, values(journal.read().steps)) == (2, steps)
    assert not list(format_1.glob(".*"))


@pytest.mark.slow
def test_a_reader_follows_its_journal_into_format_2(format_1):
    with Journal(format_1) as reader:
        before = values(reader.read().steps)
        with resumed_journal(prepare("chain", {"run.plants": 2}), format_1, "learner"):
            assert values(reader.read().steps) == before and reader.format == 2


@pytest.mark.slow
def test_format_1_resumes_as_it_is_where_there_is_no_room_for_a_copy(format_1, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(recovery.shutil, "disk_usage", lambda _: usage)
    succeed("run", "--resume", format_1, "--steps", 350, "--rate", 2000)
    assert raw_sql(format_1, "PRAGMA user_version") == [(1,)]
    assert rtpace.verify(format_1).actions == 700
