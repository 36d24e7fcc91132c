"""Missed ticks and steps that no learner got, over a folder's life. Progress, status and summary all ask here."""

from typing import Any

from rtpace.core.delivery import Outbox
from rtpace.core.samples import PRIOR_PLANT
from rtpace.io.journal import Journal
from rtpace.io.salvage import Salvage
from rtpace.measure.losses import Losses, Spooling
from rtpace.run.step_source import StepSource

MEMORY_FACT = "memory"
TOLD_FACT = "controllers"
"""A learner's: the counts that each controller's status gave last, by its `journal_id`."""


class Counts:
    """A controller's. What its journal's steps cannot show is kept in its memory."""

    def __init__(self, journal: Journal, memory: dict[str, Any]) -> None:
        kept = memory.get("counts", {})
        self.journal_id: int = journal.fact("lineage")
        self.unrecorded_steps: int = kept.get("unrecorded", 0)
        self._unrecorded_missed: int = kept.get("unrecorded_missed", 0)
        self._settled: int = kept.get("settled", 0)
        self._abandoned: dict[str, int] = kept.get("abandoned", {})
        self._layout = journal.header.layout
        self._missed_before = _missed_ticks(journal, memory)
        self._source: StepSource | None = None

    @property
    def missed_ticks(self) -> int:
        return self._missed_before + (self._source.missed_ticks if self._source else 0)

    def follow(self, source: StepSource) -> None:
        """A new boot's source, which may or may not start its own count from 0."""
        self._missed_before, self._source = self.missed_ticks - source.missed_ticks, source

    def add_unrecorded(self, sample: bytes) -> None:
        self.unrecorded_steps += 1
        self._unrecorded_missed += int(self._layout.records(sample)["missed"][0])

    def spooled_steps(self, outbox: Outbox) -> int:
        """Until a learner is met, the outbox does not know what was delivered before this process began."""
        return outbox.unacknowledged if outbox.met else max(outbox.unacknowledged - self._settled, 0)

    def start_over(self) -> None:
        self._settled, self._abandoned = 0, {}

    def to_memory(self, outbox: Outbox) -> dict[str, Any]:
        if outbox.met:
            self._settled = outbox.settled
            self._abandoned = self._abandoned | {f"{s[0]}/{s[1]}": count for s, count in outbox.abandoned.items()}
        return {
            "unrecorded": self.unrecorded_steps,
            "unrecorded_missed": self._unrecorded_missed,
            "settled": self._settled,
            "abandoned": self._abandoned,
        }


def _device_missed(memory: dict[str, Any]) -> dict[int, int]:
    """A device's steps do not show the ticks that were missed after the last of them."""
    return {int(plant): link["totals"].get("missed", 0) for plant, link in memory.get("device_links", {}).items()}


def _missed_ticks(journal: Journal, memory: dict[str, Any]) -> int:
    if devices := _device_missed(memory):
        return sum(devices.values())
    return journal.missed_ticks() + int(memory.get("counts", {}).get("unrecorded_missed", 0))


def losses_of(journal: Journal) -> Losses:
    memory, told = journal.fact(MEMORY_FACT) or {}, (journal.fact(TOLD_FACT) or {}).values()
    kept, salvage, spool = memory.get("counts", {}), Salvage.of(journal) or Salvage(), None
    if journal.fact("role") == "controller":
        taken = sum(count for (plant, _), count in journal.step_counts().items() if plant != PRIOR_PLANT)
        settled = min(kept.get("settled", 0), taken)
        spool = Spooling(taken, settled - sum(kept.get("abandoned", {}).values()), taken - settled, bool(kept))
    return Losses(
        missed_ticks=max(_missed_ticks(journal, memory), sum(one["missed_ticks"] for one in told)),
        device_missed_ticks=_device_missed(memory),
        unrecorded=kept.get("unrecorded", 0) + sum(one["unrecorded_steps"] for one in told),
        # A learner's controllers send it the end again.
        damaged=salvage.lost_between if told else salvage.lost_steps,
        unordered=salvage.unordered_steps,
        spool=spool,
    )
