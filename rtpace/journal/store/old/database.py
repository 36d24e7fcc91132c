"""Reading the tables. Formats 2 and 3 added a checksum to each row, which is passed over, and a table of policies."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Records
from rtpace.core.samples import Layout
from rtpace.core.snapshot import Publication
from rtpace.journal.store.file import HEADER, beside, is_running, not_a_journal, sqlite_code, stated_format
from rtpace.journal.store.old.sqlite_pages import read_log
from rtpace.learners.stored import EPOCH

PAGE_BYTES = 4096
OLD_INTAKE = np.dtype([("plant", "<i4"), ("boot", "<i4"), ("sequence", "<i8"), ("updating", "?")])

SqlRow = tuple[Any, ...]


@contextlib.contextmanager
def opened(path: Path) -> Iterator[sqlite3.Connection]:
    """One view of all its tables. It raises a ValueError for damage that SQLite would pass over."""
    if not stated_format(path):
        raise not_a_journal(path)
    log, is_still = beside(path, "-wal"), not is_running(path.parent)
    if is_still and read_log(log, PAGE_BYTES).is_damaged:
        raise ValueError(f"{log.name}, which holds its newest steps, fails its checksums")
    with contextlib.closing(_connect(path, is_still)) as db:
        if is_still and path.stat().st_size % db.execute("PRAGMA page_size").fetchone()[0] and not log.exists():
            raise ValueError("its end is torn off")
        db.execute("BEGIN")
        yield db


def _connect(path: Path, is_still: bool) -> sqlite3.Connection:
    def connect(options: str, script: str = "") -> sqlite3.Connection:
        db = sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True, isolation_level=None)
        try:
            db.executescript(f"{script} PRAGMA schema_version")
        except BaseException:
            db.close()
            raise
        return db

    try:
        return connect("mode=ro")
    except sqlite3.Error as error:
        if not is_still or sqlite_code(error) not in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise
    # A killed run where no -shm file can be made. With no writer about, the log's index can be kept in memory.
    if beside(path, "-wal").exists():
        return connect("mode=ro&vfs=unix-none", "PRAGMA locking_mode = EXCLUSIVE;")
    return connect("immutable=1")


def facts_in(db: sqlite3.Connection) -> dict[str, Any]:
    return {name: json.loads(text) for name, text in db.execute("SELECT name, json FROM facts")}


def header_in(db: sqlite3.Connection) -> Header:
    return HEADER.validate_python(facts_in(db)["header"])


def publication_of(row: SqlRow, stored: bytes = b"") -> Publication:
    return Publication._make((*map(int, row[1:8]), row[8] and EPOCH.validate_json(row[8]), stored))


@cache
def flat_dtype(layout: Layout) -> np.dtype[np.void]:
    """The same bytes as a sample record, with one field for each column: obs_0, obs_1 and so on."""
    names, formats, offsets = [], [], []
    for name, (kind, offset, *_) in (layout.dtype.fields or {}).items():
        for index in range(kind.shape[0] if kind.shape else 1):
            names.append(f"{name}_{index}" if kind.shape else name)
            formats.append(kind.base)
            offsets.append(offset + index * kind.base.itemsize)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": layout.dtype.itemsize})


def records_of(rows: Sequence[SqlRow], layout: Layout) -> Records:
    """A value that does not fit its field raises."""
    records = np.zeros(len(rows), flat_dtype(layout))
    records[:] = rows
    return records.view(layout.dtype)
