"""Adopting snapshots without holding up a tick."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from rtpace.core.snapshot import HeldPolicy
from rtpace.host.timeouts import Clock
from rtpace.transport.wire import Acknowledgement, Assembler, Parcel

RESYNC_AFTER_NS = 500_000_000
MAX_WAITING_BYTES = 256 * 2**20
"""Of snapshots that arrive while others are being adopted. Past it they are dropped, and asked for again."""
BETWEEN_TICKS_BYTES = 256 * 2**10
BETWEEN_TICKS_UNITS = 128
"""Up to these sizes, adopting takes about 0.1 ms. More is applied to a copy on a thread, which is then swapped in."""

_Result = TypeVar("_Result")


class Replica:
    """Keeps one policy in step with one learner. It changes only between ticks, since it runs on their loop."""

    def __init__(
        self, held: HeldPolicy, ask_for_whole: Callable[[], object], clock_ns: Clock = time.monotonic_ns
    ) -> None:
        self.held = held
        self.acknowledgement: Acknowledgement | None = None
        self._ask_for_whole = ask_for_whole
        self._clock_ns = clock_ns
        self._assembler = Assembler()
        self._waiting: list[Parcel] = []
        self._waiting_bytes = 0
        self._adopting: asyncio.Task[None] | None = None
        self._unchanging = asyncio.Lock()
        self._ask_at_ns = 0

    @property
    def settled(self) -> bool:
        """Whether the learner has converged, and the policy has its last snapshot."""
        last = self.acknowledgement
        return last is not None and last.converged and last.snapshot == self.held.snapshot

    def on_acknowledgement(self, message: Acknowledgement) -> None:
        self.acknowledgement = message
        if message.snapshot > self.held.snapshot and self._adopting is None:
            self._resync()

    def on_chunk(self, body: bytes) -> None:
        parcel = self._assembler.add(body)
        if parcel is None or parcel.number <= self.held.snapshot:
            return
        if parcel.whole:
            self._waiting, self._waiting_bytes = [parcel], 0
        elif self._waiting_bytes < MAX_WAITING_BYTES:
            self._waiting.append(parcel)
            self._waiting_bytes += len(parcel.body)
        self._adopting = self._adopting or asyncio.create_task(self._adopt_waiting())

    async def read_aside(self, read: Callable[[HeldPolicy], _Result]) -> _Result:
        """Run `read` on a thread. Snapshots wait meanwhile, and ticks go on."""
        async with self._unchanging:
            return await asyncio.to_thread(read, self.held)

    async def _adopt_waiting(self) -> None:
        try:
            while self._waiting:
                await asyncio.sleep(0)  # a tick that is due goes first
                async with self._unchanging:
                    parcels, self._waiting, self._waiting_bytes = self._waiting, [], 0
                    if not await self._adopt(parcels):
                        self._resync()
        finally:
            self._adopting = None

    async def _adopt(self, parcels: list[Parcel]) -> bool:
        """Returns whether all were valid and followed on from the policy."""
        try:
            if sum(len(parcel.body) for parcel in parcels) <= BETWEEN_TICKS_BYTES:
                snapshots = [parcel.open() for parcel in parcels]
                kept = 0 if any(snapshot.epoch for snapshot in snapshots) else self.held.policy.size
                if max(snapshot.size for snapshot in snapshots) - kept <= BETWEEN_TICKS_UNITS:
                    return all(map(self.held.adopt, snapshots))
            twins: list[HeldPolicy] = []
            followed = await asyncio.to_thread(self._adopt_on_twin, parcels, twins)
        except ValueError:
            return False
        self.held.swap(twins[0])
        await asyncio.to_thread(twins.clear)  # even freeing a large set takes milliseconds
        return followed

    def _adopt_on_twin(self, parcels: list[Parcel], twins: list[HeldPolicy]) -> bool:
        twins.append(self.held.twin())
        while parcels:
            if not twins[0].adopt(parcels.pop(0).open()):
                return False
        return True

    def _resync(self) -> None:
        if self._clock_ns() >= self._ask_at_ns:
            self._ask_at_ns = self._clock_ns() + RESYNC_AFTER_NS
            self._ask_for_whole()
