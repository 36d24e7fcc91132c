"""A whole journal in memory, and as the tables that 0.1.0 had, for tests that look into a run or alter it."""

import contextlib
import shutil
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtpace.config.header import Header
from rtpace.core.snapshot import UNPUBLISHED, last_explored
from rtpace.journal.store.file import APPLICATION_ID
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.old.conversion import convert_whole
from rtpace.journal.store.old.database import OLD_INTAKE, flat_dtype
from rtpace.learners.stored import EPOCH
from rtpace.logs.prior import load_prior

TABLES = """
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE steps ({columns}, PRIMARY KEY (plant, boot, sequence)) WITHOUT ROWID;
CREATE TABLE intake (learner INTEGER, position INTEGER, samples BLOB NOT NULL, PRIMARY KEY (learner, position));
CREATE TABLE snapshots (
    learner INTEGER, number INTEGER, processed INTEGER, work INTEGER, converged INTEGER, units INTEGER,
    refused INTEGER, digest INTEGER, rule TEXT, PRIMARY KEY (learner, number)
) WITHOUT ROWID;
CREATE TABLE costs (plant INTEGER, position INTEGER, tce BLOB NOT NULL, PRIMARY KEY (plant, position));
CREATE TABLE policies (learner INTEGER, number INTEGER, arrays BLOB NOT NULL, PRIMARY KEY (learner, number));
"""


@dataclass(frozen=True)
class Schedule:
    """What one learner did."""

    order: np.ndarray
    """Rows of the run's steps, in the order that it processed them."""
    updating: np.ndarray
    publications: list

    @property
    def last(self):
        return self.publications[-1] if self.publications else UNPUBLISHED

    @property
    def stored(self):
        return next((line.stored for line in reversed(self.publications) if line.stored or line.epoch), b"")


@dataclass(frozen=True)
class RunRecord:
    header: Header
    steps: np.ndarray
    """Sorted by plant, boot and sequence number. Prior samples come first."""
    schedules: list
    folder: Path

    @property
    def produced(self):
        return self.steps["plant"] >= 0

    @property
    def plant_rows(self):
        plants = self.steps["plant"]
        return {one: slice(*np.searchsorted(plants, [one, one + 1])) for one in np.unique(plants[plants >= 0]).tolist()}

    @property
    def epochs(self):
        """The first learner's."""
        return [self.header.epoch, *(line.epoch for line in self.schedules[0].publications if line.epoch)]

    @property
    def explored(self):
        return last_explored(self.epochs)

    def full_order(self, learner=0):
        """All rows in a learner's order, with those that it never processed last."""
        rest = np.setdiff1d(np.arange(len(self.steps)), order := self.schedules[learner].order)
        return np.append(order, rest[np.lexsort((self.steps["time_ns"][rest], self.steps["boot"][rest]))])


def read_run(run):
    def keys(steps):
        return np.rec.fromarrays([steps[name] for name in ("plant", "boot", "sequence")])

    with Journal(Path(run)) as journal, journal.still():
        joined, schedules = journal.header.layout.joined, []
        steps = joined(journal.source_steps(source, 0, count) for source, count in journal.step_counts().items())
        for learner in range(journal.header.learners):
            parts = [part for part in journal.slices(learner, waiting=False) if part.mark]
            order = np.searchsorted(keys(steps), keys(joined(part.steps for part in parts)))
            updating = np.concatenate([np.zeros(0, bool), *(part.updating for part in parts)])
            schedules.append(Schedule(order, updating, [line for part in parts for line in part.lines]))
        return RunRecord(journal.header, steps, schedules, journal.path.parent.resolve())


def _fill(db, folder):
    with Journal(Path(folder)) as journal, journal.still():
        flat = flat_dtype(journal.header.layout)
        columns = ", ".join(f"{name} {'REAL' if flat[name].kind == 'f' else 'INTEGER'}" for name in flat.names)
        db.executescript(TABLES.format(columns=columns))
        db.executemany("INSERT INTO facts VALUES (?, ?)", journal.tally.facts.items())
        for steps in journal.steps_after({}):
            db.executemany(f"INSERT INTO steps VALUES ({', '.join('?' * len(flat))})", steps.view(flat).tolist())
        for learner in range(journal.header.learners):
            for part in (one for one in journal.slices(learner, waiting=False) if one.mark):
                keys = np.zeros(len(part.steps), OLD_INTAKE)
                for name in ("plant", "boot", "sequence"):
                    keys[name] = part.steps[name]
                keys["updating"] = part.updating
                for start in range(0, len(keys), 50):
                    row = learner, part.first + start, keys[start : start + 50].tobytes()
                    db.execute("INSERT INTO intake VALUES (?, ?, ?)", row)
                for line in part.lines:
                    rule = line.epoch and EPOCH.dump_json(line.epoch).decode()
                    db.execute("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (learner, *line[:7], rule))
                    if line.stored:
                        db.execute("INSERT INTO policies VALUES (?, ?, ?)", (learner, line.number, line.stored))


@contextlib.contextmanager
def as_tables(folder):
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        _fill(db, folder)
        yield db


def to_format_1(folder):
    """In place. Its checkpoints and scores go."""
    draft = Path(folder, "tables")
    with contextlib.closing(sqlite3.connect(draft)) as db, db:
        db.executescript(f"PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 1")
        _fill(db, folder)
    draft.replace(Path(folder, "journal.sqlite"))
    for inner in ("journal", "checkpoints", "scores"):
        shutil.rmtree(Path(folder, inner), ignore_errors=True)


def raw_sql(folder, statement, values=()):
    """On the file journal.sqlite itself."""
    with contextlib.closing(sqlite3.connect(Path(folder, "journal.sqlite"))) as db, db:
        return db.execute(statement, values).fetchall()


def sql(folder, statement, values=()):
    """Reads a run's journal as tables, or alters it as one would who knows how its checksums are made."""
    if statement.startswith("SELECT"):
        with as_tables(folder) as db:
            return db.execute(statement, values).fetchall()
    to_format_1(folder)
    raw_sql(folder, statement, values)
    Path(folder, "new").mkdir()
    convert_whole(Path(folder, "journal.sqlite"), Path(folder, "new"))
    for name in ("journal", "journal.sqlite"):
        Path(folder, "new", name).replace(Path(folder, name))
    shutil.rmtree(Path(folder, "new"))
    return []


def prior_of(setup):
    return setup.header.layout.records(b"".join(records.tobytes() for records in load_prior(setup)))
