"""Making a folder's journal fit to go on with: a damaged one is salvaged, and one of format 1 gets checksums.

Both build a new file beside the old one, and a kill at any moment leaves one of the two in force.
"""

import contextlib
import itertools
import shutil
import time
from pathlib import Path

from rtpace.config.header import Header
from rtpace.core.errors import RtpaceError
from rtpace.host.faults import log
from rtpace.host.whole_files import put_in_place
from rtpace.journal.salvage import account_of
from rtpace.journal.store.costs import COSTS_SUFFIX
from rtpace.journal.store.file import (
    SALVAGED,
    SIDE_FILES,
    DamagedError,
    alone_in,
    beside,
    draft_of,
    is_recovering,
    kind_of,
    remove_drafts,
)
from rtpace.journal.store.format import APPLICATION_ID
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.rebuilding import NoHeaderError, rebuild, upgrade
from rtpace.journal.store.sqlite_pages import MAGIC

MAX_CHECKED_BYTES = 32 * 2**20
"""A daemon with a larger journal checks only its ends at the start, and the rest when it reads it."""

_MARK = "-damaged"
"""This file says that damage was met after the start."""


def mark_damaged(path: Path) -> None:
    with contextlib.suppress(OSError):
        beside(path, _MARK).touch()


def recover(path: Path, header: Header, role: str, thoroughly: bool) -> None:
    """`header` and `role` are those of the process that resumes."""
    try:
        with alone_in(path.parent):
            remove_drafts(path.parent)
            if is_recovering(path):
                _swap(path)
        if damage := _damage(path, thoroughly):  # without the lock, since a file that has a writer may look torn
            with alone_in(path.parent):
                _salvage(path, header, role, damage)
                _swap(path)
    except OSError as error:
        raise kind_of(error)(f"cannot recover {path}: {error.strerror}") from None


def _damage(path: Path, thoroughly: bool) -> DamagedError | None:
    is_marked = beside(path, _MARK).exists()
    try:
        with Journal(path) as journal:
            journal.check(thoroughly or is_marked or journal.format == 1 or path.stat().st_size < MAX_CHECKED_BYTES)
    except DamagedError as error:
        return error
    beside(path, _MARK).unlink(missing_ok=True)
    return None


def _salvage(path: Path, header: Header, role: str, damage: DamagedError) -> None:
    log.warning("%s", str(damage).partition(". `rtpace salvage")[0])
    with path.open("rb") as file:
        head = file.read(100)
    is_ours = not head.strip(b"\0") or (MAGIC.startswith(head[:16]) and len(head) < 100)
    is_ours = is_ours or int.from_bytes(head[68:72]) == APPLICATION_ID
    with draft_of(path) as draft:
        try:
            rebuilt = rebuild(path, draft.parent, header if is_ours else None, role)
        except NoHeaderError:  # it may be anyone's file
            raise damage from None
        put_in_place(draft, beside(path, SALVAGED))
    log.warning("%s", " ".join(account_of(rebuilt)))


def _swap(path: Path) -> None:
    stem = f"damaged-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{attempt}" for attempt in itertools.count(2)))
    aside = next(folder for name in names if not (folder := path.with_name(name)).exists())
    aside.mkdir()
    for file in (path, *(beside(path, suffix) for suffix in (*SIDE_FILES, COSTS_SUFFIX))):
        with contextlib.suppress(FileNotFoundError):
            file.rename(aside / file.name)
    beside(path, _MARK).unlink(missing_ok=True)
    put_in_place(beside(path, SALVAGED), path)
    log.warning("going on with what was saved. The damaged journal is kept in %s", aside)


def add_checksums(path: Path) -> None:
    """To a journal of format 1 that its writer has just closed. If that cannot be done, it goes on as it is."""
    try:
        with alone_in(path.parent):
            if beside(path, "-wal").exists():
                raise RtpaceError("another program has it open")
            if shutil.disk_usage(path.parent).free < 1.2 * path.stat().st_size:
                raise RtpaceError("there is no room for a copy")
            log.info("adding checksums to %s", path)
            with draft_of(path) as draft:
                with Journal(path) as old:
                    upgrade(old, draft.parent)
                put_in_place(draft, path)
    except (RtpaceError, OSError) as error:
        log.warning("%s stays without checksums until its next start: %s", path, error)
