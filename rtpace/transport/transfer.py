"""Fetching a whole snapshot a few chunks at a time, since a broker drops what a slow reader cannot take."""

from collections.abc import Callable

from rtpace.core.snapshot import Snapshot
from rtpace.transport.wire import Request, chunk_place, encode_snapshot

WINDOW_CHUNKS = 16
ASK_AGAIN_NS = 500_000_000
MAX_HELD_BYTES = 128 * 2**20
"""Of the snapshots that are published during a download. Past it they are dropped, and the download is repeated."""
MAX_SHELVED = 4
SHELF_LIFE_NS = 5_000_000_000


class Download:
    """A controller's side. It passes the whole snapshot's chunks on in order, and holds back those that follow it."""

    def __init__(self) -> None:
        self.done = False
        self.held: list[bytes] = []
        self._held_bytes = 0
        self._number = 0
        self._index = 0
        self._ask_at_ns = 0

    def request(self, now_ns: int) -> Request | None:
        if now_ns < self._ask_at_ns:
            return None
        self._ask_at_ns = now_ns + ASK_AGAIN_NS
        return Request(self._number, self._index)

    def accept(self, chunk: bytes, now_ns: int) -> bool:
        """Whether this chunk of an answer is the next one."""
        number, index, count = chunk_place(chunk)
        if index == 0 and number > self._number:
            self._number, self._index = number, 0
        if (number, index) != (self._number, self._index):
            return False
        self._index += 1
        self.done = self._index == count
        self._ask_at_ns = now_ns + ASK_AGAIN_NS if self._index % WINDOW_CHUNKS else 0
        return True

    def hold(self, chunk: bytes) -> None:
        self._held_bytes += len(chunk)
        if self._held_bytes <= MAX_HELD_BYTES:
            self.held.append(chunk)


class Shelf:
    """A learner's side: the whole snapshots that controllers are fetching, as messages."""

    def __init__(self, newest: Callable[[], Snapshot]) -> None:
        self._newest = newest
        self._messages: dict[int, list[bytes]] = {}
        self._used_ns: dict[int, int] = {}

    def answer(self, request: Request, published: int, now_ns: int) -> list[bytes]:
        """A snapshot that is no longer shelved is answered with the start of the newest. Empty if there is no room."""
        number, index = request if request.snapshot in self._messages else (published, 0)
        if number not in self._messages:
            if len(self._messages) >= MAX_SHELVED or not published:
                return []
            messages = encode_snapshot(self._newest())
            if len(messages) == 1:
                return messages
            self._messages[number] = messages
        self._used_ns[number] = now_ns
        return self._messages[number][index : (index // WINDOW_CHUNKS + 1) * WINDOW_CHUNKS]

    def tidy(self, now_ns: int) -> None:
        for number in [number for number, used_ns in self._used_ns.items() if now_ns - used_ns > SHELF_LIFE_NS]:
            del self._messages[number], self._used_ns[number]
