"""What a learner cannot see in its samples, and learns from its controllers' statuses."""

import contextlib

from rtpace.journal.losses import TOLD_FACT
from rtpace.journal.store.journal import Journal
from rtpace.runtime.operator.status import Status

MAX_CONTROLLERS = 4096
_FIGURES = ("unrecorded_steps", "missed_ticks")


class ToldCounts:
    """A controller counts over the life of its folder, so the last count of each folder stands."""

    def __init__(self, journal: Journal) -> None:
        self._counts: dict[str, dict[str, int]] = journal.fact(TOLD_FACT) or {}
        self._kept = dict(self._counts)

    def total(self, figure: str) -> int:
        return sum(counts[figure] for counts in self._counts.values())

    def keep(self, journal: Journal) -> None:
        if self._counts != self._kept:
            self._kept = dict(self._counts)
            journal.set_fact(TOLD_FACT, self._kept)

    def hear(self, status: Status) -> None:
        with contextlib.suppress(ValueError, KeyError, OverflowError):  # a learner's status has no such figures
            name, counts = str(int(status.figures["journal_id"])), {key: int(status.figures[key]) for key in _FIGURES}
            counts["limits_hit"] = sum(int(plant.get("limits_hit", 0)) for plant in status.plants.values())
            has_room = name in self._counts or len(self._counts) < MAX_CONTROLLERS
            if status.holding and has_room and min(counts.values()) >= 0:
                self._counts[name] = counts
