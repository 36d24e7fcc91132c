"""A controller's last policy on disk, for a start with no learner."""

import struct
from pathlib import Path

from rtpace.core.messages import Changes, Snapshot
from rtpace.core.policy import Policy
from rtpace.host.whole_files import replacing
from rtpace.transport import wire

FILE_NAME = "last-snapshot.bin"

_LENGTH = struct.Struct("<I")


def copy_of(policy: Policy) -> Snapshot:
    converged = policy.settled == policy.snapshot
    return Snapshot(policy.snapshot, policy.epoch, converged, 0, {}, Changes(*policy.units.contents()), policy.rule)


def save(snapshot: Snapshot, path: Path) -> None:
    """As the messages that would carry it, which have a version and checksums."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        for message in wire.encode_snapshot(snapshot):
            file.write(_LENGTH.pack(len(message)) + message)


def load(path: Path) -> Snapshot:
    """Raises an OSError, or a ValueError if the file is torn."""
    assembler = wire.Assembler()
    with path.open("rb") as file:
        while len(head := file.read(_LENGTH.size)) == _LENGTH.size:
            _, body = wire.unseal(file.read(min(_LENGTH.unpack(head)[0], wire.MAX_MESSAGE_BYTES)))
            if (parcel := assembler.add(body)) is not None:
                return parcel.open()
    raise wire.BadMessageError("it ends too soon")
