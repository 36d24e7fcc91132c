"""A controller's last policy, in its folder, for a start with no learner."""

import contextlib
import struct
import zlib
from pathlib import Path

import numpy as np

from rtpace.config.header import Header
from rtpace.core.errors import InputError
from rtpace.core.snapshot import HeldPolicy, Snapshot
from rtpace.host.whole_files import opens_with
from rtpace.journal.run_folder import SAVED_POLICY_1_NAME, SAVED_POLICY_NAME
from rtpace.learners.stored import EPOCH
from rtpace.policy.file import read_policy, write_policy
from rtpace.policy.freeze import description_of
from rtpace.policy.frozen import FrozenPolicy


def save_policy(folder: Path, header: Header, whole: Snapshot) -> None:
    write_policy(FrozenPolicy(description_of(header), whole), folder / SAVED_POLICY_NAME, is_saved=True)
    if earlier := _path_of_format_1(folder):
        earlier.unlink()


def remove_policy(folder: Path) -> None:
    if earlier := _path_of_format_1(folder):
        earlier.unlink()
    (folder / SAVED_POLICY_NAME).unlink(missing_ok=True)


def restore_policy(folder: Path, held: HeldPolicy) -> None:
    """`held` stays empty if none was saved. Raises an InputError if it cannot be read."""
    for half_written in folder.glob(".*-last-snapshot.*"):
        half_written.unlink(missing_ok=True)
    if (path := folder / SAVED_POLICY_NAME).exists():
        held.swap(read_policy(path).held)
    elif earlier := _path_of_format_1(folder):
        try:
            held.adopt(_of_format_1(earlier.read_bytes()))
        except (OSError, ValueError, struct.error) as error:
            raise InputError(f"cannot read {earlier}: {error}") from None


def _path_of_format_1(folder: Path) -> Path | None:
    """None if the file of that name is the user's. One that a power cut left empty, or as zeros, is rtpace's."""
    path = folder / SAVED_POLICY_1_NAME
    with contextlib.suppress(OSError):
        return path if opens_with(rb"(?s).{4}rp|\0*\Z")(path) else None
    return None


def _of_format_1(data: bytes) -> Snapshot:
    """It is the messages of wire format 1, each after its length: 8 bytes of envelope, 24 of chunk, then the body."""
    body, place = bytearray(), 0
    while place < len(data):
        (length,) = struct.unpack_from("<I", data, place)
        body += data[place + 36 : place + 4 + length]
        place += 4 + length
    if struct.unpack_from("<I", data, 28) != (zlib.crc32(body),):
        raise ValueError("it is torn")
    number, first, _, _, units, axes, *_, converged = struct.unpack_from(head := "<qqq6I?7x", body)
    place, arrays = struct.calcsize(head), {}
    for name in ("points", "values", "actions", "value_ids", "active_ids", "active"):
        kind = "<f8" if name in ("points", "values") else "<i4"
        arrays[name] = np.ndarray((units, axes) if name == "points" else units, kind, body, place)
        place += arrays[name].nbytes
    return Snapshot(number, first, converged, {}, units, arrays, EPOCH.validate_json(body[place:]))
