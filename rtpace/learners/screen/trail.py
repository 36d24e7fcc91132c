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
        whose, sequences = records["plant"].astype(np.int64) * 2**32 + records["boot"], records["sequence"]
        is_in_order = (whose[1:] >= whose[:-1]).all() and (sequences[1:] >= sequences[:-1]).all()
        order = slice(None) if is_in_order else np.lexsort((sequences, whose))
        self.rows: Ints = np.arange(len(records))[order]
        """Where each sample is in `records`."""
        self.before, self.after = (_columns(layout.inputs(records, end), sources, order) for end in ("", "next_"))
        self.actions: Ids = _action_kinds(layout, records)[order]
        self.rewards: Floats = np.ascontiguousarray(records["reward"][order])
        self.terminated: Flags = np.ascontiguousarray(records["terminated"][order])
        self.begins: Flags = np.ones(len(records), bool)
        whose = whose[order]
        self.begins[1:] = (whose[1:] != whose[:-1]) | (self.before.T[:, 1:] != self.after.T[:, :-1]).any(axis=0)
        self.chains: Ints = np.cumsum(self.begins)
        self.reached: Ints = np.arange(len(records)) + self.chains
        self.arrival: Ints = np.full(len(records) + self.chains[-1] + 1, -1)
        """The sample that reached each reading, or −1 if the reading begins a chain. There is a last −1 to end one."""
        self.arrival[self.reached] = np.arange(len(records))
        self.readings: Floats = np.empty((len(sources), len(self.arrival) - 1))
        """A row for each input."""
        firsts = self.begins.nonzero()[0]
        for readings, before, after in zip(self.readings, self.before.T, self.after.T, strict=True):
            readings[self.reached[firsts] - 1], readings[self.reached] = before[firsts], after

    def shown_by(self, reading: int, column: int) -> tuple[int, float]:
        """The first sample that holds a reading, and its value."""
        if (sample := int(self.arrival[reading])) >= 0:
            return sample, float(self.after[sample, column])
        sample = int(self.arrival[reading + 1])
        return sample, float(self.before[sample, column])

    def touching(self, readings: Flags) -> Flags:
        """The samples that start or end in one of these."""
        return (readings[:-1] | readings[1:])[self.reached - 1]


def _columns(inputs: Floats, sources: list[int], order: slice | Ints) -> Floats:
    """Each lies in one piece, since most passes read one input."""
    return np.array([inputs[:, source][order] for source in sources]).T


def _action_kinds(layout: Layout, records: Records) -> Ids:
    """Continuous actions never repeat, so those count as the same that lie in the same third of each dimension."""
    if not layout.action_values:
        return records["action"]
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
