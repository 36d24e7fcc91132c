"""Delay steps (Definition 7.5), counted from the order of samples and the snapshots that each step had adopted."""

from dataclasses import dataclass

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.measure.record import RunRecord


@dataclass(frozen=True)
class Delay:
    """One plant's delays."""

    delay_step: Flags
    """For each step, whether it lies in the interval of any updating sample."""
    stale_step: Flags
    """The same, leaving out the interval of the step's own sample."""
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


def plant_delay(positions: Ints, settled: Ints, updating_positions: Ints, processed: int) -> Delay:
    """Positions are places in the learner's order.

    `positions` holds the place of each of the plant's steps, and `settled` how many samples were included in the
    newest converged snapshot that the plant had adopted before that step.
    """
    places = _in_acting_order(positions)
    earlier_updates = np.concatenate([[-1], updating_positions])
    newest_update = earlier_updates[np.searchsorted(updating_positions, places, side="right")]
    newest_earlier_update = earlier_updates[np.searchsorted(updating_positions, places, side="left")]

    opens = np.searchsorted(places, updating_positions)
    closes = np.searchsorted(np.maximum.accumulate(settled), updating_positions, side="right")
    delays = np.maximum(closes - opens, 0)
    # A sample from after the plant left, or one that it had on joining, is no part of its statistics.
    present = (opens < len(positions)) & ((opens > 0) | (delays > 0))
    return Delay(
        delay_step=newest_update >= settled,
        stale_step=newest_earlier_update >= settled,
        per_sample=np.bincount(delays[present]),
        censored=int((present & (closes == len(positions))).sum()),
        unknown_steps=int((positions >= processed).sum()),
    )


def _in_acting_order(positions: Ints) -> Floats:
    """A step that a later one overtook, such as one lost in a restart, is placed just after the step before it."""
    overtaken = positions > np.minimum.accumulate(positions[::-1])[::-1]
    places: Floats = np.maximum.accumulate(np.where(overtaken, -1, positions)) + 0.5 * overtaken
    return places


def run_delays(record: RunRecord) -> dict[int, Delay]:
    """Each plant's delays, against the learner that serves it."""
    delays = {}
    for learner, schedule in enumerate(record.schedules):
        positions = np.empty(len(record.steps), np.int64)
        positions[record.full_order(learner)] = np.arange(len(record.steps))
        settled = schedule.processed_by(record.steps["settled"])
        updating_positions = np.flatnonzero(schedule.updating)
        for plant, rows in record.plant_rows.items():
            if record.header.learner_of(plant) == learner:
                delays[plant] = plant_delay(positions[rows], settled[rows], updating_positions, len(schedule.order))
    return dict(sorted(delays.items()))


class DelayCounter:
    """The same count as the samples arrive, for the live view."""

    def __init__(self, learner: int, learners: int) -> None:
        self._learner, self._learners = learner, learners
        self._needed_snapshot = 0
        self.delay_steps = 0

    def add(self, records: Records, updating: Flags, next_snapshot: int) -> None:
        for plant, settled, is_updating in zip(
            records["plant"].tolist(), records["settled"].tolist(), updating.tolist(), strict=True
        ):
            if is_updating:
                self._needed_snapshot = next_snapshot
            if settled < self._needed_snapshot and plant >= 0 and plant % self._learners == self._learner:
                self.delay_steps += 1
