"""The samples that a model is fitted to: free of bad readings, and bounded in number."""

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.core.learner import Recipe, Task
from rtpace.learners.screen.suspects import suspects

RECENT_SAMPLES = 16_384
"""Up to twice as many are screened again for each plan, since what is usual shows only in time."""
OLDER_SAMPLES = 32_768
LEVELS = 8
"""Of each input, in judging where samples are crowded."""


class Experience:
    """A sample's number is its place among all that were added."""

    def __init__(self, task: Task, recipe: Recipe) -> None:
        self.count = 0
        self.first = 0
        """Samples before this one are of a plant that has changed since, and are forgotten."""
        self._task, self._recipe = task, recipe
        self._recent = bytearray()
        self._older, self._older_numbers = task.layout.records(b""), np.empty(0, np.int64)

    def add(self, records: Records) -> None:
        for start in range(0, len(records), RECENT_SAMPLES):
            part = records[start : start + RECENT_SAMPLES]
            self._recent += part.tobytes()
            self.count += len(part)
            if len(self._recent) >= 2 * RECENT_SAMPLES * records.itemsize:
                self._retire()

    def newest(self, count: int) -> Records:
        layout = self._task.layout
        return layout.records(bytes(self._recent[-count * layout.dtype.itemsize :]))

    def samples(self) -> tuple[Records, Ints]:
        """With their numbers."""
        recent = self._task.layout.records(bytes(self._recent))
        sound = ~suspects(self._task, self._recipe, recent).flags
        records = np.concatenate([self._older, recent[sound]], dtype=recent.dtype)
        numbers = np.concatenate([self._older_numbers, np.arange(self.count - len(recent), self.count)[sound]])
        return records[numbers >= self.first], numbers[numbers >= self.first]

    def _retire(self) -> None:
        records, numbers = self.samples()
        del self._recent[: -RECENT_SAMPLES * records.itemsize]
        rows = np.flatnonzero(numbers < self.count - RECENT_SAMPLES)
        if len(rows) > OLDER_SAMPLES:
            rows = rows[_thinned(self._task.layout.inputs(records)[rows], np.random.default_rng(self.count))]
        self._older, self._older_numbers = records[rows], numbers[rows]


def _thinned(inputs: Floats, rng: np.random.Generator) -> Flags:
    """Crowded places give way, and the oldest samples there first, so a week at the goal erases no way to it."""
    halves = inputs / 2 - inputs.min(axis=0) / 2
    levels = (halves / np.where(halves.any(axis=0), halves.max(axis=0), 1) * LEVELS).astype(np.int64)
    places = levels @ rng.integers(2**40, size=levels.shape[1])
    order = np.argsort(places[::-1], kind="stable")
    sorted_places, newer = places[::-1][order], np.empty(len(order))
    newer[order] = np.arange(len(order)) - np.searchsorted(sorted_places, sorted_places)
    kept = np.zeros(len(order), bool)
    kept[np.argsort(newer[::-1] + rng.random(len(order)))[:OLDER_SAMPLES]] = True
    return kept
