"""This computer's copy of a rig's holds, which outlasts both a folder and a broker's memory."""

import contextlib
import hashlib
from pathlib import Path

from rtpace.config.trust import state_folder
from rtpace.host.whole_files import write_bytes
from rtpace.runtime.plants.holds import Holds, decode_holds, encode_holds
from rtpace.transport.mqtt import Broker

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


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
