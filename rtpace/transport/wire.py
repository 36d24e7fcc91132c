"""The bytes that cross the broker between controllers and learners. docs/architecture.md has the layout."""

import mmap
import re
import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from rtpace.config.header import Header
from rtpace.config.schema.whole import MAX_PLANTS
from rtpace.core.actions import allowed
from rtpace.core.arrays import Records
from rtpace.core.errors import InputError
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.core.snapshot import Snapshot
from rtpace.core.spec import value_range
from rtpace.cython_ext.batches import SampleCheck, pack_includes, unpack_includes
from rtpace.learners.stored import EPOCH, array_parts, unpack_arrays

VERSION = 3
MAX_MESSAGE_BYTES = 64 * 1024
MAX_SNAPSHOT_BYTES = 2**31

_ENVELOPE = struct.Struct("<2sBBI")  # b"rp", version, kind, CRC-32 of the rest
_CHUNK = struct.Struct("<qIII?3x")  # snapshot, index, count, CRC-32 of the whole body, whole
_SNAPSHOT = struct.Struct("<qqqIII?3x")  # number, its epoch's first, size, how many of each part follow, converged
_ACKNOWLEDGEMENT = struct.Struct("<q?qqqI")  # its fields in order, but for the includes, which follow
_REQUEST = struct.Struct("<qI")
_INCLUDE = struct.Struct("<iiq")  # plant, boot, the last sequence number
_CHUNK_BYTES = MAX_MESSAGE_BYTES - _ENVELOPE.size - _CHUNK.size


class Kind(IntEnum):
    SAMPLES = 1
    CHUNK = 2
    ACKNOWLEDGEMENT = 3
    REQUEST = 4


class Acknowledgement(NamedTuple):
    """Sent when samples have been processed and journalled, and as a heartbeat."""

    includes: dict[Source, int]
    snapshot: int
    converged: bool
    delay_steps: int
    lineage: int = 0
    """Names the learner's journal. Snapshot numbers mean nothing outside it."""
    resumed_at: int = 0
    """The last snapshot that the journal held when the learner's process started."""
    terms: int = 0
    """A digest of what a controller must agree on."""


class Request(NamedTuple):
    """For a whole snapshot, from this chunk on. Snapshot 0 asks for the newest."""

    snapshot: int
    chunk: int


class BadMessageError(ValueError):
    """A message that must be dropped."""


def seal(kind: Kind, body: bytes) -> bytes:
    return _ENVELOPE.pack(b"rp", VERSION, kind, zlib.crc32(body)) + body


def unseal(message: bytes) -> tuple[int, bytes]:
    if not _ENVELOPE.size <= len(message) <= MAX_MESSAGE_BYTES or not message.startswith(b"rp"):
        raise BadMessageError("not an rtpace message")
    _, version, kind, checksum = _ENVELOPE.unpack_from(message)
    if version != VERSION:
        raise BadMessageError(f"wire format {version}, where this rtpace speaks {VERSION}")
    body = message[_ENVELOPE.size :]
    if zlib.crc32(body) != checksum:
        raise BadMessageError("wrong checksum")
    return kind, body


def checked_name(process: str) -> str:
    """A process's name from the end of a topic, which is safe to put in another."""
    if not re.fullmatch("[0-9a-f]{16}", process):
        raise BadMessageError("a malformed name in the topic")
    return process


class SampleDecoder:
    """Only samples that are safe to learn from get through."""

    def __init__(self, header: Header) -> None:
        self._layout, self._spec = layout, spec = header.layout, header.spec
        penalty = value_range(spec.reward_limits, header.gamma, True)[0]  # for hitting a limit, which ends the episode
        plants = PRIOR_PLANT, MAX_PLANTS - 1
        self._check = SampleCheck(
            layout.dtype, layout.vector_fields, plants, spec.choice_count, spec.reward_limits, penalty
        )

    def decode(self, body: bytes) -> Records:
        layout, box = self._layout, self._spec.box
        if not body or len(body) % layout.dtype.itemsize:
            raise BadMessageError("not a whole number of samples")
        records = layout.records(body)
        if box and not box.holds(records["action_values"]).all():
            raise BadMessageError("an action outside its range")
        if fault := self._check.fault_in(body):
            raise BadMessageError(fault)
        if layout.mask_bytes and not box:
            flags = allowed(records["next_mask"], len(self._spec.actions))
            if not (flags.any(axis=1) | records["terminated"]).all():
                raise BadMessageError("a state with no allowed action")
        return records


def encode_acknowledgement(message: Acknowledgement) -> bytes:
    includes, *head = message
    return seal(Kind.ACKNOWLEDGEMENT, _ACKNOWLEDGEMENT.pack(*head) + pack_includes(includes))


def decode_acknowledgement(body: bytes) -> Acknowledgement:
    try:
        return Acknowledgement(unpack_includes(body[_ACKNOWLEDGEMENT.size :]), *_ACKNOWLEDGEMENT.unpack_from(body))
    except (struct.error, ValueError):
        raise BadMessageError("a malformed acknowledgement") from None


def encode_request(request: Request) -> bytes:
    return seal(Kind.REQUEST, _REQUEST.pack(*request))


def decode_request(body: bytes) -> Request:
    if len(body) != _REQUEST.size:
        raise BadMessageError("a malformed request")
    return Request(*_REQUEST.unpack(body))


def encode_snapshot(snapshot: Snapshot) -> list[bytes]:
    """One message for each chunk."""
    epoch = b"" if snapshot.epoch is None else EPOCH.dump_json(snapshot.epoch)
    counts = (len(snapshot.includes), len(snapshot.arrays), len(epoch))
    head = _SNAPSHOT.pack(snapshot.number, snapshot.first, snapshot.size, *counts, snapshot.converged)
    body = b"".join([head, pack_includes(snapshot.includes), *array_parts(snapshot.arrays), epoch])
    starts, checksum = range(0, len(body), _CHUNK_BYTES), zlib.crc32(body)
    heads = (_CHUNK.pack(snapshot.number, index, len(starts), checksum, bool(epoch)) for index in range(len(starts)))
    return [seal(Kind.CHUNK, head + body[at : at + _CHUNK_BYTES]) for head, at in zip(heads, starts, strict=True)]


@dataclass(frozen=True)
class Parcel:
    """All the chunks of one snapshot, not yet verified."""

    number: int
    whole: bool
    checksum: int
    body: bytes | memoryview

    def open(self) -> Snapshot:
        body = self.body
        if zlib.crc32(body) != self.checksum:
            raise BadMessageError("a snapshot with the wrong checksum")
        try:
            number, first, size, sources, count, epoch_bytes, converged = _SNAPSHOT.unpack_from(body)
            offset = _SNAPSHOT.size + sources * _INCLUDE.size
            end = len(body) - epoch_bytes
            includes = unpack_includes(bytes(body[_SNAPSHOT.size : offset]))
            arrays = unpack_arrays(memoryview(body)[offset:end])
            if offset > end or (len(arrays), number, bool(epoch_bytes)) != (count, self.number, self.whole):
                raise ValueError
            epoch = EPOCH.validate_json(bytes(body[end:])) if epoch_bytes else None
        except (struct.error, KeyError, TypeError, ValueError, OverflowError):
            raise BadMessageError("a malformed snapshot") from None
        except InputError as error:
            raise BadMessageError(f"a snapshot that cannot be used: {error}") from None
        return Snapshot(number, first, converged, includes, size, arrays, epoch)


def chunk_place(body: bytes) -> tuple[int, int, int]:
    """A chunk's snapshot, its index, and how many chunks the snapshot has."""
    if len(body) < _CHUNK.size:
        raise BadMessageError("a malformed chunk")
    number, index, count, *_ = _CHUNK.unpack_from(body)
    if count * _CHUNK_BYTES > MAX_SNAPSHOT_BYTES or index >= count:
        raise BadMessageError(f"chunk {index} of {count}")
    return number, index, count


class Assembler:
    """Collects chunks that arrive in order. After a gap the snapshot is lost, and the whole state must be asked for."""

    def __init__(self) -> None:
        self._awaited: tuple[int, int, int, int, bool] | None = None
        """The head of the next chunk."""
        self._buffer: mmap.mmap | None = None

    def add(self, body: bytes) -> Parcel | None:
        number, index, count = chunk_place(body)
        *_, checksum, whole = head = _CHUNK.unpack_from(body)
        part = body[_CHUNK.size :]
        if count == 1:
            return Parcel(number, whole, checksum, part)
        if len(part) > _CHUNK_BYTES:
            raise BadMessageError("an oversized chunk")
        if index == 0:
            # Unlike bytes, a mapping is freed without the GIL. At a million units that takes ten ticks.
            self._awaited, self._buffer = head, mmap.mmap(-1, count * _CHUNK_BYTES, mmap.MAP_PRIVATE)
        buffer = self._buffer
        if buffer is None or head != self._awaited:
            return None
        buffer.write(part)
        self._awaited = (number, index + 1, count, checksum, whole)
        if index + 1 < count:
            return None
        self._buffer = None
        return Parcel(number, whole, checksum, memoryview(buffer)[: buffer.tell()])
