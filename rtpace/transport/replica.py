"""Adopting snapshots without holding up a tick."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from rtpace.core.snapshot import HeldPolicy, Snapshot
from rtpace.host.timeouts import Clock
from rtpace.transport.wire import Acknowledgement, Assembler, Parcel

RESYNC_AFTER_NS = 500_000_000
MAX_WAITING_BYTES = 256 * 2**20
"""Of snapshots that arrive while others are being adopted. Past it they are dropped, and asked for again."""
BETWEEN_TICKS_BYTES = 256 * 2**10
BETWEEN_TICKS_UNITS = 128
"""Up to these sizes, adopting takes about 0.1 ms. More is done on a thread."""

_Result = TypeVar("_Result")


class Replica:
    """Keeps one policy in step with one learner. A snapshot goes to a spare copy, which is then swapped in."""

    def __init__(
        self, held: HeldPolicy, ask_for_whole: Callable[[], object], clock_ns: Clock = time.monotonic_ns
    ) -> None:
        self.held = held
        self.acknowledgement: Acknowledgement | None = None
        self._ask_for_whole = ask_for_whole
        self._clock_ns = clock_ns
        self._assembler = Assembler()
        self._spare: HeldPolicy | None = None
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
        held, is_short = self.held, sum(len(parcel.body) for parcel in parcels) <= BETWEEN_TICKS_BYTES
        work: Callable[..., Awaitable[Any]] = _at_once if is_short else asyncio.to_thread
        try:
            snapshots = await work(_opened, parcels, held.snapshot)
            if not snapshots:
                return True
            is_whole = snapshots[0].epoch is not None
            kept = 0 if is_whole or self._spare is None else held.policy.size
            if max(held.policy.size, *(snapshot.size for snapshot in snapshots)) - kept > BETWEEN_TICKS_UNITS:
                work = asyncio.to_thread
            followed: bool = await work(self._advance_spare, snapshots)
        except ValueError:
            await asyncio.to_thread(self._drop_spare, [])
            return False
        assert self._spare is not None
        held.swap(self._spare)
        await work(self._drop_spare if is_whole else self._advance_spare, snapshots)
        return followed

    def _advance_spare(self, snapshots: list[Snapshot]) -> bool:
        if (is_whole := snapshots[0].epoch is not None) or self._spare is None:
            self._spare = self.held.twin(is_whole)
        return all(map(self._spare.adopt, snapshots))

    def _drop_spare(self, snapshots: list[Snapshot]) -> None:
        """Even freeing a large set takes milliseconds."""
        self._spare = None
        snapshots.clear()

    def _resync(self) -> None:
        if self._clock_ns() >= self._ask_at_ns:
            self._ask_at_ns = self._clock_ns() + RESYNC_AFTER_NS
            self._ask_for_whole()


def _opened(parcels: list[Parcel], after: int) -> list[Snapshot]:
    return [parcel.open() for parcel in parcels if parcel.number > after]


async def _at_once(work: Callable[..., _Result], *arguments: object) -> _Result:
    return work(*arguments)
