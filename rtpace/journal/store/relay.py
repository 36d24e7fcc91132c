"""How the learners of `rtpace run` get their schedules into a journal that only the controllers' process writes.

A learner puts each batch into a pipe before it publishes the snapshots in it. So whoever collects steps and then
empties the pipes has every snapshot that those steps used. A learner that stalls holds up no one.
"""

import contextlib
import fcntl
import os
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from rtpace.journal.store.frames import INTAKE, KEY_BYTES, Batch
from rtpace.journal.store.journal import Journal

PIPE_BYTES = 2**20
"""Where the system allows it. A learner waits while its pipe is full."""

_SIZES = struct.Struct("<3I")  # of a batch's intake, its lines and what is attached to them
_BATCHES_AT_ONCE = 32


class RelayedJournal(Journal):
    """The learner's end."""

    def __init__(self, run: Path, pipe: int) -> None:
        super().__init__(run)
        self._pipe = pipe

    def append(self, batch: Batch, durable: bool = False) -> None:
        message = b"".join([_SIZES.pack(*map(len, batch[2:])), *batch[2:]])
        while message:
            message = message[os.write(self._pipe, message) :]

    def show_life(self) -> None:
        self.append(Batch())


class Relay:
    """The writer's end. Pass `their_pipe` to the learner's process."""

    def __init__(self) -> None:
        self.heard_ns = time.monotonic_ns()
        self._pipe, self.their_pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._unread = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._pipe)
        os.close(self.their_pipe)

    def receive(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._unread += os.read(self._pipe, PIPE_BYTES)
            self.heard_ns = time.monotonic_ns()

    def take(self, unwritten: bytes, record_bytes: int) -> Batch:
        """All that was received, as one. It stops before the first batch that names an unwritten sample."""
        unread, start, barred = self._unread, 0, set(_keys(unwritten, record_bytes))
        batches = [Batch()]
        while (at := start + _SIZES.size) <= len(unread):
            if at + sum(sizes := _SIZES.unpack_from(unread, start)) > len(unread):
                break
            batch = Batch(b"", b"", *[unread[at : (at := at + size)] for size in sizes])
            if barred and not barred.isdisjoint(_keys(batch.intake, INTAKE.itemsize)):
                break
            batches.append(batch)
            start = at
            if len(batches) % _BATCHES_AT_ONCE == 0:
                time.sleep(0)  # lets a tick have the GIL
        self._unread = unread[start:]
        return Batch.joined(batches)


def _keys(packed: bytes, item_bytes: int) -> Iterator[bytes]:
    return (packed[place : place + KEY_BYTES] for place in range(0, len(packed), item_bytes))
