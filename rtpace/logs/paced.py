"""`rtpace replay --broker`: logs to a live learner, at the recorded pace or a multiple of it.

Only samples are sent, on the learner's own topic. Nothing here can command a device.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtpace.config.setup import Setup
from rtpace.core.arrays import Floats, Records
from rtpace.core.errors import InputError
from rtpace.logs.samples import Logs, dry_run
from rtpace.logs.sources import LogSource, is_stream
from rtpace.transport.feed import Feed

LONGEST_PAUSE_PERIODS = 100
_TEND_EVERY_S = 0.05


class Pacer:
    """When each step is due, in recorded seconds from the first. Each of the log's plants keeps its own clock."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._last: dict[int, tuple[float, float]] = {}
        self._due_s = 0.0

    def due_s(self, records: Records) -> Floats:
        result = []
        for plant, time_s in zip(records["boot"].tolist(), (records["time_ns"] / 1e9).tolist(), strict=True):
            last_time_s, last_due_s = self._last.get(plant, (time_s, self._due_s))
            pause_s = time_s - last_time_s if time_s >= last_time_s else self._period_s
            own_due_s = last_due_s + min(pause_s, LONGEST_PAUSE_PERIODS * self._period_s)
            self._last[plant] = time_s, own_due_s
            self._due_s = max(self._due_s, own_due_s)
            result.append(self._due_s)
        return np.array(result)


def send(setup: Setup, sources: Sequence[LogSource], speed: float | None) -> dict[str, Any]:
    """Returns once the learner has acknowledged every sample."""
    if speed is not None and not speed > 0:
        raise InputError(f"--speed must be above 0, not {speed:g}")
    needs_times = speed != np.inf
    # A learner cannot give samples back, so a bad row must be found before the first is sent.
    dry_run(setup, [source for source in sources if not is_stream(source)], needs_times)
    logs = Logs(setup, sources, needs_times)
    asyncio.run(_send(setup, logs, speed or 1.0))
    return {"format": 1, "logs": logs.accounts()}


async def _send(setup: Setup, logs: Logs, speed: float) -> None:
    pacer, batches = Pacer(1 / setup.stations[0].rate_hz), iter(logs)
    if (records := next(batches, None)) is None:
        return
    async with Feed(setup).connected() as feed:
        started_s = time.monotonic()
        while records is not None:
            due_s, sent = started_s + pacer.due_s(records) / speed, 0
            while sent < len(records):
                await asyncio.sleep(min(due_s[sent] - time.monotonic(), _TEND_EVERY_S))
                due = int(np.searchsorted(due_s, time.monotonic(), "right"))
                await feed.send(records[sent:due])
                sent = due
            reading = asyncio.create_task(asyncio.to_thread(next, batches, None))
            while not (await asyncio.wait([reading], timeout=_TEND_EVERY_S))[0]:
                await feed.send(records[:0])
            records = reading.result()
