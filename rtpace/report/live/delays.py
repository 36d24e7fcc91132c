"""The delay measurements of `rtpace.measure.delay`, taken as the steps come and in bounded memory."""

from dataclasses import dataclass, field

import numpy as np

from rtpace.core.arrays import Flags, Ints, Records
from rtpace.report.page.series import Distribution

MAX_OPEN_INTERVALS = 2**19
"""Of all plants together. Only a learner that never converges, or a plant that has left, keeps so many open."""


@dataclass
class _Plant:
    steps: int = 0
    intervals: Ints = field(default_factory=lambda: np.empty((2, 0), np.int64))
    """Those still open: a row of the snapshots that close them, and a row of the steps at which they opened."""


class DelayStream:
    """For the plants of one learner. `delays` gets each interval once it has closed."""

    def __init__(self, delays: Distribution) -> None:
        self._delays = delays
        self._plants: dict[int, _Plant] = {}
        self._needs = np.zeros(1, np.int64)

    def add(self, steps: Records, needs: Ints, served: Flags) -> tuple[Flags, Flags, Ints]:
        """Which steps are delay steps, which are stale, and each one's lag.

        `needs` is the first snapshot that includes an updating sample, and 0 for the other samples.
        """
        updates = np.flatnonzero(needs)
        known = np.append(self._needs, needs[updates])
        earlier = len(self._needs) + np.searchsorted(updates, np.arange(len(steps)))
        stale_step = known[earlier - 1] > steps["settled"]
        lag = (earlier - np.searchsorted(known, steps["snapshot"], "right")).clip(min=0)
        self._needs = known[-MAX_OPEN_INTERVALS:]

        for index in np.unique(steps["plant"][served]).tolist():
            self._plants.setdefault(index, _Plant())
        delays = [np.empty(0, np.int64)]
        for index, plant in self._plants.items():
            rows = np.flatnonzero(steps["plant"] == index)
            opened = [needs[updates], plant.steps + np.searchsorted(rows, updates)]
            closers, opens = intervals = np.hstack([plant.intervals, opened])
            closes = plant.steps + np.searchsorted(np.maximum.accumulate(steps["settled"][rows]), closers)
            plant.steps += len(rows)
            closed = closes < plant.steps
            delays.append((closes - opens)[closed & (closes > 0)])  # not those that it had on joining
            plant.intervals = intervals[:, ~closed][:, -(MAX_OPEN_INTERVALS // len(self._plants)) :]
        self._delays.add(np.concatenate(delays))
        return stale_step | (needs > steps["settled"]), stale_step, lag
