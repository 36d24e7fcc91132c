"""Samples in the order of time, joined into chains of readings."""

from functools import cached_property

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ids, Ints, Records
from rtpace.core.samples import Layout
from rtpace.cython_ext.kernels import chained

LARGEST = 1e306
"""Readings are cut to this, so that their differences stay finite."""


class Trail:
    """A chain goes on while each sample starts in the state that the one before it reached.

    A reading within a chain belongs to two samples. Sample i goes from reading `reached[i] - 1` to `reached[i]`.
    """

    arrival: Ints
    """The sample that reached each reading, or −1 if the reading begins a chain. There is a last −1 to end one."""
    readings: Floats
    """A row for each input."""

    def __init__(self, layout: Layout, records: Records, sources: list[int]) -> None:
        """Only the inputs that `sources` names are kept."""
        whose, sequences = records["plant"].astype(np.int64) * 2**32 + records["boot"], records["sequence"]
        is_in_order = (whose[1:] >= whose[:-1]).all() and (sequences[1:] >= sequences[:-1]).all()
        self.rows: Ints = np.arange(len(records)) if is_in_order else np.lexsort((sequences, whose))
        """Where each sample is in `records`."""
        records = records if is_in_order else records.take(self.rows)
        self._layout, self._records = layout, records
        self.rewards: Floats = np.ascontiguousarray(records["reward"])
        self.terminated: Flags = np.ascontiguousarray(records["terminated"])
        inputs = layout.inputs(records), layout.inputs(records, "next_")
        self.begins, self.reached, self.arrival, self.readings = chained(records, *inputs, np.array(sources, np.int64))

    @cached_property
    def chains(self) -> Ints:
        return np.cumsum(self.begins)

    @cached_property
    def before(self) -> Floats:
        """As in `after`, each input lies in one piece, since most passes read one."""
        return self.readings.take(self.reached - 1, axis=1).T

    @cached_property
    def after(self) -> Floats:
        return self.readings.take(self.reached, axis=1).T

    @cached_property
    def actions(self) -> Ids:
        return _action_kinds(self._layout, self._records)

    def shown_by(self, reading: int, column: int) -> tuple[int, float]:
        """The first sample that holds a reading, and its value."""
        sample = self.arrival[reading] if self.arrival[reading] >= 0 else self.arrival[reading + 1]
        return int(sample), float(self.readings[column, reading])

    def begins_episode(self, reading: int) -> bool:
        return bool(self.arrival[reading] < 0 and self._records["step"][self.arrival[reading + 1]] == 0)

    def touching(self, readings: Flags) -> Flags:
        """The samples that start or end in one of these."""
        return (readings[:-1] | readings[1:])[self.reached - 1]


def _action_kinds(layout: Layout, records: Records) -> Ids:
    """Continuous actions never repeat, so those count as the same that lie in the same third of each dimension."""
    if not layout.action_values:
        return np.ascontiguousarray(records["action"])
    thirds = [np.searchsorted(quantiles(part, 1 / 3, 2 / 3), part) for part in records["action_values"].T]
    return np.asarray(np.ravel_multi_index(thirds, (3,) * len(thirds)), np.int32)


def quantiles(values: Floats, *shares: float) -> list[float]:
    """The shares rise. Each result is one of the values, so no rounding is involved."""
    rest, start, found = values.copy(), 0, []
    for share in shares:  # one at a time, since only that does NumPy vectorise
        place = round(share * (len(values) - 1))
        rest[start:].partition(place - start)
        found.append(float(rest[start := place]))
    return found
