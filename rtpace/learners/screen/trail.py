"""Samples in the order of time, joined into chains of readings."""

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ids, Ints, Records
from rtpace.core.samples import Layout

LARGEST = 1e306
"""Readings are cut to this, so that their differences stay finite."""


class Trail:
    """A chain goes on while each sample starts in the state that the one before it reached.

    A reading within a chain belongs to two samples. Sample i goes from reading `reached[i] - 1` to `reached[i]`.
    """

    def __init__(self, layout: Layout, records: Records, sources: list[int]) -> None:
        """Only the inputs that `sources` names are kept."""
        self.rows: Ints = np.lexsort((records["sequence"], records["boot"], records["plant"]))
        """Where each sample is in `records`."""
        self.before: Floats = layout.inputs(records)[:, sources][self.rows]
        self.after: Floats = layout.inputs(records, "next_")[:, sources][self.rows]
        self.actions = _action_kinds(layout, records)[self.rows]
        self.rewards: Floats = records["reward"][self.rows]
        self.terminated: Flags = records["terminated"][self.rows]
        self.begins: Flags = np.ones(len(records), bool)
        self.begins[1:] = (self.before[1:] != self.after[:-1]).any(axis=1)
        for name in ("plant", "boot"):
            self.begins[1:] |= np.diff(records[name][self.rows]) != 0
        self.chains: Ints = np.cumsum(self.begins)
        self.reached: Ints = np.arange(len(records)) + self.chains
        self.arrival: Ints = np.full(len(records) + self.chains[-1] + 1, -1)
        """The sample that reached each reading, or −1 if the reading begins a chain. There is a last −1 to end one."""
        self.arrival[self.reached] = np.arange(len(records))

    def readings(self, column: int) -> Floats:
        values = np.empty(len(self.arrival) - 1)
        values[self.reached - 1], values[self.reached] = self.before[:, column], self.after[:, column]
        return values

    def shown_by(self, reading: int, column: int) -> tuple[int, float]:
        """The first sample that holds a reading, and its value."""
        if (sample := int(self.arrival[reading])) >= 0:
            return sample, float(self.after[sample, column])
        sample = int(self.arrival[reading + 1])
        return sample, float(self.before[sample, column])

    def touching(self, readings: Flags) -> Flags:
        """The samples that start or end in one of these."""
        return readings[self.reached - 1] | readings[self.reached]


def _action_kinds(layout: Layout, records: Records) -> Ids:
    """Continuous actions never repeat, so those count as the same that lie in the same third of each dimension."""
    if not layout.action_values:
        return records["action"]
    thirds = [np.searchsorted(quantiles(part, 1 / 3, 2 / 3), part) for part in records["action_values"].T]
    return np.asarray(np.ravel_multi_index(thirds, (3,) * len(thirds)), np.int32)


def quantiles(values: Floats, *shares: float) -> list[float]:
    """Each is one of the values, so no rounding is involved."""
    places = [round(share * (len(values) - 1)) for share in shares]
    return [float(value) for value in np.partition(values, places)[places]]


def runs(flags: Flags, cuts: Flags) -> tuple[Ints, Ints]:
    """The first and last index of each run of flags. A run also ends before each of the `cuts`."""
    joined = flags[1:] & flags[:-1] & ~cuts[1:]
    return np.flatnonzero(flags & ~np.append(False, joined)), np.flatnonzero(flags & ~np.append(joined, False))
