"""Missed ticks and steps that no learner got, over a folder's life. Progress, status and summary all ask here."""

from dataclasses import replace

from rtpace.journal.losses import missed_ticks_of
from rtpace.journal.store.journal import Journal
from rtpace.measure.memory import KeptCounts, Memory
from rtpace.runtime.plants.step_source import StepSource
from rtpace.transport.delivery import Outbox


class Counts:
    """A controller's. What its journal's steps cannot show is kept in its memory."""

    def __init__(self, journal: Journal, memory: Memory) -> None:
        self.kept = replace(memory.counts or KeptCounts())
        self.journal_id: int = journal.fact("lineage")
        self._layout = journal.header.layout
        self._missed_before = missed_ticks_of(journal, memory)
        self._source: StepSource | None = None

    @property
    def missed_ticks(self) -> int:
        return self._missed_before + (self._source.missed_ticks if self._source else 0)

    def follow(self, source: StepSource) -> None:
        """A new boot's source, which may or may not start its own count from 0."""
        self._missed_before, self._source = self.missed_ticks - source.missed_ticks, source

    def add_unrecorded(self, samples: bytes) -> None:
        missed = self._layout.records(samples)["missed"]
        self.kept.unrecorded += len(missed)
        self.kept.unrecorded_missed += int(missed.sum())

    def spooled_steps(self, outbox: Outbox) -> int:
        """Until a learner is met, the outbox does not know what was delivered before this process began."""
        return outbox.unacknowledged if outbox.met else max(outbox.unacknowledged - self.kept.settled, 0)

    def start_over(self) -> None:
        self.kept.settled, self.kept.abandoned = 0, {}

    def to_memory(self, outbox: Outbox) -> KeptCounts:
        if outbox.met:
            self.kept.settled = outbox.settled
            self.kept.abandoned = self.kept.abandoned | {f"{s[0]}/{s[1]}": n for s, n in outbox.abandoned.items()}
        return replace(self.kept)
