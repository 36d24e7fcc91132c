"""Missed ticks and steps that no learner got, over a folder's life. Progress, status and summary all ask here."""

from typing import Any

from rtpace.journal.losses import missed_ticks_of
from rtpace.journal.store.journal import Journal
from rtpace.runtime.plants.step_source import StepSource
from rtpace.transport.delivery import Outbox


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
        self._missed_before = missed_ticks_of(journal, memory)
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
