"""A journal's tables and their checksums. docs/run-folder.md describes them.

A row's checksum shows that the row is as it was written, key included. The tally, which every transaction rewrites,
says how many rows there are and which version of each fact, and so shows a row that is missing or outdated.
Format 1 has neither. A journal of format 2 becomes one of format 3 when it first gets a row of `policies`.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, TypeAdapter

from rtpace.config.header import Header
from rtpace.config.schema.loading import make_config
from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.errors import InputError
from rtpace.core.samples import Layout
from rtpace.core.snapshot import Publication
from rtpace.learners.stored import EPOCH

FILE_NAME = "journal.sqlite"
FORMAT = 3
FORMAT_WITHOUT_POLICIES = 2
APPLICATION_ID = int.from_bytes(b"rtpc")
PAGE_BYTES = 4096
INTAKE = np.dtype([("plant", "<i4"), ("boot", "<i4"), ("sequence", "<i8"), ("updating", "?")])

SPARED_FACTS = ("header", "lineage", "role", "reward")
"""Copies of these lie all over the file, since no step can be read without the header."""
GAPS_FACT = "gaps"
"""[plant, boot, first, stop] for each stretch of sequence numbers that a salvaged journal lacks."""

FACT_TABLES = """
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL, checksum INTEGER);
CREATE TABLE tally (revision INTEGER, json TEXT NOT NULL, checksum INTEGER);
CREATE TABLE spare_facts (name TEXT, json TEXT NOT NULL, checksum INTEGER);
"""
STEP_TABLES = """
CREATE TABLE steps ({columns}, checksum INTEGER, PRIMARY KEY (plant, boot, sequence)) WITHOUT ROWID;
CREATE TABLE intake (
    learner INTEGER, position INTEGER, samples BLOB NOT NULL, checksum INTEGER, PRIMARY KEY (learner, position)
);
CREATE TABLE snapshots (
    learner INTEGER, number INTEGER, processed INTEGER, work INTEGER, converged INTEGER, units INTEGER,
    refused INTEGER, digest INTEGER, rule TEXT, checksum INTEGER, PRIMARY KEY (learner, number)
) WITHOUT ROWID;
CREATE TABLE costs (
    plant INTEGER, position INTEGER, tce BLOB NOT NULL, checksum INTEGER, PRIMARY KEY (plant, position)
);
"""
POLICY_TABLE = """
CREATE TABLE policies (
    learner INTEGER, number INTEGER, arrays BLOB NOT NULL, checksum INTEGER, PRIMARY KEY (learner, number)
)
"""

SqlRow = tuple[Any, ...]

_SIGNED = 2**31  # SQLite stores such a checksum in four bytes
_NEGATIVE_ZERO = np.uint64(2**63)
_NEGATIVE_ZERO_BYTES = (2**63).to_bytes(8, "little")
_SUMMED_ROWS = 64
_WRITE_ROWS = 16  # converted at a time, since the conversion holds the GIL


def sealed(table: str, *values: Any) -> SqlRow:
    """The row with its checksum, for any table but `steps`. Only the last value may be a blob."""
    texts, blob = (values[:-1], values[-1]) if isinstance(values[-1], bytes) else (values, b"")
    checksum = zlib.crc32(" ".join([table, *map(str, texts)]).encode())
    return (*values, (zlib.crc32(blob, checksum) if blob else checksum) - _SIGNED)


def is_sound(table: str, row: SqlRow) -> bool:
    return bool(sealed(table, *row[:-1])[-1] == row[-1])


@dataclass
class Tally:
    intake: list[int]
    snapshots: list[int]
    epochs: list[int]
    """For each learner: its samples, its snapshots, and those of them that start an epoch."""
    revision: int = 0
    steps: int = 0
    absent: int = 0
    """Sequence numbers below a source's last that have no step, because they were trimmed or not salvaged."""
    trimmed: bool = False
    missed: int = 0
    """Ticks, those before trimmed steps included."""
    costs: int = 0
    policies: int = 0
    facts: dict[str, int] = field(default_factory=dict)
    """Each one's checksum."""

    @classmethod
    def empty(cls, learners: int) -> Self:
        return cls([0] * learners, [0] * learners, [0] * learners)

    @classmethod
    def of(cls, row: SqlRow) -> Self:
        return cls(**json.loads(row[1]))

    def row(self) -> SqlRow:
        counts = {name: count for name, count in vars(self).items() if count or name != "policies"}
        return sealed("tally", self.revision, json.dumps(counts))


class Intake(NamedTuple):
    """What a learner did next: the samples that it processed from `position` on, and the rows of its snapshots."""

    learner: int
    position: int
    samples: bytes
    snapshots: Sequence[SqlRow]
    policies: Sequence[SqlRow] = ()

    @classmethod
    def of(cls, learner: int, position: int, keys: Records, updating: Flags, lines: Sequence[Publication]) -> Self:
        samples = np.empty(len(keys), INTAKE)
        for name in ("plant", "boot", "sequence"):
            samples[name] = keys[name]
        samples["updating"] = updating
        rows = [
            sealed("snapshots", learner, *map(int, line[:7]), line.epoch and EPOCH.dump_json(line.epoch).decode())
            for line in lines
        ]
        policies = [sealed("policies", learner, line.number, line.stored) for line in lines if line.stored]
        return cls(learner, position, samples.tobytes(), rows, policies)


def _with_sound_settings(header: Header) -> Header:
    """0.1.0 kept no checksums, so nothing else shows damage to its settings."""
    try:
        if header.groups is None:
            make_config(header.document)
    except InputError as error:
        raise ValueError(error) from None
    return header


HEADER: TypeAdapter[Header] = TypeAdapter(Annotated[Header, AfterValidator(_with_sound_settings)])


def publication_of(row: SqlRow, stored: bytes = b"") -> Publication:
    return Publication._make((*row[1:8], row[8] and EPOCH.validate_json(row[8]), stored))


class StepRows:
    """Turns sample records into rows of `steps`, and back."""

    def __init__(self, layout: Layout, has_checksums: bool = True) -> None:
        self._dtype, self._has_checksums = layout.dtype, has_checksums
        self.flat = flat_dtype(layout)
        fields = {name: self.flat.fields[name][:2] for name in self.flat.names or ()}  # type: ignore[index]
        used, floats = np.zeros(self.flat.itemsize, np.uint8), np.zeros(self.flat.itemsize // 8, bool)
        for kind, offset in fields.values():
            used[offset : offset + kind.itemsize] = 1 if kind.kind == "b" else 255
            floats[offset // 8] = kind.kind == "f"
        self._used_bits, self._floats = used.view("<u8"), floats
        if has_checksums:
            fields["checksum"] = np.dtype("<i8"), self.flat.itemsize
        self.columns = tuple(fields)
        kinds, offsets = zip(*fields.values(), strict=True)
        self._row_dtype = np.dtype(
            {"names": self.columns, "formats": kinds, "offsets": offsets, "itemsize": self.flat.itemsize + 8}
        )

    def rows(self, records: Records) -> Iterator[SqlRow]:
        words = np.empty((len(records), len(self._floats) + 1), "<u8")
        words[:, :-1] = self._as_stored(records.view(self.flat).reshape(-1, 1).view("<u8"))
        rows, checksums = words.view(self._row_dtype)[:, 0], words.view("<i8")[:, -1]
        for start in range(0, len(rows), _WRITE_ROWS):
            if start % _SUMMED_ROWS == 0:
                checksums[start : start + _SUMMED_ROWS] = self._checksums(words[start : start + _SUMMED_ROWS])
            yield from rows[start : start + _WRITE_ROWS].tolist()

    def records(self, rows: Sequence[SqlRow]) -> tuple[Records, Flags]:
        """Also says which are sound. A value that does not fit its field raises."""
        words = np.zeros((len(rows), len(self._floats) + 1), "<u8")
        words.view(self._row_dtype)[:, 0] = rows
        records = words[:, :-1].copy().view(self._dtype)[:, 0]
        if not self._has_checksums:
            return records, np.ones(len(rows), bool)
        words[:, :-1] = self._as_stored(words[:, :-1])
        return records, words.view("<i8")[:, -1] == self._checksums(words)

    def without_negative_zeros(self, packed: bytes) -> bytes:
        """SQLite drops that sign, and a learner must learn from just what is stored."""
        if _NEGATIVE_ZERO_BYTES not in packed:
            return packed
        words = np.frombuffer(packed, "<u8").reshape(-1, len(self._floats))
        return bytes((words * ~((words == _NEGATIVE_ZERO) & self._floats)).data)

    def _as_stored(self, words: Any) -> Any:
        """SQLite keeps no padding, no sign of a zero, and no payload of a NaN."""
        words = words & self._used_bits
        words[(words == _NEGATIVE_ZERO) & self._floats] = 0
        words[np.isnan(words.view("<f8")) & self._floats] = 0x7FF8 << 48
        return words

    def _checksums(self, words: Any) -> Ints:
        records = np.ascontiguousarray(words[:, :-1]).view(f"V{self.flat.itemsize}")[:, 0].tolist()
        return np.fromiter(map(zlib.crc32, records), np.int64, len(records)) - _SIGNED


@cache
def flat_dtype(layout: Layout) -> np.dtype[np.void]:
    """The same bytes as a sample record, with one field for each number: obs_0, obs_1 and so on."""
    names, formats, offsets = [], [], []
    for name, (kind, offset, *_) in (layout.dtype.fields or {}).items():
        for index in range(kind.shape[0] if kind.shape else 1):
            names.append(f"{name}_{index}" if kind.shape else name)
            formats.append(kind.base)
            offsets.append(offset + index * kind.base.itemsize)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": layout.dtype.itemsize})


def source_keys(records: Records) -> Ints:
    keys: Ints = records["plant"].astype(np.int64) * 2**32 + records["boot"]
    return keys


def find_rows(keys: Records, steps: Records) -> tuple[Ints, Flags]:
    """Where these (plant, boot, sequence) are in the sorted steps, and whether they are there at all."""
    if len(keys) == 0 or len(steps) == 0:
        return np.zeros(len(keys), np.int64), np.zeros(len(keys), bool)
    wanted, sources = source_keys(keys), source_keys(steps)
    distinct = sources[np.append(True, sources[1:] != sources[:-1])]
    span = int(steps["sequence"].max()) + 1
    places = np.searchsorted(distinct, sources) * span + steps["sequence"]
    rows = np.searchsorted(places, np.searchsorted(distinct, wanted) * span + keys["sequence"]).clip(max=len(steps) - 1)
    return rows, (sources[rows] == wanted) & (steps["sequence"][rows] == keys["sequence"])
