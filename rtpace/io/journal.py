"""journal.sqlite: every step, and what each learner did with it. docs/run-folder.md describes the tables."""

import contextlib
import dataclasses
import errno
import json
import secrets
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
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
from rtpace.core.samples import Layout, Source

FILE_NAME = "journal.sqlite"
FORMAT = 1

_APPLICATION_ID = int.from_bytes(b"rtpc")
_BUSY_TIMEOUT_S = 30
_WRITE_ROWS = 16  # converted at a time, since the conversion holds the GIL
_READ_ROWS = 8192
_INTAKE = np.dtype([("plant", "<i4"), ("boot", "<i4"), ("sequence", "<i8"), ("updating", "?")])
_PASSING_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)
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


class _DiskError(InputError):
    """A full or busy disk can mend, and systemd does not restart a daemon that exits with 2."""

    exit_status = 1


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
            self._db = sqlite3.connect(uri, timeout=_BUSY_TIMEOUT_S, uri=True, check_same_thread=False)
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
        draft = folder / f".{secrets.token_hex(4)}-{FILE_NAME}"  # a crash must not leave half a journal to resume from
        try:
            draft.touch()
            with contextlib.closing(sqlite3.connect(draft)) as db, db:
                db.executescript(
                    f"BEGIN; PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
                    + _SCHEMA.format(columns=columns)
                )
                facts = {"header": header_json(header), "lineage": str(1 + secrets.randbits(52))}
                db.executemany("INSERT INTO facts VALUES (?, ?)", facts.items())
            if (folder / FILE_NAME).exists():
                raise FileExistsError
            draft.rename(folder / FILE_NAME)
        except FileExistsError:
            raise InputError(f"{folder} already holds a run: choose another --out") from None
        except (OSError, sqlite3.Error) as error:
            raise _kind_of(error)(f"cannot write to {folder}: {getattr(error, 'strerror', error)}") from None
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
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

    def used_bytes(self) -> int:
        """Without the pages that deleted steps have left free."""
        with self._reading():
            query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
            return int(self._db.execute(query + "pragma_page_size").fetchone()[0])

    def step_counts(self) -> dict[Source, int]:
        """How many steps each source has taken. It seeks from one to the next, and scans no steps."""
        counts: dict[Source, int] = {}
        following = "SELECT plant, boot FROM steps WHERE (plant, boot) >= (?, ?) ORDER BY plant, boot LIMIT 1"
        last = "SELECT max(sequence) FROM steps WHERE plant = ? AND boot = ?"
        with self._reading():
            source = (-(2**31), 0)
            while source := self._db.execute(following, (source[0], source[1] + 1)).fetchone():
                counts[source] = self._db.execute(last, source).fetchone()[0] + 1
        return counts

    def missed_ticks(self) -> int:
        with self._reading():
            return int(self._db.execute("SELECT total(missed) FROM steps").fetchone()[0])

    def finished_episodes(self) -> dict[int, int]:
        with self._reading():
            return dict(self._db.execute("SELECT plant, sum(terminated OR truncated) FROM steps GROUP BY plant"))

    def source_steps(self, source: Source, start: int, count: int) -> Records:
        """Up to `count` of a source's steps, from sequence number `start` on."""
        query = f"SELECT {', '.join(self._columns)} FROM steps WHERE plant = ? AND boot = ? AND sequence >= ?"
        with self._reading():
            rows = self._db.execute(f"{query} ORDER BY sequence LIMIT ?", (*source, start, count)).fetchall()
            steps = np.zeros(len(rows), self.header.layout.dtype)
            steps.view(self._flat)[:] = rows
        return steps

    def steps_after(self, includes: Mapping[Source, int]) -> Iterator[Records]:
        """In slices, the steps that follow each source's included sequence number."""
        starts = {source: sequence + 1 for source, sequence in includes.items()}
        for source, count in self.step_counts().items():
            for start in range(starts.get(source, 0), count, _READ_ROWS):
                yield self.source_steps(source, start, _READ_ROWS)

    def delete_steps(self, ends: Mapping[Source, int], most: int) -> dict[Source, int]:
        """Delete up to `most` of each source's oldest steps before its end, and return where each now starts."""
        starts = {}
        with self._writing():
            for source, end in ends.items():
                where = "FROM steps WHERE plant = ? AND boot = ?"
                (first,) = self._db.execute(f"SELECT min(sequence) {where}", source).fetchone()
                (last,) = self._db.execute(f"SELECT max(sequence) {where}", source).fetchone()
                if first is not None:
                    starts[source] = end if last == first else min(first + most, end)
                    self._db.execute(f"DELETE {where} AND sequence < ?", (*source, min(starts[source], last)))
        return starts

    def position(self, learner: int) -> tuple[int, int]:
        """How many samples a learner has processed, and the number of its last snapshot."""
        block = "SELECT position, length(samples) FROM intake WHERE learner = ? ORDER BY position DESC LIMIT 1"
        with self._reading():
            start, size = self._db.execute(block, (learner,)).fetchone() or (0, 0)
            (number,) = self._db.execute("SELECT max(number) FROM snapshots WHERE learner = ?", (learner,)).fetchone()
        return start + size // _INTAKE.itemsize, number or 0

    def processed_steps(self, learner: int, start: int, stop: int) -> Records:
        """A slice of the steps in a learner's order. `stop` is at most its position."""
        with self._reading():
            keys = self._intake(learner, start, stop)
            _, firsts, counts = np.unique(_source_keys(keys), return_index=True, return_counts=True)
            parts = [
                self.source_steps((plant, boot), sequence, count).tobytes()
                for (plant, boot, sequence, _), count in zip(keys[firsts].tolist(), counts.tolist(), strict=True)
            ]
            steps = self.header.layout.records(b"".join(parts))
            return steps[_rows_of(keys, steps)]

    def updating(self, learner: int, start: int, stop: int) -> Flags:
        """Which of `processed_steps` were updating."""
        with self._reading():
            return self._intake(learner, start, stop)["updating"]

    def _intake(self, learner: int, start: int, stop: int) -> Records:
        first = "SELECT max(position) FROM intake WHERE learner = ? AND position <= ?"
        blocks = "SELECT samples FROM intake WHERE learner = ? AND position >= ? AND position < ? ORDER BY position"
        (base,) = self._db.execute(first, (learner, start)).fetchone()
        packed = b"".join(block for (block,) in self._db.execute(blocks, (learner, base, stop)))
        return np.frombuffer(packed, _INTAKE)[start - base : stop - base]

    def publications(self, learner: int, after: int = 0, most: int = -1) -> list[Publication]:
        """Up to `most` of a learner's snapshots, from number `after` + 1 on."""
        query = f"SELECT {', '.join(Publication._fields)} FROM snapshots WHERE learner = ? AND number > ?"
        with self._reading():
            lines = self._db.execute(f"{query} ORDER BY number LIMIT ?", (learner, after, most))
            return [Publication._make((*line[:-1], line[-1] and _RULE.validate_json(line[-1]))) for line in lines]

    def configure(self, header: Header) -> None:
        """Take over the settings of a process that resumes. The header keeps the rule that the run began with."""
        if header.rule != self.configured_rule():
            after = [self.position(learner)[1] for learner in range(header.learners)]
            self.set_fact("rule", {"rule": _RULE.dump_json(header.rule).decode(), "after": after})
        self.header = dataclasses.replace(header, rule=self.header.rule)
        self.set_fact("header", json.loads(header_json(self.header)))

    def configured_rule(self) -> Rule:
        change = self.fact("rule")
        return _RULE.validate_json(change["rule"]) if change else self.header.rule

    def rules(self, learner: int) -> list[Rule]:
        """The configured rule, then those of a learner's epochs since it was configured."""
        change = self.fact("rule")
        query = "SELECT rule FROM snapshots WHERE learner = ? AND number > ? AND rule NOT NULL ORDER BY number"
        with self._reading():
            rows = self._db.execute(query, (learner, change["after"][learner] if change else 0))
            return [self.configured_rule(), *(_RULE.validate_json(rule) for (rule,) in rows)]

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

    def set_durable_fact(self, name: str, value: Any) -> None:
        """It survives a power cut too, at the price of waiting for the disk."""
        with self._writing():
            self._db.execute("PRAGMA synchronous = FULL")
            self.set_fact(name, value)
            self._db.execute("PRAGMA synchronous = NORMAL")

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
        return Schedule(_rows_of(intake, steps), intake["updating"], self.publications(learner))

    def _read_header(self) -> Header:
        with self._reading():
            (application,) = self._db.execute("PRAGMA application_id").fetchone()
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if application != _APPLICATION_ID:
                raise self._not_a_journal()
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
            if _sqlite_code(error) == sqlite3.SQLITE_NOTADB:
                raise self._not_a_journal() from None
            raise _kind_of(error)(f"cannot read {self.path}: {error}") from None

    def _not_a_journal(self) -> InputError:
        return InputError(f"{self.path} is not an rtpace journal: give a run's folder, or an intact {FILE_NAME}")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._db:
                yield
        except sqlite3.Error as error:
            raise RtpaceError(f"cannot write {self.path}: {error}") from None


def _sqlite_code(error: Exception) -> int:
    """The primary result code, or 0 for another kind of error."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _kind_of(error: Exception) -> type[InputError]:
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return _DiskError if is_full or _sqlite_code(error) in _PASSING_FAULTS else InputError


def _source_keys(records: Records) -> Ints:
    keys: Ints = records["plant"].astype(np.int64) * 2**32 + records["boot"]
    return keys


def _rows_of(keys: Records, steps: Records) -> Ints:
    """Where these (plant, boot, sequence) are in the steps. A source's sequence numbers have no gaps."""
    wanted, sources = _source_keys(keys), _source_keys(steps)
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
