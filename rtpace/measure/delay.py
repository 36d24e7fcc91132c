"""Delay steps (Definition 7.5), counted from the order of samples and the snapshots that each step had adopted.

Updates are counted in the learner's order. By each step of a plant, so many have *opened* an interval, and so many have
*closed* theirs, because the plant had a converged snapshot with them. Both counts only rise, so the intervals between
two of their values all have the same length, and the work does not grow with updates times plants.
"""

from typing import NamedTuple

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Ints, Records, State
from rtpace.measure.plants import ByPlant, PlantColumns

MAX_REMEMBERED = 2**19
"""Snapshots, and steps at which open intervals began. Only a learner that never converges needs so many."""

_LEAST_SNAPSHOTS = 2**14
_COUNTED_AT_ONCE = 8192
_UPDATE_BITS = 48
"""A key has a plant, and below that a count of updates."""


class StepDelays(NamedTuple):
    delay_step: Flags
    """For each step, whether it lies in the interval of any updating sample."""
    stale_step: Flags
    """The same, leaving out the interval of the step's own sample."""
    lag: Ints
    """The earlier updating samples that its snapshot did not include."""
    intervals: Ints
    """How many it lies in. Their sum is ΣD."""

    @classmethod
    def none(cls, count: int) -> "StepDelays":
        return cls(np.zeros(count, bool), np.zeros(count, bool), np.zeros(count, np.int64), np.zeros(count, np.int64))


class Intervals(NamedTuple):
    """Groups of them that are alike."""

    plants: Ints
    lengths: Ints
    """D."""
    counts: Ints


class DelayCounter:
    """Follows one learner's order, batch by batch."""

    def __init__(self, needed: int = 0) -> None:
        """One that starts within a run takes it that an update is waiting for the snapshot `needed`."""
        self._snapshots, self._included = np.array([needed]), np.zeros(1, np.int64)
        """How many updates each includes."""
        self._plants = PlantColumns(steps=0, opened=0, closed=0)
        self._open_keys, self._open_at = np.zeros(0, np.int64), np.zeros(0, np.int64)
        """The intervals up to each key opened at this step of their plant."""

    def add(self, steps: Records, served: Flags, needs: Ints) -> tuple[StepDelays, Intervals, Ints]:
        """`needs` has, for each sample, the first snapshot that includes it, or 0 if it was not updating.

        It marks the steps that are `served`. It also gives the intervals that have closed, and the rows where they did.
        """
        settled, newest = steps["settled"].copy(), np.maximum.accumulate(np.append(self._snapshots[-1], needs))
        opened = self._included[-1] + np.cumsum(needs > 0)
        lasts = np.flatnonzero(needs)
        lasts = lasts[np.diff(newest[1:][lasts], append=-1) != 0]
        snapshots, included = np.append(self._snapshots, newest[1:][lasts]), np.append(self._included, opened[lasts])

        adopted = included[(np.searchsorted(snapshots, steps["snapshot"], "right") - 1).clip(min=0)]
        lag = (opened - (needs > 0) - adopted).clip(min=0) * served
        rows = np.flatnonzero(served)
        by_plant = ByPlant(steps["plant"][rows])
        rows = rows[by_plant.order]
        places = np.searchsorted(snapshots, settled[rows], "right")
        intervals = np.zeros(len(steps), np.int64)
        intervals[rows], ended, at = self._close(by_plant, opened[rows], np.append(0, included)[places])

        in_use = len(snapshots) + 1 - int(places.min(initial=len(snapshots)))
        kept = np.flatnonzero(np.diff(snapshots, append=-1))[-np.clip(in_use, _LEAST_SNAPSHOTS, MAX_REMEMBERED) :]
        self._snapshots, self._included = snapshots[kept], included[kept]
        marks = StepDelays((newest[1:] > settled) & served, (newest[:-1] > settled) & served, lag, intervals)
        return marks, ended, rows[at]

    def _close(self, by_plant: ByPlant, opened: Ints, closed: Ints) -> tuple[Ints, Intervals, Ints]:
        own, plants = self._plants, by_plant.plants
        own.make_room(by_plant.present)
        base, indices, closed_before = (
            plants << _UPDATE_BITS,
            own["steps"][plants] + by_plant.ranks(),
            own["closed"].copy(),
        )
        own.count("steps", plants)
        closed = np.maximum.accumulate(base + np.maximum(np.minimum(closed, opened), closed_before[plants])) - base
        opening = np.flatnonzero(opened > by_plant.before(opened, own["opened"]))
        closing = np.flatnonzero(closed > by_plant.before(closed, own["closed"]))

        keys = np.append(self._open_keys, (base + opened)[opening])
        order = np.argsort(keys, kind="stable")
        keys, open_at, closing_keys = (
            keys[order],
            np.append(self._open_at, indices[opening])[order],
            (base + closed)[closing],
        )
        is_open = _updates_in(keys) > own["closed"][keys >> _UPDATE_BITS]
        bounds = np.sort(np.append(keys[~is_open], closing_keys))
        bounds = bounds[np.diff(bounds, prepend=-1) != 0]
        at = closing[np.searchsorted(closing_keys, bounds)]
        lengths, counts = indices[at] - open_at[np.searchsorted(keys, bounds)], _between(bounds, closed_before)

        self._open_keys, self._open_at = keys[is_open], open_at[is_open]
        if len(self._open_keys) > MAX_REMEMBERED:  # every other group then counts as opened with the next
            kept = (np.arange(len(self._open_keys)) % 2 == 0) | (
                np.diff(self._open_keys >> _UPDATE_BITS, append=-1) != 0
            )
            self._open_keys, self._open_at = self._open_keys[kept], self._open_at[kept]
        counted = indices[at] > 0  # those that a plant had on joining are no part of its statistics
        return opened - closed, Intervals(plants[at][counted], lengths[counted], counts[counted]), at[counted]

    def censored(self) -> Intervals:
        """Those that are open, with D so far. One from after a plant's last step does not count."""
        plants = self._open_keys >> _UPDATE_BITS
        lengths = self._plants["steps"][plants] - self._open_at
        return Intervals(plants, lengths, _between(self._open_keys, self._plants["closed"]))

    def state(self) -> State:
        arrays = self._snapshots, self._included, self._open_keys, self._open_at
        gaps = {name: np.diff(array, prepend=0) for name, array in zip(_SAVED, arrays, strict=True)}
        return {"plants": self._plants.state(), **gaps}

    def restore(self, state: State) -> None:
        self._plants.restore(state["plants"])
        self._snapshots, self._included, self._open_keys, self._open_at = (state[name].cumsum() for name in _SAVED)


_SAVED = ("snapshot_gaps", "included_gaps", "open_key_gaps", "open_at_gaps")


def _updates_in(keys: Ints) -> Ints:
    return keys & ((1 << _UPDATE_BITS) - 1)


def _between(keys: Ints, closed: Ints) -> Ints:
    """How many updates lie between each of these rising keys and the one before, or else its plant's `closed`."""
    plants = keys >> _UPDATE_BITS
    counts: Ints = keys - np.maximum(np.append(0, keys)[:-1], (plants << _UPDATE_BITS) + closed[plants])
    return counts


class DelayTotal:
    """A learner's running count of delay steps. It counts many samples at a time, since they come one by one."""

    def __init__(self, header: Header, learner: int) -> None:
        self._header, self._learner = header, learner
        self._batches: list[tuple[bytes, bytes, int]] = []
        self._uncounted = self._total = self._needed = 0

    def add(self, packed: bytes, updating: Flags, next_snapshot: int) -> None:
        self._batches.append((packed, updating.tobytes(), next_snapshot))
        self._uncounted += len(updating)
        if self._uncounted >= _COUNTED_AT_ONCE:
            self.total()

    def total(self) -> int:
        if self._uncounted:
            packed, updating, snapshots = zip(*self._batches, strict=True)
            steps = self._header.layout.records(b"".join(packed))
            needs = np.repeat(snapshots, list(map(len, updating))) * np.frombuffer(b"".join(updating), bool)
            newest = np.maximum.accumulate(np.maximum(needs, self._needed))
            is_delayed = (newest > steps["settled"]) & self._header.serves(self._learner, steps)
            self._total += int(np.count_nonzero(is_delayed))
            self._batches, self._uncounted, self._needed = [], 0, int(newest[-1])
        return self._total
