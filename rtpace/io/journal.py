"""journal.sqlite: every step, and what each learner did with it. docs/run-folder.md describes the tables."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter, ValidationError

from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.core.errors import InputError, RtpaceError
from rtpace.core.messages import Publication
from rtpace.core.record import Header, RunRecord, Schedule
from rtpace.core.rule import Rule
from rtpace.core.samples import Layout

FILE_NAME = "journal.sqlite"
FORMAT = 1

_APPLICATION_ID = int.from_bytes(b"rtpc")
_BUSY_TIMEOUT_S = 30
_WRITE_ROWS = 64  # converted at a time, since the conversion holds the GIL
_READ_ROWS = 8192
_INTAKE = np.dtype([("plant", "<i4"), ("boot", "<i4"), ("sequence", "<i8"), ("updating", "?")])
_HEADER = TypeAdapter(Header)
_RULE = TypeAdapter(Rule)

_SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE steps ({columns}, PRIMARY KEY (plant, boot, sequence)) WITHOUT ROWID;
CREATE TABLE intake (learner INTEGER, position INTEGER, samples BLOB NOT NULL, PRIMARY KEY (learner, position));
CREATE TABLE snapshots (
    learner INTEGER, number INTEGER, processed INTEGER, work INTEGER, converged INTEGER, units INTEGER,
    refused INTEGER, digest INTEGER, rule TEXT, PRIMARY KEY (learner, number)
) WITHOUT ROWID;
CREATE TABLE costs (plant INTEGER, position INTEGER, tce BLOB NOT NULL, PRIMARY KEY (plant, position));
"""


@cache
def flat_dtype(layout: Layout) -> np.dtype[np.void]:
    """The same bytes as a sample record, with one field for each number: obs_0, obs_1 and so on."""
    names, formats, offsets = [], [], []
    for name, (kind, offset, *_) in (layout.dtype.fields or {}).items():
        for index in range(kind.shape[0] if kind.shape else 1):
            names.append(f"{name}_{index}" if kind.shape else name)
            formats.append(kind.base)
            offsets.append(offset + index * kind.base.itemsize)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": layout.dtype.itemsize})


def header_json(header: Header) -> str:
    return _HEADER.dump_json(header).decode()


class Journal:
    """One connection. Several processes may write, and a reader always sees whole transactions."""

    def __init__(self, run: Path, writable: bool = False) -> None:
        """Open the journal of a run folder."""
        self.path = run if run.is_file() else run / FILE_NAME
        if not self.path.is_file():
            raise InputError(f"{run} is not a run folder: it has no {FILE_NAME}")
        self._writable = writable
        with self._reading():
            uri = f"{self.path.resolve().as_uri()}?mode={'rw' if writable else 'ro'}"
            self._db = sqlite3.connect(uri, _BUSY_TIMEOUT_S, uri=True, check_same_thread=False)
        try:
            self.header = self._read_header()
            if writable:
                with self._writing():
                    self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        except BaseException:
            self._db.close()
            raise
        self._flat = flat_dtype(self.header.layout)
        self._columns = self._flat.names or ()

    @classmethod
    def create(cls, folder: Path, header: Header) -> Self:
        flat = flat_dtype(header.layout)
        columns = ", ".join(f"{name} {'REAL' if flat[name].kind == 'f' else 'INTEGER'}" for name in flat.names or ())
        try:
            (folder / FILE_NAME).touch(exist_ok=False)
            with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as db, db:
                db.executescript(
                    f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
                    + _SCHEMA.format(columns=columns)
                )
                db.execute("INSERT INTO facts VALUES ('header', ?)", (header_json(header),))
        except FileExistsError:
            raise InputError(f"{folder} already holds a run: choose another --out") from None
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot write to {folder}: {getattr(error, 'strerror', error)}") from None
        return cls(folder, writable=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._writable:
            # The last writer leaves a single file, which can be copied, or read from a read-only folder.
            with contextlib.suppress(sqlite3.Error):
                self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")
        self._db.close()

    def remove(self) -> None:
        """Delete a closed journal."""
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(OSError):
                self.path.with_name(self.path.name + suffix).unlink()

    def has_steps(self) -> bool:
        with self._reading():
            return self._db.execute("SELECT 1 FROM steps WHERE plant >= 0 LIMIT 1").fetchone() is not None

    def add_steps(self, records: Records) -> None:
        with self._writing():
            self._insert_steps(records)

    def add_intake(
        self,
        learner: int,
        position: int,
        records: Records,
        updating: Flags,
        publications: Sequence[Publication],
        with_steps: bool = False,
    ) -> None:
        """Record that a learner processed these samples next, and published these snapshots."""
        intake = np.empty(len(records), _INTAKE)
        for name in ("plant", "boot", "sequence"):
            intake[name] = records[name]
        intake["updating"] = updating
        with self._writing():
            if with_steps:
                self._insert_steps(records)
            if len(records):
                self._db.execute("INSERT INTO intake VALUES (?, ?, ?)", (learner, position, intake.tobytes()))
            lines = ((learner, *line[:-1], line.rule and _RULE.dump_json(line.rule).decode()) for line in publications)
            self._db.executemany("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", lines)

    def _insert_steps(self, records: Records) -> None:
        flat = records.view(self._flat)
        rows = (row for start in range(0, len(flat), _WRITE_ROWS) for row in flat[start : start + _WRITE_ROWS].tolist())
        # The controller and the learner both write a step, so it survives the death of either.
        self._db.executemany(f"INSERT OR IGNORE INTO steps VALUES ({', '.join('?' * len(self._columns))})", rows)

    def set_costs(self, per_plant: dict[int, Floats]) -> None:
        """Each step's TCE, in the order of the plant's steps. NaN where it was not computed."""
        blocks = (
            (plant, start, costs[start : start + 2**20].astype("<f8").tobytes())
            for plant, costs in per_plant.items()
            for start in range(0, len(costs), 2**20)
        )
        with self._writing():
            self._db.execute("DELETE FROM costs")
            self._db.executemany("INSERT INTO costs VALUES (?, ?, ?)", blocks)

    def costs(self, record: RunRecord) -> Floats:
        """The TCE of each of the record's steps."""
        result = np.full(len(record.steps), np.nan)
        with self._reading():
            for plant, position, block in self._db.execute("SELECT plant, position, tce FROM costs"):
                values = np.frombuffer(block, "<f8")
                result[record.plant_rows[plant]][position : position + len(values)] = values
        return result

    def set_fact(self, name: str, value: Any) -> None:
        with self._writing():
            self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def fact(self, name: str) -> Any:
        with self._reading():
            row = self._db.execute("SELECT json FROM facts WHERE name = ?", (name,)).fetchone()
            return row and json.loads(row[0])

    def read(self) -> RunRecord:
        with self._reading(), self._db:
            self._db.execute("BEGIN")  # one view of all tables, even while a run is writing
            steps = self._read_steps()
            return RunRecord(self.header, steps, [self._read_schedule(n, steps) for n in range(self.header.learners)])

    def _read_steps(self) -> Records:
        (count,) = self._db.execute("SELECT count(*) FROM steps").fetchone()
        steps = np.zeros(count, self.header.layout.dtype)
        flat = steps.view(self._flat)
        cursor = self._db.execute(f"SELECT {', '.join(self._columns)} FROM steps ORDER BY plant, boot, sequence")
        for start in range(0, count, _READ_ROWS):
            flat[start : start + _READ_ROWS] = cursor.fetchmany(_READ_ROWS)
        return steps

    def _read_schedule(self, learner: int, steps: Records) -> Schedule:
        blocks = self._db.execute("SELECT samples FROM intake WHERE learner = ? ORDER BY position", (learner,))
        intake = np.frombuffer(b"".join(block for (block,) in blocks), _INTAKE)
        lines = self._db.execute(
            f"SELECT {', '.join(Publication._fields)} FROM snapshots WHERE learner = ? ORDER BY number", (learner,)
        )
        publications = [Publication._make((*line[:-1], line[-1] and _RULE.validate_json(line[-1]))) for line in lines]
        return Schedule(_rows_of(intake, steps), intake["updating"], publications)

    def _read_header(self) -> Header:
        with self._reading():
            (application,) = self._db.execute("PRAGMA application_id").fetchone()
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if application != _APPLICATION_ID:
                raise InputError(f"{self.path} is not an rtpace journal")
            if version != FORMAT:
                raise InputError(f"{self.path} has format {version}, and this rtpace reads {FORMAT}: upgrade rtpace")
            return _HEADER.validate_python(self.fact("header"))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ValidationError:
            raise InputError(f"cannot read {self.path}: its header is damaged") from None
        except (sqlite3.Error, ValueError, TypeError, LookupError, OverflowError) as error:
            raise InputError(f"cannot read {self.path}: {error}") from None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._db:
                yield
        except sqlite3.Error as error:
            raise RtpaceError(f"cannot write {self.path}: {error}") from None


def _rows_of(keys: Records, steps: Records) -> Ints:
    """Where these (plant, boot, sequence) are in the steps. A source's sequence numbers have no gaps."""
    wanted, sources = (part["plant"].astype(np.int64) * 2**32 + part["boot"] for part in (keys, steps))
    if len(keys) == 0:
        return np.empty(0, np.int64)
    firsts = np.minimum(np.searchsorted(sources, wanted), len(steps) - 1)
    rows: Ints = np.clip(firsts + keys["sequence"] - steps["sequence"][firsts], 0, len(steps) - 1)
    if (sources[rows] != wanted).any() or (steps["sequence"][rows] != keys["sequence"]).any():
        raise ValueError("steps that the learner processed are missing")
    return rows


def read_run(run: Path) -> RunRecord:
    with Journal(run) as journal:
        return journal.read()
