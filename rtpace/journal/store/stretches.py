"""A journal's files as one sequence: following its log, adding to it, and closing and dropping stretches.

One process writes. It only adds to the log, and otherwise puts whole files in place, so readers need no lock, and hold
up no one. A sound journal always ends with a log, whose first frame has the tally of all that came before.
"""

import contextlib
import os
import secrets
import sqlite3
from bisect import bisect_left
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from rtpace.config.header import Header
from rtpace.core.errors import InputError, RtpaceError
from rtpace.journal.store import file
from rtpace.journal.store.block import StoredBlock
from rtpace.journal.store.file import FILE_NAME, HEADER, STRETCHES, explaining_reads, explaining_writes, write_whole
from rtpace.journal.store.frames import Batch, FrameKind, framed, frames_in
from rtpace.journal.store.stretch import (
    CLOSED,
    OPEN,
    OpenStretch,
    StretchHead,
    numbered,
    read_closed,
    read_head,
    stretch_name,
)
from rtpace.journal.store.tally import Dropped, Tally

STRETCH_BYTES = 8 * 2**20
"""Of a log, before it is packed."""

_FIRST_PACKED_SHARE = 0.25
_HEADS_HELD = 32
_STRETCHES_HELD = 3
_OPEN_TRIES = 20
_Held = TypeVar("_Held")


class Stretches:
    def __init__(self, path: Path, folder: Path, writable: bool) -> None:
        """`path` is the run's `journal.sqlite`, and `folder` has the stretches."""
        self.path, self._folder = path, folder
        self.stretch_bytes = STRETCH_BYTES
        self._log: int | None = None
        self._is_reading = False
        self._transaction: list[Batch] | None = None
        self._packed_share = _FIRST_PACKED_SHARE
        self._sizes: dict[int, int] = {}
        self._heads: dict[int, StretchHead] = {}
        self._closed_blocks: dict[int, StoredBlock] = {}
        with contextlib.ExitStack() as stack:
            if writable:
                stack.enter_context(file.alone_in(path.parent))
            with explaining_reads(path):
                self._load()
            if writable:
                stack.callback(self._close_log)
                with explaining_writes(path):
                    self._start_writing()
            self._opened = stack.pop_all()

    @staticmethod
    def begin(run: Path, header: Header, lineage: int | None = None) -> None:
        """Write an empty journal. A crash leaves no half of one, since the file that names it comes last."""
        tally = Tally.empty(header.learners)
        tally.facts = {"header": file.header_json(header), "lineage": str(lineage or 1 + secrets.randbits(52))}
        try:
            with file.alone_in(run):
                if (run / FILE_NAME).exists() or set(names_in(run / STRETCHES)) - {stretch_name(1, OPEN)}:
                    raise InputError(f"{run} already holds a run: choose another --out")
                (run / STRETCHES).mkdir(exist_ok=True)
                write_whole(run / STRETCHES / stretch_name(1, OPEN), new_log(StretchHead(1, tally)))
                file.write_label(run, tally.facts)
        except (OSError, sqlite3.Error) as error:
            raise file.kind_of(error)(f"cannot write to {run}: {getattr(error, 'strerror', error)}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._opened, contextlib.suppress(RtpaceError):  # on a full disk the log stays, and serves as well
            if self._log is not None:
                if self._open.is_empty:
                    self._write(Batch(), durable=True)
                else:
                    self.close_stretch()
        self._forget_files()

    # Reading

    def _file(self, number: int, suffix: str) -> Path:
        return self._folder / stretch_name(number, suffix)

    def _load(self) -> None:
        for _ in range(_OPEN_TRIES):  # a writer may be just moving on to its next log
            names = names_in(self._folder)
            self.closed, logs = numbered(names, CLOSED), numbered(names, OPEN)
            try:
                if not logs or logs[-1] < max(self.closed, default=0):
                    raise FileNotFoundError
                with self._file(logs[-1], OPEN).open("rb") as log:
                    self._inode, content = os.fstat(log.fileno()).st_ino, log.read()
            except FileNotFoundError:
                problem = f"{'the newest file in' if names else 'the folder'} {self._folder.name}/ beside it is missing"
                continue
            first = next(frames_in(content), None)
            head = StretchHead.of(first, logs[-1])
            self.header: Header = HEADER.validate_python(head.tally.fact("header"))
            self._open, self._offset, self._serial = OpenStretch(head, self.header.layout), 0, 0
            self._follow(content)
            self.header = HEADER.validate_python(self.tally.fact("header"))
            dropped, present = self.tally.dropped, set(self.closed)
            bounds = [1, *(bound for run in dropped.stretches for bound in run), head.number]
            runs = list(map(range, bounds[::2], bounds[1::2]))
            if (missing := next((number for run in runs for number in run if number not in present), None)) is None:
                self.closed = [number for run in runs for number in run]
                return
            problem = f"{self._folder.name}/{stretch_name(missing, CLOSED)} is missing"
        raise ValueError(problem)

    def _follow(self, content: bytes) -> None:
        """Take the log's next bytes. An unfinished last frame is left, as after a power cut."""
        end = 0
        for frame in frames_in(content):
            if (frame.start, frame.serial) != (end, self._serial):
                raise ValueError(f"a part of {stretch_name(self._open.number, OPEN)} fails its checksum")
            if frame.serial:
                self._open.add(frame.batch)
            end, self._serial = frame.stop, self._serial + 1
        self._offset += end

    def _refresh(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._file(self._open.number, OPEN).open("rb") as log:
            if os.fstat(log.fileno()).st_ino == self._inode:
                log.seek(self._offset)
                self._follow(log.read())
                return
        lineage = self.tally.facts["lineage"]
        self._load()
        if self.tally.facts["lineage"] != lineage or "salvage" in self.tally.facts:
            self._forget_files()

    def _forget_files(self) -> None:
        self._heads, self._closed_blocks = {}, {}

    @contextlib.contextmanager
    def reading(self) -> Iterator[Tally]:
        """One view, even while a run is writing. A ValueError inside it means damage, so keep it to reading."""
        with explaining_reads(self.path), self.still():
            yield self.tally

    @contextlib.contextmanager
    def still(self) -> Iterator[None]:
        """All that is read inside it is of one moment. It may last as long as it likes, and holds up no writer."""
        if self._is_reading or self._log is not None:
            yield
            return
        with explaining_reads(self.path):
            self._refresh()
        self._is_reading = True
        try:
            yield
        finally:
            self._is_reading = False

    @property
    def tally(self) -> Tally:
        """As of the last reading or writing. Never change it."""
        return self._open.tally

    @property
    def dropped(self) -> Dropped:
        """The tally's, at less cost."""
        return self._open.dropped

    @property
    def numbers(self) -> list[int]:
        return [*self.closed, self._open.number]

    def head(self, number: int) -> StretchHead:
        """Of a closed stretch."""
        return _lately_used(self._heads, number, self._read_head, _HEADS_HELD)

    def _read_head(self, number: int) -> StretchHead:
        head = read_head(self._file(number, CLOSED), number)
        if head.tally.facts["lineage"] != self.tally.facts["lineage"]:
            raise ValueError(f"{stretch_name(number, CLOSED)} is of another run")
        return head

    def _read_closed(self, number: int) -> StoredBlock:
        self.head(number)
        return read_closed(self._file(number, CLOSED), number, self.header.layout)

    def tally_after(self, number: int) -> Tally | None:
        """None if the stretch has just been dropped."""
        if number == self._open.number:
            return self.tally
        try:
            return self.head(number).tally
        except FileNotFoundError:
            self._forget(number)
            return None

    def blocks(self, number: int) -> list[StoredBlock]:
        if number == self._open.number:
            return self._open.blocks()
        try:
            return [_lately_used(self._closed_blocks, number, self._read_closed, _STRETCHES_HELD)]
        except FileNotFoundError:
            self._forget(number)
            return []

    def _forget(self, number: int) -> None:
        if not (dropped := Stretches(self.path, self._folder, False).tally.dropped).has(number):
            raise ValueError(f"{stretch_name(number, CLOSED)} is missing")
        self.closed = [other for other in self.closed if not dropped.has(other)]

    def first_where(self, is_reached: Callable[[Tally], bool], after: int = 0) -> int | None:
        """The first stretch whose end has reached something, by a binary search."""

        def is_there(number: int) -> bool:
            return (tally := self.tally_after(number)) is not None and is_reached(tally)

        while True:
            closed, numbers = self.closed, self.numbers
            first = bisect_left(numbers, after + 1)
            if not (after and first < len(numbers) and is_there(numbers[first])):  # as for one who reads on
                first = bisect_left(numbers, True, first, key=is_there)
            if closed is self.closed:
                return numbers[first] if first < len(numbers) else None

    # Writing

    def _start_writing(self) -> None:
        file.remove_drafts(self.path.parent)
        self._sizes = {number: self._file(number, CLOSED).stat().st_size for number in self.closed}
        names = names_in(self._folder)
        for suffix, kept in ((CLOSED, self._sizes), (OPEN, [self._open.number])):
            for number in numbered(names, suffix):
                if number not in kept:  # a kill came between two steps of closing or dropping
                    self._file(number, suffix).unlink()
        self._log = os.open(self._file(self._open.number, OPEN), os.O_WRONLY | os.O_APPEND)
        os.ftruncate(self._log, self._offset)

    def _close_log(self) -> None:
        if self._log is not None:
            os.close(self._log)
            self._log = None

    @contextlib.contextmanager
    def writing(self, durable: bool = False) -> Iterator[None]:
        """All that is written inside it is kept, or none. If durable, it is synced to survive a power cut."""
        if self._transaction is not None:
            yield
            return
        batches: list[Batch] = []
        self._transaction = batches
        try:
            yield
        finally:
            self._transaction = None
        if batches:
            self.append(Batch.joined(batches), durable)

    def append(self, batch: Batch, durable: bool = False) -> None:
        if self._transaction is not None:
            self._transaction.append(batch)
            return
        self._write(batch, durable)
        self._open.pack()
        if self._offset >= self.stretch_bytes:
            self.close_stretch()

    def _write(self, batch: Batch, durable: bool) -> None:
        assert self._log is not None
        # With an empty frame after it, damage to a durable one cannot be taken for a power cut.
        batches = [batch, Batch()] if durable and batch.size else [batch]
        content = b"".join(framed(FrameKind.PLAIN, self._serial + place, one) for place, one in enumerate(batches))
        with explaining_writes(self._folder):
            try:
                written = 0
                while written < len(content):
                    written += os.write(self._log, content[written:])
                if durable:
                    os.fsync(self._log)
            except BaseException:
                os.ftruncate(self._log, self._offset)
                raise
        self._offset, self._serial = self._offset + len(content), self._serial + len(batches)
        self._open.add(batch)

    def sync(self) -> None:
        """Make all that is written so far survive a power cut. Any process and thread may."""
        with contextlib.suppress(OSError):  # a log that is gone has been packed and synced
            for number in numbered(names_in(self._folder), OPEN)[-1:]:
                with self._file(number, OPEN).open("rb") as log:
                    os.fsync(log.fileno())

    def set_fact(self, name: str, value: Any, durable: bool = False) -> None:
        self.append(Batch.of_fact(name, value), durable)

    @property
    def open_s(self) -> float:
        """How long the plants have run since the log began."""
        return self.tally.running_s - self._open.began_s

    def close_stretch(self) -> None:
        number, content = self._open.number, self._open.closed()
        head = StretchHead(number + 1, self.tally)
        opening, following = new_log(head), self._file(head.number, OPEN)
        with explaining_writes(self._folder):
            write_whole(self._file(number, CLOSED), content)
            try:
                write_whole(following, opening)
            finally:
                if following.exists():  # it is the log now, whatever has gone wrong since
                    self._close_log()
                    self._log = os.open(following, os.O_WRONLY | os.O_APPEND)
                    if not self._open.is_empty and self._offset >= self.stretch_bytes:
                        self._packed_share = len(content) / self._offset
                    self._open, self._offset, self._serial = OpenStretch(head, self.header.layout), len(opening), 2
                    self.closed, self._sizes[number] = [*self.closed, number], len(content)
            self._file(number, OPEN).unlink()

    def drop(self, numbers: list[int], dropped: Dropped) -> None:
        """Delete closed stretches. `dropped` has counted their steps."""
        for number in numbers:
            dropped.add(range(number, number + 1))
        self.append(dropped.batch(), durable=True)
        self.closed = [number for number in self.closed if not dropped.has(number)]
        with explaining_writes(self._folder):
            for number in numbers:
                del self._sizes[number]
                self._file(number, CLOSED).unlink(missing_ok=True)

    def stored_bytes(self, number: int) -> int:
        return self._sizes[number]

    def used_bytes(self) -> int:
        """A writer's. The log counts as it will be once packed, so that this grows evenly."""
        return sum(self._sizes.values()) + round(self._offset * self._packed_share)


def _lately_used(held: dict[int, _Held], number: int, read: Callable[[int], _Held], most: int) -> _Held:
    """Not functools' cache, whose cycle with its journal would keep megabytes until the next collection."""
    if number not in held and len(held) >= most:
        del held[next(iter(held))]
    held[number] = held.pop(number) if number in held else read(number)
    return held[number]


def new_log(head: StretchHead) -> bytes:
    """With an empty frame, which shows that nothing but the head is lost if that is damaged."""
    return head.frame() + framed(FrameKind.PLAIN, 1, Batch())


def names_in(folder: Path) -> list[str]:
    """Of its plain files. To open a pipe could take for ever."""
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_file() and not entry.name.startswith(".")]
    except FileNotFoundError:
        return []
