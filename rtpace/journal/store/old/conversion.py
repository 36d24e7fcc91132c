"""Copying the tables into a journal of the present format, in bounded memory."""

import functools
import math
import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Records
from rtpace.core.errors import InputError, RtpaceError
from rtpace.core.samples import Source
from rtpace.core.snapshot import Publication
from rtpace.host.progress import Meter
from rtpace.journal.store.costs import StepCosts
from rtpace.journal.store.file import FILE_NAME, HEADER, SCORES, STRETCHES, beside, explaining_reads
from rtpace.journal.store.frames import Batch, source_keys, source_turn
from rtpace.journal.store.old.database import OLD_INTAKE, facts_in, flat_dtype, opened, publication_of, records_of
from rtpace.journal.store.stretch import BLOCK_STEPS
from rtpace.journal.store.stretches import Stretches
from rtpace.journal.store.tally import Dropped

_COPIES_HELD = 8
_LEAST_ROWS = 64


class ConvertedCopy:
    """A scratch run folder, which goes when no one holds this any more."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="rtpace-"))
        weakref.finalize(self, _remove, self.folder, os.getpid())


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def converted_copy(path: Path) -> ConvertedCopy:
    """A command may open a journal several times, and converts it once."""
    files = [one.stat() for one in (path, beside(path, "-wal")) if one.exists()]
    return _copy(path, path.resolve(), *((one.st_ino, one.st_size, one.st_ctime_ns) for one in files if one.st_size))


@functools.lru_cache(_COPIES_HELD)
def _copy(path: Path, *_: object) -> ConvertedCopy:
    copy = ConvertedCopy()
    try:
        convert_whole(path, copy.folder)
    except InputError:
        raise
    except RtpaceError as error:
        raise RtpaceError(f"{error}. A journal of an earlier format is read from a copy: set TMPDIR") from None
    return copy


def convert_whole(path: Path, folder: Path) -> None:
    """Into an empty folder. It raises if a row is missing."""
    with explaining_reads(path), opened(path) as db:
        facts = facts_in(db)
        Conversion(db, HEADER.validate_python(facts["header"]), facts, is_whole="salvage" not in facts).write(folder)


class Conversion:
    def __init__(self, db: sqlite3.Connection, header: Header, facts: dict[str, Any], is_whole: bool) -> None:
        self._db, self._header, self._facts, self._is_whole = db, header, facts, is_whole
        query = "SELECT plant, boot, count(*), min(sequence), max(sequence) FROM steps GROUP BY plant, boot"
        self._spans: dict[Source, list[int]] = {(plant, boot): span for plant, boot, *span in db.execute(query)}

    def write(self, folder: Path) -> None:
        """All the steps come first, and then what each learner made of them."""
        Stretches.begin(folder, self._header, self._facts.get("lineage"))
        meter = Meter("converting", sum(count for count, _, _ in self._spans.values()))
        with Stretches(folder / FILE_NAME, folder / STRETCHES, True) as journal:
            with journal.writing():
                for name in self._facts.keys() - {"header", "gaps"}:
                    journal.set_fact(name, self._facts[name])
                if trimmed := self._trimmed_steps():
                    journal.append(Dropped(expired=trimmed, steps=trimmed).batch())
            for steps in self._steps():
                journal.append(Batch(steps=steps.tobytes()))
                meter.add(len(steps))
            for learner in range(self._header.learners):
                for batch in self._schedule(learner):
                    journal.append(batch)
            if self._is_whole:
                self._write_costs(StepCosts(folder / SCORES), journal.tally.learners[0].counts)

    def _trimmed_steps(self) -> int:
        """A controller deleted its oldest."""
        trimmed = sum(first for _, first, _ in self._spans.values()) if self._facts.get("role") == "controller" else 0
        if self._is_whole and sum(last + 1 - count for count, _, last in self._spans.values()) != trimmed:
            raise ValueError("some of its steps are missing")
        return trimmed

    def _steps(self) -> Iterator[Records]:
        """Plants that ran together are stored together."""
        columns = ", ".join(flat_dtype(self._header.layout).names or ())
        query = f"SELECT {columns} FROM steps WHERE plant = ? AND boot = ? AND sequence >= ? ORDER BY sequence LIMIT ?"
        for _, sources in groupby(sorted(self._spans, key=source_turn), source_turn):
            starts = dict.fromkeys(sources, 0)
            rounds = math.ceil(sum(self._spans[one][0] for one in starts) / max(BLOCK_STEPS, _LEAST_ROWS * len(starts)))
            for _ in range(rounds):
                for source, start in starts.items():
                    most = math.ceil(self._spans[source][0] / rounds)
                    steps = records_of(self._db.execute(query, (*source, start, most)).fetchall(), self._header.layout)
                    if (np.diff(steps["sequence"], prepend=start - 1) < 1).any() or len(set(source_keys(steps))) > 1:
                        raise ValueError("its steps are out of order")
                    if len(steps):
                        starts[source] = int(steps["sequence"][-1]) + 1
                        yield steps
            if any(start != self._spans[source][2] + 1 for source, start in starts.items()):
                raise ValueError("some of its steps cannot be found")

    def _intake(self, learner: int) -> Iterator[tuple[int, Records]]:
        """Runs of the learner's order, each with its position."""
        query = "SELECT position, samples FROM intake WHERE learner = ? ORDER BY position"
        first, parts = 0, bytearray()
        for position, samples in self._db.execute(query, (learner,)):
            end = first + len(parts) // OLD_INTAKE.itemsize
            if position != end and self._is_whole:
                raise ValueError("a part of the learner's order is missing")
            if position > end or end - first >= BLOCK_STEPS:
                yield first, np.frombuffer(parts, OLD_INTAKE)
                first, parts = max(position, end), bytearray()
            if position >= end:
                parts += samples
        yield first, np.frombuffer(parts, OLD_INTAKE)

    def _lines(self, learner: int) -> Iterator[Publication]:
        has_policies = self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'policies'").fetchone()
        policy = "SELECT arrays FROM policies WHERE learner = ? AND number = ?"
        before = 0, 0
        for row in self._db.execute("SELECT * FROM snapshots WHERE learner = ? ORDER BY number", (learner,)):
            stored = has_policies and self._db.execute(policy, row[:2]).fetchone()
            line = publication_of(row, stored[0] if stored else b"")
            if self._is_whole and (line.number != before[0] + 1 or line.processed < before[1]):
                raise ValueError(f"snapshot {before[0] + 1:,} is missing")
            if line.processed >= before[1]:
                before = line.number, line.processed
                yield line

    def _schedule(self, learner: int) -> Iterator[Batch]:
        lines, none = self._lines(learner), np.zeros(0, OLD_INTAKE)
        line, end = next(lines, None), 0
        for first, entries in self._intake(learner):
            due, end = [], first + len(entries)
            while line and line.processed <= end:
                due.append(line)
                line = next(lines, None)
            if self._is_whole:
                self._check_named(entries)
            yield Batch.of_learner(learner, first, entries, entries["updating"], due)
        if line and self._is_whole:
            raise ValueError("the end of the learner's order is missing")
        while due := [*filter(None, [line]), *islice(lines, BLOCK_STEPS)]:
            yield Batch.of_learner(learner, end, none, none["updating"], due)
            line = None

    def _places(self, keys: Records) -> tuple[Records, Records]:
        """The sources that these have, and which of those each has."""
        _, firsts, places = np.unique(source_keys(keys), return_index=True, return_inverse=True)
        return keys[["plant", "boot"]][firsts], places

    def _check_named(self, entries: Records) -> None:
        sources, places = self._places(entries)
        lasts = np.array([self._spans.get(source, [0, 0, -1])[2] for source in sources.tolist()], np.int64)
        if ((entries["sequence"] < 0) | (entries["sequence"] > lasts[places])).any():
            raise ValueError("steps that the learner processed are missing")

    def _write_costs(self, costs: StepCosts, done: dict[Source, int]) -> None:
        """They were stored plant by plant, in the order of its steps."""
        starts, end = {}, 0
        for source in sorted(self._spans):
            starts[source], end = end, end + self._spans[source][0]
        by_row = np.empty(0)
        for plant, position, block in self._db.execute("SELECT plant, position, tce FROM costs"):
            by_row = by_row if len(by_row) else np.full(end, np.nan)
            first = position + min(start for source, start in starts.items() if source[0] == plant)
            by_row[first : first + len(block) // 8] = np.frombuffer(block, "<f8")
        if not len(by_row):
            return
        for first, entries in self._intake(0):
            (sources, places), end = self._places(entries), first + len(entries)
            rows = np.array([starts[source] for source in sources.tolist()], np.int64)[places] + entries["sequence"]
            costs.set(np.arange(first, end), by_row[rows])
        query = "SELECT time_ns, sequence FROM steps WHERE plant = ? AND boot = ? AND sequence >= ? ORDER BY sequence"
        waiting = [
            (source_turn(source), time_ns, start + sequence)
            for source, start in starts.items()
            for time_ns, sequence in self._db.execute(query, (*source, done.get(source, 0)))
        ]
        costs.set(end + np.arange(len(waiting)), by_row[[row for *_, row in sorted(waiting)]])
        costs.flush()
