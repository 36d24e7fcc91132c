"""Sends recorded samples to a running learner daemon, as prior knowledge."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Self

import numpy as np

from rtpace.config.setup import Setup
from rtpace.core.arrays import Records
from rtpace.core.errors import RtpaceError
from rtpace.core.samples import PRIOR_PLANT, Source
from rtpace.transport.address import endpoint_of
from rtpace.transport.delivery import WINDOW_BYTES
from rtpace.transport.uplink import Uplink

_SLICE_BYTES = WINDOW_BYTES // 16
_WAITING_SLICES = 3
_WAIT_S = 0.005
_LOST = "the learner has lost samples that it had acknowledged, or another replay is feeding it: start again"


class Feed:
    def __init__(self, setup: Setup) -> None:
        self._endpoint = endpoint_of(setup)
        self._clock_ns = self._endpoint.clock_ns
        self._uplink = Uplink(setup.header, self._endpoint, _no_spool)
        self._sequence = 0

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        """Entering waits for the learner, and leaving until it has journalled every sample."""
        async with self._uplink:
            await self._wait(lambda: self._uplink.is_served(self._clock_ns()))
            self._boot = self._uplink.begin_boot([PRIOR_PLANT])
            yield self
            await self._wait(lambda: self._uplink.outbox.unacknowledged == 0)

    async def send(self, records: Records) -> None:
        """Waits while the learner is behind."""
        count = _SLICE_BYTES // records.itemsize
        for start in range(0, len(records), count):
            await self._wait(lambda: self._uplink.outbox.unacknowledged <= _WAITING_SLICES * count)
            part = records[start : start + count].copy()
            part["plant"], part["boot"] = PRIOR_PLANT, self._boot
            part["sequence"] = np.arange(self._sequence, self._sequence + len(part))
            self._uplink.submit(part.tobytes(), self._clock_ns())
            self._sequence += len(part)
            await asyncio.sleep(0)

    async def _wait(self, done: Callable[[], bool]) -> None:
        uplink, endpoint, served_ns = self._uplink, self._endpoint, self._clock_ns()
        while True:
            uplink.tend(now_ns := self._clock_ns())
            if uplink.outdated:
                raise RtpaceError(_LOST)
            if done():
                return
            if uplink.is_served(now_ns):
                served_ns = now_ns
            elif now_ns - served_ns > (silence_s := endpoint.timeouts.silence_s) * 1e9:
                seen = "".join(f"; {kind}" for kind in endpoint.faults.counts)
                raise RtpaceError(f"no learner has taken samples on {endpoint.topics.prefix} for {silence_s:g} s{seen}")
            await asyncio.sleep(_WAIT_S)


def _no_spool(source: Source, start: int, count: int) -> Records:
    raise RtpaceError(_LOST)
