"""A controller's copy of its rigs' stops and latches, for the thread that ticks and the one that takes orders."""

import secrets
import threading
from collections.abc import Iterable
from typing import Any

from rtpace.core.holds import ALL_PLANTS, STOP, HoldBook, Holds
from rtpace.runtime.plants.hold_store import decode_holds, encode_holds

MEMORY_KEY = "holds"


class SharedHolds(HoldBook):
    def __init__(self, plants: Iterable[int]) -> None:
        super().__init__(plants)
        self._lock = threading.Lock()
        self._remembered = self.copies

    def merge(self, scope: str, holds: Holds) -> None:
        with self._lock:
            super().merge(scope, holds)

    def start(self) -> None:
        with self._lock:
            super().start()

    def add(self, scope: str, cause: str) -> None:
        self.merge(scope, Holds({secrets.token_hex(8): cause}))

    def recall(self, memory: dict[str, Any]) -> None:
        """Take over what a folder knew. Version 1 kept a flag and the limits' names."""
        for scope, record in memory.get(MEMORY_KEY, {}).items():
            self.merge(scope, decode_holds(record.encode()))
        if memory.pop("stopped", False):
            self.add(ALL_PLANTS, STOP)
        for scope, names in memory.pop("latched_limits", {}).items():
            for name in names:
                self.add(scope, name)
        self.remember(memory)

    def remember(self, memory: dict[str, Any]) -> None:
        if (copies := self.copies) is not self._remembered:
            records = {scope: encode_holds(holds).decode() for scope, holds in copies.items() if holds != Holds()}
            memory[MEMORY_KEY], self._remembered = memory.get(MEMORY_KEY, {}) | records, copies
