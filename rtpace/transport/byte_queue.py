"""A queue of bytes whose every call is short. A bytearray would be copied whole as it grows, and hold up a tick."""

from collections import deque


class ByteQueue:
    def __init__(self, piece_bytes: int) -> None:
        self._piece_bytes = piece_bytes
        self._pieces = deque([bytearray()])
        """All are full but the last."""
        self._start = self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, content: bytes) -> None:
        self._size += len(content)
        at = 0
        while at < len(content):
            last = self._pieces[-1]
            last += content[at : (at := at + self._piece_bytes - len(last))]
            if len(last) == self._piece_bytes:
                self._pieces.append(bytearray())

    def piece_at(self, place: int = 0) -> bytes:
        """A piece's worth from that place on, or as much as there is."""
        index, start = divmod(self._start + place, self._piece_bytes)
        following = self._pieces[index + 1][:start] if index + 1 < len(self._pieces) else b""
        return b"".join([self._pieces[index][start:], following])

    def drop(self, count: int) -> None:
        """The oldest."""
        self._size -= count
        spent, self._start = divmod(self._start + count, self._piece_bytes)
        for _ in range(spent):
            self._pieces.popleft()
