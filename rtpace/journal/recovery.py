"""Making a folder's journal fit to go on with: a damaged one is salvaged, and one of an earlier format is converted.

Both build a whole journal in a draft folder first, and a kill at any moment leaves the old one or the new in force.
"""

import contextlib
import itertools
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from rtpace.config.header import Header
from rtpace.host.faults import log
from rtpace.host.whole_files import put_in_place
from rtpace.journal.salvage import account_of
from rtpace.journal.store import file
from rtpace.journal.store.file import APPLICATION_ID, SCORES, SQLITE_MAGIC, STRETCHES, DamagedError, beside, draft_of
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.old.conversion import convert_whole
from rtpace.journal.store.old.database import SIDE_FILES
from rtpace.journal.store.rebuilding import NoHeaderError, rebuild
from rtpace.journal.store.stretch import CLOSED, OPEN

MAX_CHECKED_BYTES = 32 * 2**20
"""Of a larger journal, only the end is checked at the start, and the rest when it is read."""

_MARK = "-damaged"
"""This file says that damage was met after the start."""


def mark_damaged(path: Path) -> None:
    with contextlib.suppress(OSError):
        beside(path, _MARK).touch()


def recover(path: Path, header: Header, role: str, check_fit: Callable[[Journal], None]) -> None:
    """`header` and `role` are those of the process that resumes. If `check_fit` raises, the folder is not converted."""
    try:
        with file.alone_in(path.parent):
            file.remove_drafts(path.parent)
            if file.is_one_database(path):
                _convert(path, header, role, check_fit)
            else:
                if damage := _damage(path):
                    with draft_of(path) as draft:
                        _salvage(path, draft, header, role, damage)
                        _take_stretches(draft, path)
                with Journal(path) as journal:
                    check_fit(journal)
            for suffix in (*SIDE_FILES, _MARK):
                beside(path, suffix).unlink(missing_ok=True)
    except OSError as error:
        raise file.kind_of(error)(f"cannot recover {path}: {error.strerror}") from None


def _damage(path: Path) -> DamagedError | None:
    try:
        with Journal(path) as journal:
            size = sum(one.stat().st_size for one in path.with_name(STRETCHES).iterdir())
            if size < MAX_CHECKED_BYTES or beside(path, _MARK).exists():
                journal.check()
    except DamagedError as error:
        return error
    return None if file.stated_format(path) else file.not_a_journal(path)


def _convert(path: Path, header: Header, role: str, check_fit: Callable[[Journal], None]) -> None:
    with draft_of(path) as draft:
        try:
            convert_whole(path, draft.parent)
        except DamagedError as damage:
            file.remove_journal(draft.parent)
            _salvage(path, draft, header if _is_ours(path) else None, role, damage)
        with Journal(draft) as journal:
            check_fit(journal)
        shutil.rmtree(path.with_name(STRETCHES), ignore_errors=True)  # of a conversion that was killed
        put_in_place(draft.with_name(STRETCHES), path.with_name(STRETCHES))
        if draft.with_name(SCORES).exists() and not path.with_name(SCORES).exists():
            put_in_place(draft.with_name(SCORES), path.with_name(SCORES))
        put_in_place(draft, path)
    log.warning("converted %s to format %d, which earlier versions cannot read", path.parent, file.FORMAT)


def _is_ours(path: Path) -> bool:
    with path.open("rb") as opened:
        head = opened.read(100)
    is_wiped = not head.strip(b"\0") or (SQLITE_MAGIC.startswith(head[:16]) and len(head) < 100)
    return is_wiped or int.from_bytes(head[68:72]) == APPLICATION_ID


def _salvage(path: Path, draft: Path, stand_in: Header | None, role: str, damage: DamagedError) -> None:
    log.warning("%s", str(damage).partition(". `rtpace salvage")[0])
    try:
        rebuilt = rebuild(path, draft.parent, stand_in, role, links=True)
    except NoHeaderError:  # it may be anyone's file
        raise damage from None
    stem = f"damaged-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{attempt}" for attempt in itertools.count(2)))
    aside = next(folder for name in names if not (folder := path.with_name(name)).exists())
    aside.mkdir()
    for one in {path, *rebuilt.damaged_files, *(beside(path, suffix) for suffix in SIDE_FILES)}:
        with contextlib.suppress(FileNotFoundError):
            try:
                (aside / one.name).hardlink_to(one)
            except PermissionError:  # the file system has no links
                shutil.copyfile(one, aside / one.name)
    log.warning("%s", " ".join(account_of(rebuilt)))
    log.warning("going on with what was saved. What was damaged is kept in %s", aside)


def _take_stretches(draft: Path, path: Path) -> None:
    """The log comes first, since it has the losses and any stop. A kill after that leaves no silent hole."""
    mark_damaged(path)
    path.with_name(STRETCHES).mkdir(exist_ok=True)
    for suffix in (OPEN, CLOSED):
        for mended in sorted(draft.with_name(STRETCHES).glob(f"*{suffix}"), reverse=True):
            if mended.stat().st_nlink == 1:
                put_in_place(mended, path.with_name(STRETCHES) / mended.name)
    put_in_place(draft, path)
