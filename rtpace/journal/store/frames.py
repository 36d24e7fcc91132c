"""What a journal's files are made of. docs/run-folder.md describes the layout.

A *batch* is one transaction, and a *frame* is a batch with a checksum. Batches that are joined are a batch again.
"""

import json
import struct
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.core.snapshot import Publication
from rtpace.learners.stored import EPOCH

KEY_BYTES = 16
"""A sample record and its entry in the intake start alike."""
INTAKE = np.dtype(
    [
        ("plant", "<i4"),
        ("boot", "<i4"),
        ("sequence", "<i8"),
        ("position", "<i8"),
        ("learner", "<i4"),
        ("updating", "?"),
    ],
    align=True,
)
LINE = np.dtype([(name, "<i8") for name in (*Publication._fields[:7], "learner", "epoch_bytes", "policy_bytes")])

_MAGIC = b"\xf0rtj"
_LEAD = struct.Struct("<4sI")  # the magic, and a CRC-32 of all that follows
_HEAD = struct.Struct("<7I")  # kind, index, the size of each part


class Batch(NamedTuple):
    facts: bytes = b""
    """A line of JSON for each: its name and value."""
    steps: bytes = b""
    intake: bytes = b""
    """The samples that a learner processed, and their places in its order."""
    lines: bytes = b""
    """Its snapshots."""
    attached: bytes = b""
    """Their epochs and stored policies, one after another."""

    @classmethod
    def of_fact(cls, name: str, value: Any) -> Self:
        return cls(json.dumps([name, value]).encode() + b"\n")

    @classmethod
    def of_learner(
        cls, learner: int, position: int, keys: Records, updating: Flags, lines: Sequence[Publication]
    ) -> Self:
        """What it did next: the samples that it processed from `position` on, and what it published."""
        intake = np.zeros(len(keys), INTAKE)
        for name in ("plant", "boot", "sequence"):
            intake[name] = keys[name]
        intake["position"], intake["learner"] = np.arange(position, position + len(keys)), learner
        intake["updating"] = updating
        attached = [(EPOCH.dump_json(line.epoch) if line.epoch else b"", line.stored) for line in lines]
        rows = [(*line[:7], learner, *map(len, own)) for line, own in zip(lines, attached, strict=True)]
        return cls(b"", b"", intake.tobytes(), np.array(rows, LINE).tobytes(), b"".join(map(b"".join, attached)))

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> Self:
        return cls(*map(b"".join, zip(*batches, strict=True)))

    @property
    def size(self) -> int:
        return sum(map(len, self))

    def named_facts(self) -> dict[str, Any]:
        return dict(map(json.loads, self.facts.splitlines()))


class FrameKind(IntEnum):
    TALLY = 1
    PLAIN = 2
    PACKED = 3


class Frame(NamedTuple):
    start: int
    stop: int
    kind: int
    serial: int
    """Its place in its file. The tally's is 0."""
    batch: Batch


def framed(kind: FrameKind, serial: int, batch: Batch) -> bytes:
    parts, checksum = [_HEAD.pack(kind, serial, *map(len, batch)), *batch], 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([_LEAD.pack(_MAGIC, checksum), *parts])


OPENING_BYTES = _LEAD.size + _HEAD.size


def frame_bytes(opening: bytes) -> int:
    """Of the frame that starts so, if it is one."""
    return OPENING_BYTES + sum(_HEAD.unpack_from(opening.ljust(OPENING_BYTES, b"\0"), _LEAD.size)[2:])


def frames_in(content: bytes) -> Iterator[Frame]:
    """The sound ones. Whatever lies between them is damaged, and what follows the last may be unfinished."""
    start, view = content.find(_MAGIC), memoryview(content)
    while 0 <= start <= len(content) - OPENING_BYTES:
        (_, checksum), at = _LEAD.unpack_from(content, start), start + OPENING_BYTES
        kind, serial, *sizes = _HEAD.unpack_from(content, start + _LEAD.size)
        stop = at + sum(sizes)
        if stop <= len(content) and zlib.crc32(view[start + _LEAD.size : stop]) == checksum:
            yield Frame(start, stop, kind, serial, Batch._make([content[at : (at := at + size)] for size in sizes]))
            start = content.find(_MAGIC, stop)
        else:
            start = content.find(_MAGIC, start + 1)


def source_keys(records: Records) -> Ints:
    keys: Ints = records["plant"].astype(np.int64) * 2**32 + records["boot"]
    return keys


class BySource:
    """Some records, as if each source's were together, and as they came."""

    def __init__(self, records: Records) -> None:
        keys = source_keys(records)
        self.order: slice | Ints = slice(None) if (keys[1:] >= keys[:-1]).all() else np.argsort(keys, kind="stable")
        self.keys, self._records = keys[self.order], records
        bounds = np.ones(len(keys) + 1, bool)
        bounds[1:-1] = self.keys[1:] != self.keys[:-1]
        self.starts, self.stops = (places := np.flatnonzero(bounds))[:-1], places[1:]
        """Of each source's, in that order."""

    @property
    def sources(self) -> list[Source]:
        return list(zip(self.firsts("plant"), self.firsts("boot"), strict=True))

    def firsts(self, field: str) -> list[int]:
        return self._at(field, self.starts)

    def lasts(self, field: str) -> list[int]:
        return self._at(field, self.stops - 1)

    def _at(self, field: str, places: Ints) -> list[int]:
        return list(self._records[field][self.rows(places)].tolist())

    def rows(self, places: Ints) -> Ints:
        """Where the records are that have these places in the order."""
        return places if isinstance(self.order, slice) else self.order[places]

    def sums(self, column: NDArray[Any]) -> list[int]:
        return list(np.add.reduceat(column[self.order], self.starts, dtype=np.int64).tolist())

    def first_sequences(self) -> dict[Source, int]:
        return dict(zip(self.sources, self.firsts("sequence"), strict=True))

    def next_sequences(self) -> dict[Source, int]:
        return {source: last + 1 for source, last in zip(self.sources, self.lasts("sequence"), strict=True)}

    def sorted(self) -> Records:
        return self._records if isinstance(self.order, slice) else self._records.take(self.order)


def source_turn(source: Source) -> tuple[bool, int]:
    """Sources that ran together have the same. Prior samples come first, and their boot is the log's plant."""
    return source[0] != PRIOR_PLANT, source[1]
