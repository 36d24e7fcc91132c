"""A rig's holds as JSON, and this computer's copy of them, which outlasts both a folder and a broker's memory."""

import contextlib
import hashlib
import zlib
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rtpace.config.trust import state_folder
from rtpace.core.holds import Holds
from rtpace.host.whole_files import write_bytes
from rtpace.transport.mqtt import Broker
from rtpace.transport.wire import MAX_MESSAGE_BYTES

UNREADABLE = "(unreadable record)"
"""The cause of a hold that stands for a record that is damaged, or of a newer format."""

_HOLDS = TypeAdapter(Holds)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def encode_holds(holds: Holds) -> bytes:
    return _HOLDS.dump_json(holds)


def decode_holds(record: bytes) -> Holds:
    """What cannot be read may have been a hold, so it is one. An empty record is how a broker's copy is deleted."""
    try:
        return _HOLDS.validate_json(record[:MAX_MESSAGE_BYTES]) if record else Holds()
    except ValidationError:
        return Holds({f"{zlib.crc32(record):08x}": UNREADABLE})


class HoldFiles:
    def __init__(self, broker: Broker, prefix: str) -> None:
        rig = "localhost" if broker.host in _LOOPBACK else broker.host, broker.port, prefix
        self.folder = state_folder() / "holds" / hashlib.sha256(repr(rig).encode()).hexdigest()[:32]

    def read(self, scope: str) -> Holds:
        path, record = self._path(scope), b""
        try:
            written_ns = path.lstat().st_mtime_ns
        except OSError:
            return Holds()
        with contextlib.suppress(OSError):
            record = path.read_bytes()
        return decode_holds(record or f"lost since {written_ns}".encode())

    def add(self, scope: str, holds: Holds) -> None:
        """Another controller may have written here too. Raises an OSError or an InputError."""
        if (merged := (kept := self.read(scope)).merged(holds)) != kept:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_bytes(self._path(scope), encode_holds(merged))

    def _path(self, scope: str) -> Path:
        return self.folder / f"{scope}.json"
