"""The journal's files, against plain lists of what was written."""

import copy
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.damage import dying_at, killed_copy
from support.traffic import Traffic, exact

import rtpace
from rtpace.config.schema.deployment import JournalSection
from rtpace.journal.checkpoints import covered_by_saves
from rtpace.journal.store.file import DamagedError
from rtpace.journal.store.frames import Batch
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.packing import pack_state, unpack_state
from rtpace.journal.store.quota import Quota
from rtpace.journal.store.saves import Saves, remove_unusable
from rtpace.journal.store.step_writer import StepWriter
from rtpace.journal.store.tally import Mark


def placed(parts):
    """By position: each step that a learner has taken, and whether it was updating."""
    return {
        part.first + row: entry
        for part in parts
        if part.mark
        for row, entry in enumerate(zip(exact(part.steps), part.updating.tolist(), strict=True))
    }


def stored(journal):
    return sorted(step for steps in journal.steps_after({}) for step in exact(steps))


def assert_is_whole(journal, traffic):
    for learner, order in enumerate(traffic.orders):
        parts = list(journal.slices(learner))
        assert placed(parts) == dict(enumerate(order))
        assert [line for part in parts for line in part.lines] == traffic.lines[learner]
        assert sorted(step for part in parts for step in exact(part.steps)) == sorted(traffic.all_steps())


@pytest.mark.parametrize("seed", range(3))
def test_every_bit_comes_back_in_each_learners_order_and_by_source(seed):
    traffic = Traffic("run", seed, learners=1 + seed % 2)
    with Journal(Path("run")) as reader, traffic.journal as writer:
        for commits in (3, 40, 60):
            traffic.go_on(commits)
            assert_is_whole(reader, traffic)
        assert len(writer.closed) > 2
        for source, own in traffic.steps.items():
            start, count = traffic.rng.integers(1, len(own) + 2, 2).tolist()
            assert exact(reader.source_steps(source, start, count)) == [exact(one)[0] for one in own[start:][:count]]
        assert reader.publications(0, 10, 70) == traffic.lines[0][10:70]
        assert reader.stored_policy(0) == [line.stored for line in traffic.lines[0] if line.stored][-1]
    with Journal(Path("run")) as journal:
        parts = list(journal.slices())
        for place, part in enumerate(one for one in parts if one.mark):
            rest = list(journal.slices(0, part.mark))
            assert placed(rest) == placed(parts[place + 1 :])
            assert [one.lines for one in rest] == [one.lines for one in parts[place + 1 :]]


@pytest.mark.parametrize("seed", range(3))
def test_with_holes_each_stored_step_comes_once_and_the_totals_are_exact(seed):
    traffic = Traffic("run", seed).go_on(200)
    with Journal(Path("run")) as early, traffic.journal as journal:
        gone = traffic.rng.choice(journal.closed, 3, replace=False).tolist()
        held = [step for number in gone for block in journal.blocks(number) for step in exact(block.steps)]
        journal.drop(gone, journal.tally.dropped)
        left = sorted(set(traffic.all_steps()) - set(held))
        for reader in (early, Journal(Path("run"))):
            parts = list(reader.slices())
            assert stored(reader) == sorted(step for part in parts for step in exact(part.steps)) == left
            assert placed(parts).items() < dict(enumerate(traffic.orders[0])).items()
            for source in traffic.steps:
                own = np.concatenate([part.steps[["plant", "boot", "sequence"]] for part in parts]).tolist()
                sequences = [sequence for *its, sequence in own if tuple(its) == source]
                assert sequences == sorted(sequences)
        for place, part in enumerate(parts):
            if part.mark:
                rest = [step for one in early.slices(0, part.mark) for step in exact(one.steps)]
                assert set(rest) <= {step for one in parts[place + 1 :] for step in exact(one.steps)}
        for source, own in traffic.steps.items():
            counted = (
                len(own),
                (len(own) - 1) * 10**9,
                *(sum(one[n][0] for one in own) for n in ("truncated", "missed")),
            )
            assert early.tally.sources[source] == counted


def test_a_kill_at_any_point_of_closing_or_dropping_a_stretch_loses_nothing():
    for moment in range(100):
        traffic = Traffic(folder := Path(str(moment)), 0).go_on(45)
        journal, held = traffic.journal, set(exact(traffic.journal.blocks(1)[0].steps))
        with dying_at(moment) as left:
            journal.close_stretch()
            journal.drop([1], journal.tally.dropped)
        journal._opened.close()
        with Journal(folder, writable=True) as traffic.journal:
            traffic.go_on(3)
            is_dropped = traffic.journal.tally.dropped.has(1)
            assert stored(traffic.journal) == sorted(set(traffic.all_steps()) - (held if is_dropped else set()))
        assert len(list(folder.glob("journal/*"))) == len(traffic.journal.numbers) and not list(folder.glob("*/.*"))
        if left[0] >= 0:
            break
    assert 3 < moment < 99 and is_dropped


def test_a_log_that_a_power_cut_has_shortened_ends_with_a_whole_transaction():
    traffic, counts = Traffic("run", 0, plants=1), set()
    with traffic.journal as journal:
        opening = Path("run/journal/00000001.log").stat().st_size
        for _ in range(8):
            counts.add(len(traffic.all_steps()))
            traffic.go_on(1)
        log = killed_copy(journal, "cut") / "journal/00000001.log"
    for size in range(log.stat().st_size - 1, opening, -331):
        shutil.copytree("cut", folder := Path(str(size)))
        (folder / "journal/00000001.log").write_bytes(log.read_bytes()[:size] + bytes(size % 3 * 100))
        with Journal(folder, writable=True) as journal:
            journal.set_fact("note", size)
        with Journal(folder) as journal:
            assert len(stored(journal)) in counts and journal.fact("note") == size


def test_readers_hold_up_nothing_and_let_nothing_grow():
    sizes = []
    for name, has_readers in (("alone", False), ("read", True)):
        traffic = Traffic(name, 0).go_on(5)
        with Journal(Path(name)) as reader, reader.still(), traffic.journal:
            before, reading = stored(reader), reader.slices()
            if has_readers:
                next(reading)
            traffic.go_on(60)
            assert stored(reader) == before
            sizes.append(sum(path.stat().st_size for path in Path(name).rglob("*.*")))
    assert sizes[1] == pytest.approx(sizes[0], abs=50)


def is_done_with_all():
    return lambda tally: True


@pytest.mark.parametrize("keep_days", [None, 100.0])
def test_at_the_limit_the_oldest_give_way_with_a_retention_and_else_the_newest(keep_days):
    traffic, settings = Traffic("run", 0), JournalSection.model_construct(max_megabytes=0.07, keep_days=keep_days)
    with traffic.journal as journal:
        quota, most_bytes = Quota(journal, settings), 0
        journal.stretch_bytes = 10_000
        for _ in range(70):
            traffic.go_on(3)
            quota.tend(is_done_with_all)
            most_bytes = max(most_bytes, quota.used_bytes)
        dropped, missing = journal.tally.dropped, len(traffic.all_steps()) - len(stored(journal))
        assert missing > 0 and 0.06e6 < most_bytes < 0.09e6
        assert (dropped.expired, dropped.discarded) == ((missing, 0) if keep_days else (0, missing))
        assert (dropped.has(1), quota.is_full) == (bool(keep_days), not keep_days)

        kept, quota = stored(journal), Quota(journal, JournalSection())
        quota.tend(is_done_with_all)
        traffic.go_on(20)
        quota.tend(is_done_with_all)
        assert set(kept) < set(stored(journal)) and not quota.is_full


def test_nothing_goes_that_is_needed_and_a_lower_limit_deletes_nothing_that_is_stored():
    traffic = Traffic("run", 0).go_on(100)
    with traffic.journal as journal:
        before = stored(journal)
        Quota(journal, JournalSection.model_construct(max_megabytes=0.001, keep_days=1e-9)).tend(
            lambda: lambda _: False
        )
        quota = Quota(journal, JournalSection.model_construct(max_megabytes=0.001, keep_days=None))
        for _ in range(3):
            quota.tend(is_done_with_all)
        assert stored(journal) == before and quota.is_full


def test_a_full_journal_has_a_tenth_of_its_limit_for_new_steps_however_much_it_holds():
    traffic = Traffic("run", 0).go_on(300)
    with traffic.journal as journal:
        quota = Quota(journal, JournalSection.model_construct(max_megabytes=0.1, keep_days=None))
        journal.stretch_bytes, held_bytes = 4000, quota.used_bytes
        while not quota.is_overflowing:
            traffic.go_on(1)
            quota.tend(lambda: lambda _: False)
        assert held_bytes > 100_000 and 10_000 <= quota.used_bytes - held_bytes < 20_000
        quota.tend(is_done_with_all)
        assert quota.is_full and not quota.is_overflowing

        quota = Quota(journal, JournalSection.model_construct(max_megabytes=quota.used_bytes / 0.85e6, keep_days=None))
        quota.tend(is_done_with_all)
        assert not quota.is_full


def test_expired_stretches_that_are_still_needed_are_not_all_read_again_and_again():
    with Traffic("run", 0).go_on(200).journal as journal, mock.patch.object(journal, "head", wraps=journal.head):
        Quota(journal, JournalSection(keep_days=1e-9)).tend(lambda: lambda _: False)
        assert len(journal.closed) > 5 and {call.args for call in journal.head.call_args_list} == {(1,)}


def test_a_stretch_that_is_deleted_under_its_writer_is_damage():
    with Traffic("run", 0).go_on(100).journal as journal:
        Path("run/journal/00000001.rtz").unlink()
        with pytest.raises(DamagedError, match=r"00000001\.rtz is missing"):
            Quota(journal, JournalSection(keep_days=1.0)).tend(is_done_with_all)


def test_a_boot_whose_last_steps_were_never_taken_does_not_hold_up_a_retention_for_ever():
    with Traffic("run", 0).journal as journal:
        steps = np.zeros(6, journal.header.layout.dtype)
        steps["boot"], steps["sequence"] = np.divmod(np.arange(6), 3)
        journal.add_steps(steps[:3])
        first = copy.deepcopy(journal.tally)
        journal.add_steps(steps[3:])
        for position, taken in enumerate(steps[[0, 1, 3, 4, 5], None]):
            journal.append(Batch.of_learner(0, position, taken, [False], []))
            for kind in ("learner0", "totals"):
                Saves(journal, kind).write([journal.position(0)], {})
            assert covered_by_saves(journal)(first) == (position >= 3)
        assert not covered_by_saves(journal)(journal.tally)


def test_removing_a_journal_leaves_the_users_files():
    journal = Traffic("run", 0).go_on(45).journal
    Saves(journal, "learner0").write([Mark()], {})
    journal.close()
    theirs = {Path("run", name) for name in ("journal.sqlite.bak", "journal/.git", "checkpoints/notes.txt")}
    for path in theirs:
        path.write_text("mine")
    journal.remove()
    assert set(filter(Path.is_file, Path("run").rglob("*"))) == theirs


def test_a_retention_goes_by_the_plants_running_time():
    traffic = Traffic("run", 0, plants=1)
    with traffic.journal as journal:
        quota = Quota(journal, JournalSection(keep_days=200 / 86_400))
        for _ in range(50):
            traffic.go_on(3)
            quota.tend(is_done_with_all)
        assert len(traffic.all_steps()) > 600 and 200 <= len(stored(journal)) < 330  # a step takes a second


def test_a_saved_state_keeps_every_value_and_a_damaged_or_premature_one_is_passed_over(caplog):
    traffic = Traffic("run", 0).go_on(20)
    steps = next(traffic.journal.steps_after({}))
    state = {
        "a": [{"$": np.float32([[1, -0.0]])}, b"\0x", None],
        "b": float("inf"),
        "steps": steps,
        "c": np.zeros((0, 2)),
    }
    again = unpack_state(pack_state(state), steps.dtype)
    assert repr(again | {"steps": exact(again["steps"])}) == repr(state | {"steps": exact(steps)})
    with pytest.raises(ValueError, match="type object"):
        unpack_state(pack_state({"a": np.array([None])}))

    with traffic.journal as journal:
        saves, end = Saves(journal, "test"), journal.position(0)
        for samples in (1, 2, 3, end.samples + 1):
            saves.write([Mark(samples, 0)], {"samples": samples}, kept=3)
        saves.usable()[-1].path.write_bytes(saves.usable()[-1].path.read_bytes()[:-1] + b"?")
        assert [state["samples"] for _, state in saves.sound(dict)] == [2] and "is passed over" in caplog.text
        remove_unusable(journal)
        traffic.go_on(20)
        assert [save.marks[0].samples for save in saves.usable()] == [2, 3]


def test_a_pendulums_steps_take_little_room():
    settings = {"run.virtual": True, "run.steps": 5000, "run.update_every": 500, "tce.enabled": False}
    folder = rtpace.run_plant("pendulum", out="run", settings=settings).folder
    assert sum(path.stat().st_size for path in folder.glob("journal/*")) < 20 * 5000


def test_a_stretch_of_another_run_is_refused():
    for name in ("ours", "theirs"):
        Traffic(name, 0).go_on(5).journal.close()
    shutil.copy("theirs/journal/00000001.rtz", "ours/journal")
    with pytest.raises(rtpace.InputError, match="of another run"):
        stored(Journal(Path("ours")))


def test_whatever_ends_the_writers_thread_is_raised():
    with (
        Traffic("run", 0).journal as journal,
        pytest.raises(TypeError),
        StepWriter(journal, is_done_with_all) as writer,
    ):
        writer.set_fact("note", object())


def test_a_disk_that_is_too_far_behind_ends_the_run(monkeypatch):
    with Traffic("run", 0).journal as journal:
        record_bytes = journal.header.layout.dtype.itemsize
        monkeypatch.setattr("rtpace.journal.store.step_writer.MAX_WAITING_BYTES", 10 * record_bytes)
        writer = StepWriter(journal, is_done_with_all)
        writer.add(bytes(10 * record_bytes))
        writer.raise_if_failed()
        writer.add(bytes(record_bytes))
        with pytest.raises(rtpace.RtpaceError, match="the disk is 10 steps behind"):
            writer.raise_if_failed()


def test_the_log_is_on_the_disk_before_a_checkpoint_that_follows_it():
    with Traffic("run", 0).go_on(5).journal as journal:
        synced, log = [], Path("run/journal/00000001.log").stat().st_ino
        with mock.patch("os.fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino)):
            Saves(journal, "totals").write([journal.position(0)], {})
        assert synced[0] == log
