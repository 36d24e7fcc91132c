"""Making a folder's journal fit to go on with: a damaged one is salvaged, and one of an earlier format is converted.

Both build a whole journal in a draft folder first, and a kill at any moment leaves the old one or the new in force.
"""

import contextlib
import itertools
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from rtpace.config.header import Header
from rtpace.host.faults import log
from rtpace.host.whole_files import put_in_place
from rtpace.journal.salvage import account_of
from rtpace.journal.store import file
from rtpace.journal.store.file import (
    APPLICATION_ID,
    CHECKPOINTS,
    DAMAGE_SUFFIX,
    SCORES,
    SIDE_FILES,
    SQLITE_MAGIC,
    STRETCHES,
    DamagedError,
    beside,
    draft_of,
)
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.old.conversion import convert_whole
from rtpace.journal.store.rebuilding import NoHeaderError, rebuild
from rtpace.journal.store.stretch import CLOSED, OPEN

MAX_CHECKED_BYTES = 32 * 2**20
"""Of a larger journal, only the end is checked at the start, and the rest when it is read."""


def mark_damaged(path: Path) -> None:
    with contextlib.suppress(OSError):
        beside(path, DAMAGE_SUFFIX).touch()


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
            for suffix in (*SIDE_FILES, DAMAGE_SUFFIX):
                beside(path, suffix).unlink(missing_ok=True)
    except OSError as error:
        raise file.kind_of(error)(f"cannot recover {path}: {error.strerror}") from None


def _damage(path: Path) -> DamagedError | None:
    try:
        with Journal(path) as journal:
            size = sum(one.stat().st_size for one in path.with_name(STRETCHES).iterdir())
            if size < MAX_CHECKED_BYTES or beside(path, DAMAGE_SUFFIX).exists():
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
        if os.path.lexists(in_the_way := path.with_name(STRETCHES)):  # the user's, or of an earlier conversion
            log.warning("%s was in the way, and is now %s", in_the_way, in_the_way.rename(_dated(in_the_way)))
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
    aside = _dated(path.with_name("damaged"))
    aside.mkdir()
    for one in {path, *rebuilt.damaged_files, *(beside(path, suffix) for suffix in SIDE_FILES)}:
        _keep(one, aside)
    # Those that are ahead of what was saved are about to go, and may be the only record of what was learned.
    for one in filter(os.path.isfile, path.with_name(CHECKPOINTS).glob("[!.]*")):
        (aside / CHECKPOINTS).mkdir(exist_ok=True)
        _keep(one, aside / CHECKPOINTS)
    log.warning("%s", " ".join(account_of(rebuilt)))
    log.warning("going on with what was saved. What was damaged is kept in %s", aside)


def _dated(path: Path) -> Path:
    """A name like it that is free."""
    stem = f"{path.name}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{attempt}" for attempt in itertools.count(2)))
    return next(free for name in names if not os.path.lexists(free := path.with_name(name)))


def _keep(path: Path, folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        try:
            (folder / path.name).hardlink_to(path)
        except OSError:  # the file system has no links, or is another
            shutil.copyfile(path, folder / path.name)


def _take_stretches(draft: Path, path: Path) -> None:
    """The log comes first, since it has the losses and any stop. A kill after that leaves no silent hole."""
    mark_damaged(path)
    path.with_name(STRETCHES).mkdir(exist_ok=True)
    for suffix in (OPEN, CLOSED):
        for mended in sorted(draft.with_name(STRETCHES).glob(f"*{suffix}"), reverse=True):
            if mended.stat().st_nlink == 1:
                put_in_place(mended, path.with_name(STRETCHES) / mended.name)
    put_in_place(draft, path)
