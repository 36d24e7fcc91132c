"""Adopting snapshots without holding up a tick."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from rtpace.core.messages import Acknowledgement, Snapshot
from rtpace.core.policy import Policy, units_of
from rtpace.cython_ext.kernels import Units
from rtpace.io import wire

RESYNC_AFTER_NS = 500_000_000
MAX_HELD_CHUNKS = 4096
"""Of snapshots that arrive while a whole one is being indexed. Past it they are dropped, and asked for again."""


class Replica:
    """Keeps one policy in step with one learner. It changes only between ticks, since it runs on their loop."""

    def __init__(self, policy: Policy, ask_for_whole: Callable[[], object]) -> None:
        self.policy = policy
        self.acknowledgement: Acknowledgement | None = None
        self._ask_for_whole = ask_for_whole
        self._assembler = wire.Assembler()
        self._indexing: asyncio.Future[tuple[Snapshot, Units]] | None = None
        self._held: deque[wire.Parcel] = deque()
        self._held_chunks = 0
        self._ask_at_ns = 0

    @property
    def settled(self) -> bool:
        """Whether the learner has converged, and the policy has its last snapshot."""
        last = self.acknowledgement
        return last is not None and last.converged and last.snapshot == self.policy.snapshot

    def on_acknowledgement(self, message: Acknowledgement) -> None:
        self.acknowledgement = message
        if message.snapshot > self.policy.snapshot and self._indexing is None:
            self._resync()

    def on_chunk(self, body: bytes) -> None:
        if (parcel := self._assembler.add(body)) is not None:
            self._take(parcel)

    def _take(self, parcel: wire.Parcel) -> None:
        if parcel.number <= self.policy.snapshot:
            return
        if self._indexing is not None:
            if self._held_chunks + len(parcel.chunks) <= MAX_HELD_CHUNKS:
                self._held.append(parcel)
                self._held_chunks += len(parcel.chunks)
        elif parcel.whole:
            self._indexing = asyncio.get_running_loop().run_in_executor(None, _index, parcel)
            self._indexing.add_done_callback(self._indexed)
        else:
            try:
                adopted = self.policy.adopt(parcel.open())
            except ValueError:
                adopted = False
            if not adopted:
                self._resync()

    def _indexed(self, indexing: asyncio.Future[tuple[Snapshot, Units]]) -> None:
        self._indexing = None
        if not indexing.cancelled() and indexing.exception() is None:
            self.policy.adopt(*indexing.result())
        held, self._held, self._held_chunks = self._held, deque(), 0
        self._ask_at_ns = time.monotonic_ns() + RESYNC_AFTER_NS
        for parcel in held:
            self._take(parcel)

    def _resync(self) -> None:
        if time.monotonic_ns() >= self._ask_at_ns:
            self._ask_at_ns = time.monotonic_ns() + RESYNC_AFTER_NS
            self._ask_for_whole()


def _index(parcel: wire.Parcel) -> tuple[Snapshot, Units]:
    snapshot = parcel.open()
    return snapshot, units_of(snapshot)
