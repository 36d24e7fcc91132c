"""Damaging journals, and judging what is made of them. For the tests and for bench/journal/damage.py."""

import contextlib
import shutil
import sqlite3
from collections import Counter
from pathlib import Path

import numpy as np

import rtpace
from rtpace.journal.store.journal import Journal, read_run

PAGE = 4096


def step_spans(path):
    """For each step in key order, the stretches of the file that hold it. It walks the sound file's b-tree."""
    content = Path(path).read_bytes()
    with contextlib.closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as db:
        (root,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'steps'").fetchone()

    def number(start, size):
        return int.from_bytes(content[start : start + size])

    def walk(page):
        base = (page - 1) * PAGE
        child_bytes = 4 * (content[base] == 2)
        for cell in range(number(base + 3, 2)):
            start = base + number(base + 8 + child_bytes + 2 * cell, 2)
            if child_bytes:
                yield from walk(number(start, 4))
            start += child_bytes
            is_long = content[start] > 127
            size = (content[start] & 127) * 128 + content[start + 1] if is_long else content[start]
            start += 1 + is_long
            local = size if size <= 1002 else 489 + (size - 489) % (PAGE - 4)
            local = local if local <= 1002 else 489
            spans, left = [(start, start + local + 4 * (local < size))], size - local
            following = number(start + local, 4)
            while left:
                spans.append(((following - 1) * PAGE, (following - 1) * PAGE + 4 + min(left, PAGE - 4)))
                following, left = number((following - 1) * PAGE, 4), max(left - (PAGE - 4), 0)
            yield spans
        if child_bytes:
            yield from walk(number(base + 8, 4))

    return list(walk(root))


def cut(content, rng):
    return content[: rng.randrange(len(content))]


def overwritten(content, rng, size=16, start=None):
    start = rng.randrange(len(content) - size) if start is None else start
    return content[:start] + rng.randbytes(size) + content[start + size :]


def values(steps):
    """Each step as its numbers."""
    columns = [steps[name].reshape(len(steps), -1) for name in steps.dtype.names if steps[name].size]
    return list(map(tuple, np.hstack(columns, dtype=float).tolist())) if len(steps) else []


def _whole(journal):
    record = journal.read()
    schedules = [(one.order.tolist(), one.updating.tolist(), one.publications) for one in record.schedules]
    return record.header, values(record.steps), schedules


def _costs(journal):
    return {plant: costs.tobytes() for plant, costs in journal.stored_costs().items()}


def _as_a_learner_resumes(journal):
    count = journal.position(0)[0]
    slices = [values(journal.processed_steps(0, start, min(start + 500, count))) for start in range(0, count, 500)]
    return slices, journal.epochs(0), journal.position(0)


def _as_a_spool(journal):
    return [values(steps) for steps in journal.steps_after({})]


def _facts(journal):
    return [journal.fact(name) for name in ("header", "lineage", "role", "reward", "outcome", "memory", "rule")]


READS = (_whole, _costs, _as_a_learner_resumes, _as_a_spool, _facts, Journal.step_counts, Journal.missed_ticks)


class Victim:
    """A sound run, whose journal is damaged in a copy."""

    def __init__(self, run, scratch):
        self.run, self.scratch = Path(run), Path(scratch)
        self.content = (self.run / "journal.sqlite").read_bytes()
        self.spans = step_spans(self.run / "journal.sqlite")
        self.steps = values(read_run(self.run).steps)
        assert len(self.spans) == len(self.steps)
        with Journal(self.run) as journal:
            self.has_checksums = journal.format > 1
            self.answers = [read(journal) for read in READS]

    def damaged(self, content):
        shutil.rmtree(self.scratch, ignore_errors=True)
        (folder := self.scratch / "damaged").mkdir(parents=True)
        (folder / "journal.sqlite").write_bytes(content)
        return folder

    def intact(self, content):
        def is_intact(spans):
            return all(content[start:stop] == self.content[start:stop] for start, stop in spans)

        return {step for step, spans in zip(self.steps, self.spans, strict=True) if is_intact(spans)}

    def trial(self, content):
        """Counts what went wrong, and what there was to do. The salvaged run is left in `scratch`/saved."""
        folder, intact, counts = self.damaged(content), self.intact(content), Counter(trials=1)
        for read, answer in zip(READS, self.answers, strict=True):
            try:
                with Journal(folder) as journal:
                    counts["wrong_reads"] += read(journal) != answer
            except rtpace.InputError as error:
                assert "rtpace salvage" in str(error) or "upgrade rtpace" in str(error), error
                counts["refused_reads"] += 1
        counts["intact_steps"] = len(intact)
        try:
            summary = rtpace.salvage(folder, self.scratch / "saved").summary
        except rtpace.InputError as error:
            assert "no header is left" in str(error), error
            counts.update(no_header=1, intact_steps_not_saved=len(intact))
            return counts
        assert [path.read_bytes() for path in folder.glob("*.sqlite")] == [content]
        saved, lost = values(read_run(self.scratch / "saved").steps), summary["salvage"]
        counts["intact_steps_not_saved"] = len(intact - set(saved))
        counts["wrong_steps_saved"] = len(set(saved) - set(self.steps))
        missing = len(self.steps) - len(saved)
        counts["wrong_counts"] = (
            lost["lost_steps"] != missing if lost["is_count_exact"] else lost["lost_steps"] > missing
        )
        with Journal(self.scratch / "saved") as journal:
            journal.check(thoroughly=True)
            _as_a_learner_resumes(journal)
        if self.has_checksums:
            rtpace.verify(self.scratch / "saved")
        return counts


def faults(counts):
    return {name: count for name, count in counts.items() if count and ("wrong" in name or "not_saved" in name)}


def killed_copy(journal, folder):
    """The folder as a kill would leave it, without SQLite's index of the log."""
    Path(folder).mkdir()
    for name in ("journal.sqlite", "journal.sqlite-wal"):
        shutil.copy(journal.path.with_name(name), folder)
    return Path(folder)
