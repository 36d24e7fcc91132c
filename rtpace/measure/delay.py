"""Delay steps (Definition 7.5), counted from the order of samples and the snapshots that each step had adopted."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.measure.record import RunRecord

MAX_OPEN_INTERVALS = 2**19
"""For counting in bounded memory. Only a learner that never converges, or a plant that has left, keeps so many open."""

_COUNTED_AT_ONCE = 8192
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


@dataclass(frozen=True)
class Delay:
    """One plant's delays."""

    delay_step: Flags
    """For each step, whether it lies in the interval of any updating sample."""
    stale_step: Flags
    """The same, leaving out the interval of the step's own sample."""
    lag: Ints
    """For each step, the earlier updating samples that its snapshot did not include."""
    per_sample: Ints
    """A histogram: how many updating samples had D = 0, 1, 2 and so on."""
    censored: int
    """Intervals that were still open at the plant's last step."""
    unknown_steps: int
    """Steps whose samples the learner never processed, so that they may or may not have been updating."""

    @property
    def total_delay(self) -> int:
        """ΣD."""
        return int(self.per_sample @ np.arange(len(self.per_sample)))


class Updates(NamedTuple):
    """Some updating samples."""

    places: Ints
    """In the learner's order."""
    snapshots: Ints
    """For each, the first snapshot that includes it."""

    @classmethod
    def among(cls, needs: Ints) -> "Updates":
        """`needs` has that snapshot for each sample in turn, or 0 if it was not updating."""
        return cls(places := np.flatnonzero(needs), needs[places])


class DelayCounter:
    """Marks the steps of one learner's plants, all at once or batch by batch. It remembers so many updates."""

    def __init__(self, memory: int = MAX_OPEN_INTERVALS) -> None:
        self._memory = memory
        self._earlier = np.zeros(1, np.int64)

    def mark(self, steps: Records, places: Ints | Floats, updates: Updates) -> tuple[Flags, Flags, Ints]:
        """`Delay.delay_step`, `stale_step` and `lag`, for steps at these places among the batch's updates."""
        known, count = np.append(self._earlier, updates.snapshots), len(self._earlier)
        before, through = (count + np.searchsorted(updates.places, places, side) for side in _SIDES)
        lag = (before - np.searchsorted(known, steps["snapshot"], "right")).clip(min=0)
        self._earlier = known[-self._memory :]
        return known[through - 1] > steps["settled"], known[before - 1] > steps["settled"], lag


class Intervals:
    """One plant's: each lasts from an updating sample until the plant has a converged snapshot that includes it."""

    def __init__(self) -> None:
        self._steps = 0
        self._open = np.empty((2, 0), np.int64)
        """A row of the snapshots that close them, and a row of the steps at which they opened."""

    def close(self, settled: Ints, places: Ints | Floats, updates: Updates, most_open: int | None = None) -> Ints:
        """Takes the plant's next steps, and returns D of the intervals that have closed."""
        opened = [updates.snapshots, self._steps + np.searchsorted(places, updates.places)]
        closers, opens = intervals = np.hstack([self._open, opened])
        closes = self._steps + np.searchsorted(np.maximum.accumulate(settled), closers)
        self._steps += len(settled)
        is_closed = closes < self._steps
        self._open = intervals[:, ~is_closed][:, most_open and -most_open :]
        # One that the plant had on joining is no part of its statistics.
        delays: Ints = (closes - opens).clip(min=0)[is_closed & ((opens > 0) | (closes > 0))]
        return delays

    def censored(self) -> Ints:
        """D so far, of those that are open. One from after the plant's last step does not count."""
        opens = self._open[1]
        delays: Ints = self._steps - opens[opens < self._steps]
        return delays


def run_delays(record: RunRecord) -> dict[int, Delay]:
    """Each plant's delays, against the learner that serves it."""
    delays = {}
    for learner, schedule in enumerate(record.schedules):
        positions = np.empty(len(record.steps), np.int64)
        positions[record.full_order(learner)] = np.arange(len(record.steps))
        updating, processed = np.flatnonzero(schedule.updating), [line.processed for line in schedule.publications]
        updates = Updates(updating, 1 + np.searchsorted(processed, updating, "right"))
        for plant, rows in record.plant_rows.items():
            if record.header.learner_of(plant) == learner:
                delays[plant] = plant_delay(record.steps[rows], positions[rows], updates, len(schedule.order))
    return dict(sorted(delays.items()))


def plant_delay(steps: Records, positions: Ints, updates: Updates, processed: int) -> Delay:
    """`positions` are the steps' places in the learner's order, of which it has processed so many."""
    # A step that a later one overtook, such as one lost in a restart, is placed just after the step before it.
    overtaken = positions > np.minimum.accumulate(positions[::-1])[::-1]
    places = np.maximum.accumulate(np.where(overtaken, -1, positions)) + 0.5 * overtaken
    intervals = Intervals()
    closed, censored = intervals.close(steps["settled"], places, updates), intervals.censored()
    per_sample, unknown = np.bincount(np.append(closed, censored)), int((positions >= processed).sum())
    return Delay(*DelayCounter().mark(steps, places, updates), per_sample, len(censored), unknown)


class DelayTotal:
    """A learner's running count of delay steps. It counts many samples at a time, since they come one by one."""

    def __init__(self, header: Header, learner: int) -> None:
        self._header, self._learner = header, learner
        self._counter = DelayCounter(memory=1)
        self._samples, self._updating = bytearray(), bytearray()
        self._needs: list[int] = []
        self._total = 0

    def add(self, packed: bytes, updating: Flags, next_snapshot: int) -> None:
        self._samples += packed
        self._updating += updating.tobytes()
        self._needs += [next_snapshot] * len(updating)
        if len(self._needs) >= _COUNTED_AT_ONCE:
            self.total()

    def total(self) -> int:
        steps = self._header.layout.records(bytes(self._samples))
        updates = Updates.among(np.array(self._needs, np.int64) * np.frombuffer(self._updating, bool))
        delay_step, _, _ = self._counter.mark(steps, np.arange(len(steps)), updates)
        self._total += int(np.count_nonzero(delay_step & self._header.serves(self._learner, steps)))
        self._samples, self._updating, self._needs = bytearray(), bytearray(), []
        return self._total
