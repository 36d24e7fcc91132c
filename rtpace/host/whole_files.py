"""Writing a file so that it is whole or absent, and takes the place of nothing but an earlier one of its kind."""

import contextlib
import errno
import os
import re
import stat
import zipfile
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from rtpace.core.errors import InputError

_OPENING_BYTES = 1 << 16
_DISK_FAULTS = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
_is_expendable = ContextVar("is_expendable", default=False)


class FileKind(NamedTuple):
    name: str
    """Completes "it is not ...", such as "an rtpace export"."""
    recognises: Callable[[Path], bool]
    """Whether rtpace, of any version, wrote a file as this kind. If it raises, it did not."""


NEVER_REPLACED = FileKind("empty", lambda _: False)


def opens_with(pattern: bytes) -> Callable[[Path], bool]:
    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(_OPENING_BYTES)) is not None

    return recognises


def has_array(name: str) -> Callable[[Path], bool]:
    def recognises(path: Path) -> bool:
        with zipfile.ZipFile(path) as archive:
            return f"{name}.npy" in archive.namelist()

    return recognises


def check_replaceable(path: Path, kind: FileKind | None) -> None:
    """`replacing` does this too. Call it first where the content takes long to make. An empty file loses nothing."""
    try:
        found = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if stat.S_ISLNK(found.st_mode):  # to replace it would cut the link, and to follow it could reach any file
        raise InputError(f"{path} is a link to {os.readlink(path)}: name the file itself, or remove the link")
    if not stat.S_ISREG(found.st_mode):
        raise InputError(f"cannot write {path}: it is a folder or a device")
    if kind is None or not found.st_size:
        return
    with contextlib.suppress(Exception):  # each format's library has its own errors for a file that is not one
        if kind.recognises(path):
            return
    raise InputError(f"{path} exists and is not {kind.name}: move it away, or write somewhere else")


@contextlib.contextmanager
def replacing(path: Path, kind: FileKind | None = None) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` only if the block succeeds and it is on the disk.

    Leave out `kind` only where the name is rtpace's own, in a folder that is.
    """
    check_replaceable(path, kind)
    scratch = path.with_name(f".{os.urandom(4).hex()}-{path.name}")
    try:
        yield scratch
        put_in_place(scratch, path, lambda: check_replaceable(path, kind))  # it may have appeared meanwhile
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_bytes(path: Path, content: bytes, kind: FileKind | None = None) -> None:
    with replacing(path, kind) as scratch:
        scratch.write_bytes(content)


def put_in_place(draft: Path, path: Path, last_check: Callable[[], None] = lambda: None) -> None:
    """Rename it, so that it survives a power cut."""
    _sync(draft)
    last_check()
    with contextlib.suppress(OSError):  # a private file stays private, and its owner's
        before = path.stat()
        draft.chmod(stat.S_IMODE(before.st_mode))
        os.chown(draft, before.st_uid, before.st_gid)
    draft.replace(path)
    try:
        _sync(path.parent)
    except OSError as error:
        if error.errno in _DISK_FAULTS:  # any other says that this folder cannot be synced
            raise


@contextlib.contextmanager
def expendable() -> Iterator[None]:
    """Within it, this thread's files need not survive a power cut, so it does not wait for the disk."""
    before = _is_expendable.set(True)
    try:
        yield
    finally:
        _is_expendable.reset(before)


def _sync(path: Path) -> None:
    if _is_expendable.get():
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
