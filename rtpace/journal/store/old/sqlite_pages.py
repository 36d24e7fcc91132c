"""Reads a SQLite database and its log byte by byte, for when SQLite cannot. See sqlite.org/fileformat2.html.

Records are found by the shape of their headers, so no b-tree and no page header has to be intact. Nothing is written.
"""

import contextlib
import os
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from rtpace.journal.store.file import SQLITE_MAGIC

INTEGER = rb"[\x01-\x06\x08\x09]"
REAL = rb"[\x00-\x09]"
STRING = rb"(?:[\x81-\xff][\x80-\xff]{0,3}[\x00-\x7f]|[\x0c-\x7f])"
"""Text or a blob."""
STRING_OR_NULL = rb"(?:\x00|" + STRING + rb")"

_LOG_HEAD = struct.Struct(">IIII8sII")  # magic, version, page size, checkpoint, salts, checksum
_FRAME_HEAD = struct.Struct(">II8sII")  # page, the database's pages if it commits, salts, checksum
_PAGE_SIZES = {2**power for power in range(9, 17)}
_NUMBER_CODES = ("0s", "b", "h", "3s", "i", "6s", "q", "d", "0s", "0s")
_CONSTANTS = {0: None, 8: 0, 9: 1}
_CELL_LEADS = {2: (4, 1), 10: (0, 1), 13: (0, 2)}
"""By the type of page: the bytes and then the varints that come before a cell's record."""


class LogFrame(NamedTuple):
    page: int
    offset: int
    commits: bool
    is_sound: bool


class Log(NamedTuple):
    frames: list[LogFrame]
    """Up to the last sound one that commits."""
    is_damaged: bool
    """SQLite would silently drop whole transactions, not just a last one that was never finished."""


def read_log(path: Path, page_bytes: int) -> Log:
    """Each frame's checksum builds on the one stored before it, so frames after a damaged one can still be judged."""
    frames: list[LogFrame] = []
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if len(head := file.read(_LOG_HEAD.size)) < _LOG_HEAD.size:
            return Log([], False)
        magic, _, size, _, salts, *stored = _LOG_HEAD.unpack(head)
        order = ">" if magic == 0x377F0683 else "<"
        is_head_sound = magic >> 1 == 0x377F0682 >> 1 and _log_checksum(head[:24], [0, 0], order) == stored
        page_bytes = size if is_head_sound and size in _PAGE_SIZES else page_bytes
        while len(frame := file.read(_FRAME_HEAD.size + page_bytes)) == _FRAME_HEAD.size + page_bytes:
            before, (page, pages, own_salts, *stored) = stored, _FRAME_HEAD.unpack_from(frame)
            if not is_head_sound and len(frames) < 2:  # the damage may reach into the first frame
                salts = own_salts
            summed = frame[:8] + frame[_FRAME_HEAD.size :]
            is_sound = page > 0 and own_salts == salts and _log_checksum(summed, before, order) == stored
            frames.append(LogFrame(page, file.tell() - page_bytes, pages > 0, is_sound))
    while frames and not (frames[-1].is_sound and frames[-1].commits):
        frames.pop()
    return Log(frames, bool(frames) and not (is_head_sound and all(frame.is_sound for frame in frames)))


def _log_checksum(content: bytes, before: list[int], order: str) -> list[int]:
    words = np.concatenate([np.array(before, np.uint32), np.frombuffer(content, f"{order}u4")])
    return list((_checksum_weights(len(words) - 2) @ words).tolist())


@cache
def _checksum_weights(words: int) -> Any:
    """The log's two running sums are linear in their start and in the words."""
    first, second = np.zeros(words + 2, np.uint32), np.zeros(words + 2, np.uint32)
    first[0] = second[1] = 1
    for place in range(2, words + 2, 2):
        first += second
        first[place] += 1
        second += first
        second[place + 1] += 1
    return np.stack([first, second])


class Shape:
    """The types of a table's columns. A table WITHOUT ROWID is an index, whose cells spill over sooner."""

    def __init__(self, columns: Sequence[bytes], is_index: bool) -> None:
        self.columns, self.is_index = len(columns), is_index
        least = len(columns) + 1
        if least < 128:
            most = least + 4 * sum(STRING in column for column in columns)
            first, rest = rb"[\x%02x-\x%02x]" % (least, most), b""
        else:
            first, rest = rb"\x%02x" % (128 | (least + 1) >> 7), rb"\x%02x" % ((least + 1) & 127)
        self.header = re.compile(first + b"(?=" + rest + b"".join(columns) + b")")


class Pages:
    """The database with its log laid over it. What cannot be read counts as zeros."""

    def __init__(self, path: Path, usual_page_bytes: int) -> None:
        log_path = path.with_name(f"{path.name}-wal")
        with contextlib.ExitStack() as stack:
            self._file = stack.enter_context(path.open("rb", buffering=0))
            self.head = _read(self._file, 0, 100)
            size = int.from_bytes(self.head[16:18])
            size = 2**16 if size == 1 else size
            is_told = self.head.startswith(SQLITE_MAGIC) and size in _PAGE_SIZES and self.head[21:24] == b"\x40\x20\x20"
            self._size = size if is_told else usual_page_bytes
            self.log = read_log(log_path, self._size)
            self._log_file = stack.enter_context(log_path.open("rb", buffering=0)) if self.log.frames else self._file
            self._files = stack.pop_all()
        self._logged = {frame.page: frame.offset for frame in self.log.frames if frame.is_sound}
        self._stored = -(-os.fstat(self._file.fileno()).st_size // self._size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def __iter__(self) -> Iterator[bytes]:
        """Each page. If the log is damaged, their other versions follow, since a row may be whole only there."""
        for number in sorted({*range(1, self._stored + 1), *self._logged}):
            yield self._page(number)
        if self.log.is_damaged:
            for frame in reversed(self.log.frames):
                if self._logged.get(frame.page) != frame.offset:
                    yield _read(self._log_file, frame.offset, self._size)
            for number in self._logged:
                yield _read(self._file, (number - 1) * self._size, self._size)

    def records(self, page: bytes, shape: Shape) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """The offset and values of whatever has this shape. It may be damaged, deleted, or no record at all."""
        for match in shape.header.finditer(page):
            with contextlib.suppress(ValueError, IndexError, struct.error):
                yield match.start(), self._record(page, match.start(), shape)

    def _record(self, page: bytes, start: int, shape: Shape) -> tuple[Any, ...]:
        header_bytes, _ = _varint(page, start)
        decoder = _decoder(page[start : start + header_bytes], shape.columns)
        return decoder.values(self._payload(page, start, decoder.size, shape.is_index))

    def _payload(self, page: bytes, start: int, size: int, is_index: bool) -> bytes:
        most = (self._size - 12) * 64 // 255 - 23 if is_index else self._size - 35
        if size <= most:
            return page[start : start + size]
        least = (self._size - 12) * 32 // 255 - 23
        local = least + (size - least) % (self._size - 4)
        local = local if local <= most else least
        parts, following, seen = [page[start : start + local]], page[start + local : start + local + 4], set()
        for _ in range(local, size, self._size - 4):
            number = int.from_bytes(following)
            if number in seen or not (1 < number <= self._stored or number in self._logged):
                raise ValueError("a broken chain of pages")
            seen.add(number)
            overflow = self._page(number)
            following = overflow[:4]
            parts.append(overflow[4:])
        return b"".join(parts)[:size]

    def _page(self, number: int) -> bytes:
        if number in self._logged:
            return _read(self._log_file, self._logged[number], self._size)
        return _read(self._file, (number - 1) * self._size, self._size)


def listed_records(page: bytes) -> set[int]:
    """The offsets of the records that the page's own header lists. Empty if that is no header."""
    if page[:1] and page[0] in _CELL_LEADS:
        (lead, varints), starts = _CELL_LEADS[page[0]], set()
        with contextlib.suppress(IndexError, struct.error):
            for pointer in struct.unpack_from(f">{int.from_bytes(page[3:5])}H", page, 8 + lead):
                start = pointer + lead
                for _ in range(varints):
                    start = _varint(page, start)[1]
                starts.add(start)
            return starts
    return set()


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    """It is short at the end of a file that was cut."""
    try:
        return os.pread(file.fileno(), size, offset)
    except OSError:  # a bad sector
        return bytes(size)


def _varint(content: bytes, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for end in range(start, start + 8):
        value = value << 7 | content[end] & 127
        if content[end] < 128:
            return value, end + 1
    return value << 8 | content[start + 8], start + 9


class _Decoder:
    """For all records with the same header."""

    def __init__(self, header: bytes, columns: int) -> None:
        kinds, place = [], _varint(header, 0)[1]
        while place < len(header):
            kind, place = _varint(header, place)
            kinds.append(kind)
        if len(kinds) != columns or 10 in kinds or 11 in kinds:
            raise ValueError("not a record")
        codes = (_NUMBER_CODES[kind] if kind < 10 else f"{(kind - 12) // 2}s" for kind in kinds)
        self._struct = struct.Struct(f">{len(header)}x{''.join(codes)}")
        self.size = self._struct.size
        self._constants = [(place, _CONSTANTS[kind]) for place, kind in enumerate(kinds) if kind in _CONSTANTS]
        self._odd_integers = [place for place, kind in enumerate(kinds) if kind in (3, 5)]
        self._texts = [place for place, kind in enumerate(kinds) if kind > 12 and kind % 2]

    def values(self, payload: bytes) -> tuple[Any, ...]:
        values = list(self._struct.unpack(payload))
        for place, constant in self._constants:
            values[place] = constant
        for place in self._odd_integers:
            values[place] = int.from_bytes(values[place], signed=True)
        for place in self._texts:
            values[place] = values[place].decode()
        return tuple(values)


_decoder = lru_cache(4096)(_Decoder)
