"""The journal as a file: who may write it, how it is opened and closed, and what is said when it is damaged.

Only the holder of the folder's lock writes. While it does, the file is in SQLite's WAL mode, in which readers hold up
no writer. Entering and leaving that mode needs the file to itself, so if a reader stays, the writer moves to a copy.
"""

import contextlib
import errno
import fcntl
import os
import secrets
import shlex
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from rtpace.core.errors import InputError, PassingError, RtpaceError
from rtpace.host.timeouts import Timeouts
from rtpace.host.whole_files import put_in_place
from rtpace.journal.store.format import PAGE_BYTES
from rtpace.journal.store.sqlite_pages import read_log

MAX_COPIED_AT_CLOSE_BYTES = 2**30
"""A larger journal keeps its log beside it until the next writer ends, rather than hold up a shutdown."""
SIDE_FILES = ("-wal", "-shm", "-journal")
SALVAGED = "-salvaged"
"""This file is whole, and about to take the place of a damaged journal."""

_POLL_S = 0.02
_PASSING_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)


class TakenError(InputError):
    """Another process is the folder's writer."""


class BusyError(RtpaceError):
    """A program other than rtpace holds SQLite's write lock."""


class DamagedError(InputError):
    path: Path | None = None


def damaged(path: Path, cause: object, verdict: str = "is damaged") -> DamagedError:
    run = shlex.quote(str(path.parent if path.stem == "journal" else path))
    error = DamagedError(f"{path} {verdict}: {cause}. `rtpace salvage {run} --out DIR` copies all that can be read")
    error.path = path
    return error


def sqlite_code(error: BaseException) -> int:
    """The primary result code, or 0 for another kind of error."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def kind_of(error: Exception) -> type[InputError]:
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return PassingError if is_full or sqlite_code(error) in _PASSING_FAULTS else InputError


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


@contextlib.contextmanager
def _folder_descriptor(folder: Path) -> Iterator[int]:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot open {folder}: {error.strerror}") from None
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_running(folder: Path) -> bool:
    with contextlib.suppress(InputError, OSError), _folder_descriptor(folder) as descriptor:
        return not _lock(descriptor, fcntl.LOCK_SH)
    return False


@contextlib.contextmanager
def alone_in(folder: Path, briefly: bool = False) -> Iterator[None]:
    """The lock goes with the process, so a crash leaves none behind.

    One who writes only briefly holds it as a shared lock, which tells a run that starts to wait, not to give up.
    """
    with _folder_descriptor(folder) as descriptor:
        started_s, refusals, timeouts = time.monotonic(), 0, Timeouts.from_environment()
        while not _lock(descriptor, fcntl.LOCK_EX):
            refusals += is_running(folder)
            if refusals > 5 or (briefly and time.monotonic() - started_s > timeouts.journal_readers_s):
                raise TakenError(f"refused to start: another rtpace process is already running in {folder}")
            if time.monotonic() - started_s > (busy_s := timeouts.journal_busy_s):
                raise PassingError(f"another rtpace command has been writing to {folder} for {busy_s:g} s")
            time.sleep(_POLL_S)
        if briefly and not _lock(descriptor, fcntl.LOCK_SH):
            raise TakenError(f"another rtpace process has just started in {folder}")
        yield


def is_recovering(path: Path) -> bool:
    return os.path.exists(beside(path, SALVAGED))


def has_damaged_log(path: Path) -> bool:
    """It looks twice, in case a writer was just adding to the log."""
    return all(read_log(beside(path, "-wal"), PAGE_BYTES).is_damaged for _ in range(2))


def _connect(path: Path, options: str, script: str = "") -> sqlite3.Connection:
    uri, busy_s = f"{path.resolve().as_uri()}?{options}", Timeouts.from_environment().journal_busy_s
    db = sqlite3.connect(uri, timeout=busy_s, uri=True, check_same_thread=False, isolation_level=None)
    try:
        db.executescript(f"{script} PRAGMA schema_version")
    except BaseException:
        db.close()
        raise
    return db


def connect(path: Path, writable: bool) -> sqlite3.Connection:
    try:
        return _connect(path, "mode=rw" if writable else "mode=ro")
    except sqlite3.Error as error:
        if writable or sqlite_code(error) not in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise
        if is_running(path.parent):
            raise
    # A killed run where no -shm file can be made. With no writer about, the log's index can be kept in memory.
    if beside(path, "-wal").exists():
        return _connect(path, "mode=ro&vfs=unix-none", "PRAGMA locking_mode = EXCLUSIVE;")
    return _connect(path, "immutable=1")


def start_writing(db: sqlite3.Connection, path: Path) -> sqlite3.Connection:
    """Returns the connection to go on with."""
    start = "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; COMMIT"
    if not _run_alone(db, start):
        _move_to_copy(db, path)
        db = connect(path, True)
        db.executescript(start)
    # Deleted rows are overwritten, so that salvage does not take them for live ones.
    db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
    return db


def end_writing(db: sqlite3.Connection, path: Path) -> None:
    """Leave a single file, which can be copied, or read from a read-only folder."""
    with contextlib.suppress(sqlite3.Error, OSError):
        if not _run_alone(db, "PRAGMA journal_mode = DELETE") and path.stat().st_size < MAX_COPIED_AT_CLOSE_BYTES:
            _move_to_copy(db, path)


def _run_alone(db: sqlite3.Connection, script: str) -> bool:
    """False if others keep the file locked."""
    timeouts = Timeouts.from_environment()
    until_s = time.monotonic() + timeouts.journal_readers_s
    db.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                db.executescript(script)
                return True
            except sqlite3.Error as error:
                if sqlite_code(error) != sqlite3.SQLITE_BUSY:
                    raise
            if time.monotonic() > until_s:
                return False
            time.sleep(_POLL_S)
    finally:
        db.execute(f"PRAGMA busy_timeout = {round(timeouts.journal_busy_s * 1000)}")


def _move_to_copy(db: sqlite3.Connection, path: Path) -> None:
    """Readers keep the old file. The copy has the same pages, so the old log does it no harm until that is removed."""
    with draft_of(path) as draft:
        with contextlib.closing(sqlite3.connect(draft)) as copy:
            db.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
        db.close()
        put_in_place(draft, path)
    remove_side_files(path)


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A name in a scratch folder beside the file."""
    folder = path.with_name(f".draft-{secrets.token_hex(4)}")
    folder.mkdir()
    try:
        yield folder / path.name
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_drafts(folder: Path) -> None:
    """Those that a killed writer left."""
    for draft in folder.glob(".draft-" + "[0-9a-f]" * 8):
        shutil.rmtree(draft, ignore_errors=True)


def remove_side_files(path: Path) -> None:
    for suffix in SIDE_FILES:
        beside(path, suffix).unlink(missing_ok=True)
