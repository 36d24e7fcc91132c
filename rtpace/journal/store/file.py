"""A journal's place in its run folder: who may write it, and what is said when it is damaged.

`journal.sqlite` says which format the journal has. In 0.1.0 it was the whole journal. Now the folder `journal` is,
and the file is written once, so no program that has it open can hold anything up.
"""

import contextlib
import errno
import fcntl
import os
import re
import secrets
import shlex
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, TypeAdapter, ValidationError

from rtpace.config.header import Header
from rtpace.config.schema.loading import make_config
from rtpace.core.errors import InputError, PassingError, RtpaceError
from rtpace.host.whole_files import put_in_place

FILE_NAME = "journal.sqlite"
STRETCHES, CHECKPOINTS, SCORES = FOLDERS = "journal", "checkpoints", "scores"
SIDE_FILES = ("-wal", "-shm", "-journal", "-costs")
"""Of an earlier format. These and the next two follow the file's name."""
STATUS_SUFFIX = "-status"
DAMAGE_SUFFIX = "-damaged"
"""This file says that damage was met after the start."""
FORMAT = 4
APPLICATION_ID = int.from_bytes(b"rtpc")
SQLITE_MAGIC = b"SQLite format 3\0"

_MAX_FORMAT = 255
"""A higher number is damage, not a later rtpace."""
_INNER_NAME = re.compile(r"\d{8,}\.(log|rtz)|[\w-]+-\d{12}-\d{9,}|costs-\d{8}")
_LOCK_TRIES = 10
_POLL_S = 0.02
_DAMAGE_CODES = (0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_NOTADB)
_PASSING_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)


class DamagedError(InputError):
    path: Path | None = None


def damaged(path: Path, cause: object, verdict: str = "is damaged") -> DamagedError:
    run = shlex.quote(str(path.parent if path.stem == "journal" else path))
    error = DamagedError(f"{path} {verdict}: {cause}. `rtpace salvage {run} --out DIR` copies all that can be read")
    error.path = path
    return error


def not_a_journal(path: Path) -> DamagedError:
    return damaged(path, "give a run's folder, or else its start is damaged", "is not an rtpace journal")


def sqlite_code(error: BaseException) -> int:
    """The primary result code, or 0 for another kind of error."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def kind_of(error: Exception) -> type[InputError]:
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return PassingError if is_full or sqlite_code(error) in _PASSING_FAULTS else InputError


@contextlib.contextmanager
def explaining_reads(path: Path) -> Iterator[None]:
    """Inside it, whatever does not fit together means damage."""
    try:
        yield
    except ValidationError:
        raise damaged(path, "its header or an epoch is not valid") from None
    except OSError as error:
        if error.errno == errno.EIO:
            raise damaged(path, "the disk cannot read a part of it") from None
        if error.errno == errno.ENOENT and Path(error.filename or "").parent.name == STRETCHES:
            raise damaged(path, f"{STRETCHES}/{Path(error.filename).name} is missing") from None
        raise kind_of(error)(f"cannot read {error.filename or path}: {error.strerror}") from None
    except (sqlite3.Error, ValueError, TypeError, LookupError, OverflowError) as error:
        if sqlite_code(error) in _DAMAGE_CODES:
            raise damaged(path, ascii(str(error))[1:-1][:200].replace("\\'", "'")) from None
        raise kind_of(error)(f"cannot read {path}: {error}") from None


@contextlib.contextmanager
def explaining_writes(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RtpaceError(f"cannot write {path}: {error.strerror}") from None


def journal_path(run: Path) -> Path:
    path = run if run.is_file() else run / FILE_NAME
    if not path.is_file():
        raise InputError(f"{run} is not a run folder: it has no {FILE_NAME}")
    return path


def stated_format(path: Path) -> int | None:
    """None if the file does not say. A later one is refused."""
    with path.open("rb") as file:
        head = file.read(100)
    if not head.startswith(SQLITE_MAGIC) or int.from_bytes(head[68:72]) != APPLICATION_ID:
        return None
    if FORMAT < (version := int.from_bytes(head[60:64])) <= _MAX_FORMAT:
        raise InputError(f"{path} has format {version}, and this rtpace reads up to {FORMAT}: upgrade rtpace")
    return version if 1 <= version <= FORMAT else None


def is_one_database(path: Path) -> bool:
    """Whether it has an earlier format. That stays in force until its conversion has replaced it."""
    version = stated_format(path)
    return version < FORMAT if version else not path.with_name(STRETCHES).is_dir()


def write_label(folder: Path, facts: Mapping[str, str]) -> None:
    """`journal.sqlite`, with the facts that the run began with."""
    with draft_of(folder / FILE_NAME) as draft:
        with contextlib.closing(sqlite3.connect(draft)) as db, db:
            db.executescript(
                f"PRAGMA synchronous = OFF; BEGIN; PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {FORMAT}; CREATE TABLE facts (name TEXT, json TEXT NOT NULL)"
            )
            db.executemany("INSERT INTO facts VALUES (?, ?)", facts.items())
        put_in_place(draft, folder / FILE_NAME)


def _with_sound_settings(header: Header) -> Header:
    """0.1.0 kept no checksums, so nothing else shows damage to its settings."""
    try:
        if header.groups is None:
            make_config(header.document)
    except InputError as error:
        raise ValueError(error) from None
    return header


HEADER: TypeAdapter[Header] = TypeAdapter(Annotated[Header, AfterValidator(_with_sound_settings)])


def header_json(header: Header) -> str:
    return HEADER.dump_json(header, by_alias=True).decode()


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
def alone_in(folder: Path) -> Iterator[None]:
    """The lock goes with the process, so a crash leaves none behind. `is_running` holds it for an instant."""
    with _folder_descriptor(folder) as descriptor:
        for _ in range(_LOCK_TRIES):
            if _lock(descriptor, fcntl.LOCK_EX):
                break
            time.sleep(_POLL_S)
        else:
            raise InputError(f"refused to start: another rtpace process is already running in {folder}")
        yield


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A name in a scratch folder beside the file."""
    folder = path.with_name(f".draft-{secrets.token_hex(4)}")
    folder.mkdir()
    try:
        yield folder / path.name
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_whole(path: Path, content: bytes) -> None:
    with draft_of(path) as draft:
        draft.write_bytes(content)
        put_in_place(draft, path)


def remove_drafts(folder: Path) -> None:
    """Those that a killed writer left."""
    for inner in (".", *FOLDERS):
        for draft in (folder / inner).glob(".draft-" + "[0-9a-f]" * 8):
            shutil.rmtree(draft, ignore_errors=True)


def remove_journal(folder: Path) -> None:
    """With all that follows from it, and nothing of the user's. The file that makes the folder a run goes first."""
    for path in [folder / FILE_NAME, *folder.glob(f"{FILE_NAME}-*")]:
        if path.name.removeprefix(FILE_NAME) in ("", *SIDE_FILES, STATUS_SUFFIX, DAMAGE_SUFFIX):
            path.unlink(missing_ok=True)
    remove_drafts(folder)
    for inner in (folder / name for name in FOLDERS):
        with contextlib.suppress(OSError):
            for path in inner.iterdir():
                if _INNER_NAME.fullmatch(path.name):
                    path.unlink()
            inner.rmdir()
