"""Each process's last status, and the file through which a folder's live page sees what its writer hears."""

import contextlib
import fcntl
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from rtpace.journal.store.file import FILE_NAME, STATUS_SUFFIX
from rtpace.runtime.operator.status import Status
from rtpace.transport.wire import MAX_MESSAGE_BYTES

MAX_PROCESSES = 64
MAX_FILE_BYTES = (MAX_PROCESSES + 1) * MAX_MESSAGE_BYTES
STATUS_FILE = FILE_NAME + STATUS_SUFFIX
WRITE_EVERY_S = 0.5

Heard = list[tuple[Status, float]]
"""Each with the seconds since it came."""


class Roster:
    """One thread hears, and any may ask. A process stays until another has taken its place."""

    def __init__(self) -> None:
        self._last: Heard = []

    def hear(self, status: Status) -> None:
        def is_replaced(old: Status) -> bool:
            is_heir = status.holding and old.role == status.role and set(old.claims) <= set(status.claims)
            return is_heir or old.process == status.process

        others = [one for one in self._last if not is_replaced(one[0])]
        self._last = [*others, (status, time.monotonic())][-MAX_PROCESSES:]

    def heard(self) -> Heard:
        return [(status, time.monotonic() - at_s) for status, at_s in self._last]


class Hearsay(BaseModel):
    """What one process knows of its deployment."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal[1] = 1
    beat: int = 0
    """It makes each writing differ from the last, which shows a reader that the writer lives."""
    process: str
    broker_problem: str | None
    heard: Heard


@contextlib.contextmanager
def status_file(folder: Path, hearsay: Callable[[], Hearsay], stays: bool = True) -> Iterator[None]:
    """To spare an SD card, it is kept up to date only while it has a `StatusReader`. Only a page needs it."""
    leaving, path = threading.Event(), folder / STATUS_FILE

    def keep_writing() -> None:
        size, is_last = 0, False
        with contextlib.suppress(OSError):
            path.unlink(missing_ok=True)
            with path.open("xb", buffering=0) as file:
                for beat in itertools.count():
                    if is_last or not beat or _is_read(file.fileno()):
                        text = hearsay().model_copy(update={"beat": beat}).model_dump_json().encode().ljust(size)
                        size = len(text)
                        with contextlib.suppress(OSError):  # a full disk may get room again
                            os.pwrite(file.fileno(), text, 0)
                    if is_last:
                        break
                    is_last = leaving.wait(WRITE_EVERY_S)
            if not stays:
                path.unlink()

    thread = threading.Thread(target=keep_writing, name="status file")
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()


def _is_read(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


class StatusReader:
    """Holds a shared lock on the file that it read last, which asks for news and needs no right to write."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / STATUS_FILE
        self._let_go: Callable[[], object] = lambda: None

    def read(self) -> bytes | None:
        """None if there is no file. Empty if it is just being written."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return None
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        self._let_go()
        self._let_go = weakref.finalize(self, os.close, descriptor)
        try:
            size = min(os.fstat(descriptor).st_size, MAX_FILE_BYTES)
            first, second = (os.pread(descriptor, size, 0) for _ in range(2))
        except OSError:
            return None
        return first if first == second else b""
