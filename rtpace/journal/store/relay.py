"""How the learners of `rtpace run` get their schedules into a journal that only the controllers' process writes.

A learner puts each part into a pipe before it publishes the snapshots in it. So whoever collects steps and then empties
the pipes has every snapshot that those steps used. A learner that stalls holds no lock, and holds up no one.
"""

import contextlib
import fcntl
import json
import os
import struct
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from rtpace.core.arrays import Records
from rtpace.journal.store.format import INTAKE, Intake, SqlRow
from rtpace.journal.store.journal import Journal

PIPE_BYTES = 2**20
"""Where the system allows it. A learner waits while its pipe is full."""

_FRAME = struct.Struct("<qIII")  # position, then the bytes of the samples, the snapshots and the policies
_POLICY = struct.Struct("<qiI")  # number, checksum, the bytes that follow
_FRAMES_AT_ONCE = 8
_KEY_BYTES = INTAKE.itemsize - 1  # a sample record and its entry in the intake start alike


class RelayedJournal(Journal):
    """The learner's end."""

    def __init__(self, run: Path, pipe: int) -> None:
        super().__init__(run)
        self._pipe = pipe

    def add_intake(self, intake: Intake, steps: Records | None = None) -> None:
        snapshots = json.dumps(intake.snapshots).encode() if intake.snapshots else b""
        policies = b"".join(
            _POLICY.pack(number, checksum, len(arrays)) + arrays for _, number, arrays, checksum in intake.policies
        )
        parts = intake.samples, snapshots, policies
        frame = b"".join([_FRAME.pack(intake.position, *map(len, parts)), *parts])
        while frame:
            frame = frame[os.write(self._pipe, frame) :]

    def show_life(self) -> None:
        self.add_intake(Intake(0, 0, b"", ()))


class Relay:
    """The writer's end. Pass `their_pipe` to the learner's process."""

    def __init__(self, learner: int) -> None:
        self.heard_ns = time.monotonic_ns()
        self._learner = learner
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

    def take(self, unwritten: Iterable[bytes] = ()) -> Intake | None:
        """All that was received, as one. It stops before the first part that names an unwritten sample."""
        unread, start, barred = self._unread, 0, {sample[:_KEY_BYTES] for sample in unwritten}
        positions, samples, snapshots, policies = [], [], list[SqlRow](), list[SqlRow]()
        while start + _FRAME.size <= len(unread):
            position, sample_bytes, snapshot_bytes, policy_bytes = _FRAME.unpack_from(unread, start)
            middle = start + _FRAME.size + sample_bytes
            end = middle + snapshot_bytes + policy_bytes
            keys = (unread[at : at + _KEY_BYTES] for at in range(start + _FRAME.size, middle, INTAKE.itemsize))
            if end > len(unread) or (barred and not barred.isdisjoint(keys)):
                break
            if sample_bytes or snapshot_bytes:
                positions.append(position)
                samples.append(unread[start + _FRAME.size : middle])
                snapshots += json.loads(unread[middle : middle + snapshot_bytes]) if snapshot_bytes else ()
                policies += self._policies(unread, end - policy_bytes, end)
                if len(positions) % _FRAMES_AT_ONCE == 0:
                    time.sleep(0)  # lets a tick have the GIL
            start = end
        self._unread = unread[start:]
        return Intake(self._learner, positions[0], b"".join(samples), snapshots, policies) if positions else None

    def _policies(self, unread: bytes, start: int, end: int) -> Iterator[SqlRow]:
        while start < end:
            number, checksum, size = _POLICY.unpack_from(unread, start)
            start += _POLICY.size + size
            yield self._learner, number, unread[start - size : start], checksum
