"""A journal's connection: transactions that keep the tally, reads that check it, and facts."""

import contextlib
import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from rtpace.config.header import Header
from rtpace.core.errors import InputError, RtpaceError
from rtpace.journal.store import file
from rtpace.journal.store.costs import remove_costs
from rtpace.journal.store.file import BusyError, damaged, kind_of, sqlite_code
from rtpace.journal.store.format import (
    APPLICATION_ID,
    FACT_TABLES,
    FILE_NAME,
    FORMAT,
    FORMAT_WITHOUT_POLICIES,
    HEADER,
    PAGE_BYTES,
    SPARED_FACTS,
    STEP_TABLES,
    SqlRow,
    Tally,
    flat_dtype,
    is_sound,
    sealed,
)

MAX_FORMAT = 255
"""A higher number is damage, not a later rtpace."""

_DAMAGE_CODES = (0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_TOOBIG)


def journal_path(run: Path) -> Path:
    path = run if run.is_file() else run / FILE_NAME
    if not path.is_file():
        raise InputError(f"{run} is not a run folder: it has no {FILE_NAME}")
    return path


def newer_format(path: Path, version: int) -> InputError:
    return InputError(f"{path} has format {version}, and this rtpace reads up to {FORMAT}: upgrade rtpace")


class Connection:
    """One connection. A writable one is the folder's only writer, and a reader always sees whole transactions."""

    _db: sqlite3.Connection

    def __init__(self, run: Path, writable: bool = False, *, briefly: bool = False) -> None:
        """Open the journal of a run folder. A run that starts waits for one who writes `briefly`."""
        self.path = journal_path(run)
        self._writable = writable
        self._tally: Tally | None = None
        """As of the present transaction. None in format 1."""
        with contextlib.ExitStack() as stack:
            if writable:
                stack.enter_context(file.alone_in(self.path.parent, briefly))
            self._open()
            stack.callback(lambda: self._db.close())
            with self._explaining():
                self.header: Header = HEADER.validate_python(self.fact("header"))
            if writable:
                with self._explaining_writes():
                    self._db = file.start_writing(self._db, self.path)
            self._opened = stack.pop_all()

    def _open(self) -> None:
        with self._explaining():
            status = self.path.stat()
            self._inode, self._tally = status.st_ino, None
            is_still = self._writable or not file.is_running(self.path.parent)
            if is_still and file.has_damaged_log(self.path):
                raise ValueError(f"{self.path.name}-wal, which holds its newest steps, fails its checksums")
            self._db = file.connect(self.path, self._writable)
            try:
                self.format = self._read_format()
                (page_bytes,) = self._db.execute("PRAGMA page_size").fetchone()
                if is_still and status.st_size % page_bytes and not file.beside(self.path, "-wal").exists():
                    raise ValueError("its end is torn off")
            except BaseException:
                self._db.close()
                raise

    def _read_format(self) -> int:
        (application,) = self._db.execute("PRAGMA application_id").fetchone()
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if application != APPLICATION_ID:
            raise self._not_a_journal()
        if FORMAT < version <= MAX_FORMAT:
            raise newer_format(self.path, version)
        has_tally = self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'tally'").fetchone()
        if version not in ((FORMAT_WITHOUT_POLICIES, FORMAT) if has_tally else (1,)):
            raise ValueError(f"its tables are not those of format {version}")
        return int(version)

    @classmethod
    def create(cls, folder: Path, header: Header) -> Self:
        flat, tally = flat_dtype(header.layout), Tally.empty(header.learners)
        columns = ", ".join(f"{name} {'REAL' if flat[name].kind == 'f' else 'INTEGER'}" for name in flat.names or ())
        texts = {"header": header_json(header), "lineage": str(1 + secrets.randbits(52))}
        facts = [sealed("facts", *fact) for fact in texts.items()]
        tally.facts = {name: checksum for name, _, checksum in facts}
        try:
            # A crash must not leave half a journal to resume from.
            with file.draft_of(folder / FILE_NAME) as draft:
                with contextlib.closing(sqlite3.connect(draft)) as db, db:
                    db.executescript(
                        f"PRAGMA page_size = {PAGE_BYTES}; BEGIN; PRAGMA application_id = {APPLICATION_ID};"
                        f"PRAGMA user_version = {FORMAT_WITHOUT_POLICIES}; {FACT_TABLES}"
                    )
                    db.executemany("INSERT INTO facts VALUES (?, ?, ?)", facts)
                    db.execute("INSERT INTO tally VALUES (?, ?, ?)", tally.row())
                    # Two copies overfill a page. So the table splits now, and they stay ahead of every step.
                    db.executemany("INSERT INTO spare_facts VALUES (?, ?, ?)", facts * 2)
                    for statement in STEP_TABLES.format(columns=columns).split(";"):
                        db.execute(statement)
                if (folder / FILE_NAME).exists():
                    raise FileExistsError
                file.remove_side_files(folder / FILE_NAME)
                remove_costs(folder / FILE_NAME)
                draft.rename(folder / FILE_NAME)
        except FileExistsError:
            raise InputError(f"{folder} already holds a run: choose another --out") from None
        except (OSError, sqlite3.Error) as error:
            raise kind_of(error)(f"cannot write to {folder}: {getattr(error, 'strerror', error)}") from None
        return cls(folder, writable=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._opened:
            if self._writable:
                self._writable = False
                file.end_writing(self._db, self.path)

    def remove(self) -> None:
        """Delete a closed journal, and its folder unless that holds something else."""
        with contextlib.suppress(OSError):
            self.path.unlink()
            file.remove_side_files(self.path)
            self.path.parent.rmdir()

    def used_bytes(self) -> int:
        """Without the pages that deleted steps have left free."""
        with self._explaining():
            query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
            return int(self._db.execute(query + "pragma_page_size").fetchone()[0])

    def set_fact(self, name: str, value: Any) -> None:
        row = sealed("facts", name, json.dumps(value))
        with self.writing() as tally:
            self._insert("facts", [row], "OR REPLACE")
            if name in SPARED_FACTS and tally.facts.get(name) != row[-1] and self._tally:
                self._insert("spare_facts", [row])
            tally.facts[name] = row[-1]

    def set_durable_fact(self, name: str, value: Any) -> None:
        with self.writing(durable=True):
            self.set_fact(name, value)

    def fact(self, name: str) -> Any:
        with self.reading() as tally:
            row = self._db.execute("SELECT * FROM facts WHERE name = ?", (name,)).fetchone()
            if tally and (tally.facts.get(name) != (row and row[-1]) or (row and not is_sound("facts", row))):
                raise ValueError(f"the fact {name!r} is missing or fails its checksum")
            return row and json.loads(row[1])

    def facts(self) -> dict[str, Any]:
        with self.reading() as tally:
            names = tally.facts if tally else [name for (name,) in self._db.execute("SELECT name FROM facts")]
            return {name: self.fact(name) for name in names}

    def _spare_facts(self) -> None:
        marks = ", ".join("?" * len(SPARED_FACTS))
        self._db.execute(f"INSERT INTO spare_facts SELECT * FROM facts WHERE name IN ({marks})", SPARED_FACTS)

    def _insert(self, table: str, rows: Sequence[SqlRow], conflict: str = "") -> None:
        """The rows are sealed."""
        if rows:
            rows = rows if self._tally else [row[:-1] for row in rows]
            self._db.executemany(f"INSERT {conflict} INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def _select(self, table: str, clauses: str = "", values: Iterable[Any] = ()) -> Iterator[SqlRow]:
        for row in self._db.execute(f"SELECT * FROM {table} {clauses}", tuple(values)):
            if self.format > 1 and not is_sound(table, row):
                raise ValueError(f"a row of its {table} fails its checksum")
            yield row

    def _read_tally(self) -> Tally | None:
        if self.format == 1:
            return None
        if len(rows := list(self._select("tally"))) != 1:
            raise ValueError("its tally is missing")
        return Tally.of(rows[0])

    @contextlib.contextmanager
    def reading(self) -> Iterator[Tally | None]:
        """One view of all tables, even while a run is writing. A ValueError inside it means damage."""
        with self._explaining():
            if self._db.in_transaction:
                yield self._tally
                return
            if not self._writable and self._was_replaced():
                self._db.close()
                self._open()
            self._db.execute("BEGIN")
            try:
                self._tally = self._read_tally()
                yield self._tally
            finally:
                self._db.rollback()

    def _was_replaced(self) -> bool:
        """The old file must not be read with the new one's log."""
        with contextlib.suppress(OSError):
            return self.path.stat().st_ino != self._inode
        return False

    @contextlib.contextmanager
    def writing(self, durable: bool = False) -> Iterator[Tally]:
        """All that is written inside it is kept, or none. If durable, it is synced to survive a power cut."""
        if self._db.in_transaction:
            yield self._tally or Tally.empty(self.header.learners)
            return
        with self._explaining_writes():
            if self._tally is None:
                with self.reading():
                    pass
            tally = self._tally
            try:
                if durable:
                    self._db.execute("PRAGMA synchronous = FULL")
                self._db.execute("BEGIN IMMEDIATE")
                yield tally or Tally.empty(self.header.learners)
                if tally:
                    tally.revision += 1
                    self._db.execute("UPDATE tally SET revision = ?, json = ?, checksum = ?", tally.row())
                self._db.commit()
            except BaseException:
                self._tally = None  # it has counted what is now rolled back
                self._db.rollback()
                raise
            finally:
                if durable:
                    self._db.execute("PRAGMA synchronous = NORMAL")

    @contextlib.contextmanager
    def _explaining_writes(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if sqlite_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise damaged(self.path, error) from None
            kind = BusyError if sqlite_code(error) == sqlite3.SQLITE_BUSY else RtpaceError
            raise kind(f"cannot write {self.path}: {getattr(error, 'strerror', error)}") from None

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except ValidationError:
            raise damaged(self.path, "its header or an epoch is not valid") from None
        except OSError as error:
            raise kind_of(error)(f"cannot read {self.path}: {error.strerror}") from None
        except (sqlite3.Error, ValueError, TypeError, LookupError, OverflowError) as error:
            if sqlite_code(error) == sqlite3.SQLITE_NOTADB:
                raise self._not_a_journal() from None
            if sqlite_code(error) in _DAMAGE_CODES:
                raise damaged(self.path, ascii(str(error))[1:-1][:200].replace("\\'", "'")) from None
            raise kind_of(error)(f"cannot read {self.path}: {error}") from None

    def _not_a_journal(self) -> InputError:
        return damaged(self.path, "give a run's folder, or else its start is damaged", "is not an rtpace journal")


def header_json(header: Header) -> str:
    return HEADER.dump_json(header, by_alias=True).decode()
