"""Exactly-once, in-order delivery of samples over a link that loses, repeats and reorders messages.

A plant's boots are delivered one after the other, so one (boot, sequence number) says all that a learner has of it.
That fails only if another controller has stood in for the plant. Then each boot is offered, and answered, by itself.
"""

from collections import deque
from collections.abc import Mapping

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.samples import Layout, Source
from rtpace.cython_ext.batches import SourceCounts, newest_boots
from rtpace.transport.byte_queue import ByteQueue

BATCH_BYTES = 60_000
WINDOW_BYTES = 8 << 20
"""Of samples that are sent and not yet acknowledged. At 100,000 a second, that is about half a second's."""
RECENT_BYTES = 32 << 20
"""Of unsent samples kept in memory. Older ones are read back from the journal when their turn comes."""
INBOX_SAMPLES = 262_144
RESEND_AFTER_NS = 500_000_000
MAX_OFFERED_SOURCES = 2048
"""Named in one acknowledgement, beside the newest boots."""


class Outbox:
    """Offers samples until every learner has acknowledged them, and goes back to resend when none does.

    `journalled` counts the steps of earlier boots. Nothing is offered before `meet`.
    """

    def __init__(self, layout: Layout, learners: int, journalled: Mapping[Source, int] | None = None) -> None:
        self.abandoned: dict[Source, int] = {}
        """How many samples were given up, because the journal no longer holds the ones before them."""
        self.met = False
        self._layout, self._size = layout, layout.dtype.itemsize
        self._batch_samples = max(1, BATCH_BYTES // self._size)
        self._produced = SourceCounts(dict(journalled or {}))
        self._acknowledged, self._queued = SourceCounts(), SourceCounts()
        self._known = [SourceCounts() for _ in range(learners)]
        self._boots: dict[int, list[Source]] = {}
        """Those still to deliver, oldest first."""
        self._recent = ByteQueue(self._batch_samples * self._size)
        self._queue = ByteQueue(self._batch_samples * self._size)
        """Each source's samples with no gap: those that were sent, and then those that are ready."""
        self._sent_bytes = 0
        self._waiting_since_ns = 0

    @property
    def produced(self) -> dict[Source, int]:
        return self._produced.as_dict()

    @property
    def acknowledged(self) -> dict[Source, int]:
        """For each source, how many samples need no more sending."""
        return self._acknowledged.as_dict()

    @property
    def settled(self) -> int:
        return self._acknowledged.total

    @property
    def unacknowledged(self) -> int:
        return self._produced.total - self._acknowledged.total

    @property
    def is_backed_up(self) -> bool:
        """Whether more than one batch waits to be sent."""
        return len(self._recent) + len(self._queue) - self._sent_bytes > BATCH_BYTES

    def add(self, samples: bytes) -> None:
        """Whole records, in the order in which they happened."""
        for source in self._produced.cover(samples, self._size):
            self._boots.setdefault(source[1], []).append(source)
        self._recent.add(samples)
        if len(self._recent) > RECENT_BYTES:
            self._recent.drop(len(self._recent) - RECENT_BYTES // self._size * self._size)

    def shed(self) -> None:
        """Leave the unsent samples to the journal, so that memory stays flat while no learner takes them."""
        self._recent.drop(len(self._recent))

    def meet(self, includes: dict[Source, int]) -> None:
        """Go on from what a learner's process holds when it is first heard."""
        self.met = True
        stood_in = {plant for plant, boot in newest_boots(includes) if not self._produced[plant, boot]}
        delivered = self._delivered({s: n for s, n in includes.items() if s[0] not in stood_in})
        self._acknowledged, self._queued = SourceCounts(delivered), SourceCounts(delivered)
        self._known = [SourceCounts(delivered) for _ in self._known]
        while piece := self._recent.piece_at():
            self._queue.add(piece)
            self._recent.drop(len(piece))
        self._recent, self._queue, self._sent_bytes = self._queue, self._recent, 0
        self._boots = {}
        for source in sorted(self.produced, key=lambda source: source[1]):
            self._boots.setdefault(source[1], []).append(source)

    def is_forgotten_by(self, includes: dict[Source, int]) -> bool:
        """Whether a learner that holds this much has lost samples that were acknowledged."""
        delivered = self._delivered(includes)
        return any(delivered[source] < count for source, count in self.acknowledged.items())

    def _delivered(self, includes: dict[Source, int]) -> dict[Source, int]:
        newest = {plant: (boot, sequence + 1) for (plant, boot), sequence in newest_boots(includes).items()}
        delivered = {}
        for (plant, boot), produced in self.produced.items():
            their_boot, count = newest.get(plant, (-1, 0))
            delivered[plant, boot] = produced if boot < their_boot else min(count, produced) * (boot == their_boot)
        return delivered

    def next_batch(self, now_ns: int) -> bytes | None:
        """The next records to send, if any. A batch that the link then drops is sent again later."""
        self._drop_acknowledged(now_ns)
        if now_ns - self._waiting_since_ns > RESEND_AFTER_NS:
            self._sent_bytes = 0
        self._take_recent()
        if (start := self._sent_bytes) >= min(WINDOW_BYTES, len(self._queue)):
            return None
        if not start:
            self._waiting_since_ns = now_ns
        batch = self._queue.piece_at(start)
        self._sent_bytes += len(batch)
        return batch

    def acknowledge(self, learner: int, includes: dict[Source, int], now_ns: int) -> None:
        heard = SourceCounts(includes, plus=1)
        self._known[learner].raise_to(heard, self._produced)
        self._settle(heard, *self._known)
        self._drop_acknowledged(now_ns)

    def _drop_acknowledged(self, now_ns: int) -> None:
        while done_bytes := self._acknowledged.covered_bytes(self._queue.piece_at(), self._size):
            self._queue.drop(done_bytes)
            self._sent_bytes, self._waiting_since_ns = max(self._sent_bytes - done_bytes, 0), now_ns

    def wanted(self) -> dict[Source, int]:
        """Where to read each source's journalled steps from, if memory does not hold the samples that are next."""
        self._take_recent()
        return self._queued.behind(self._produced, self._current_boot()) if self._room() > 0 else {}

    def refill(self, wanted: Mapping[Source, int], read: Mapping[Source, Records]) -> None:
        """Queue what the journal gave for `wanted`, in the order in which it happened."""
        parts = {source: part for source, part in sorted(read.items()) if len(part)}
        for source in [source for source, part in parts.items() if part["sequence"][0] > wanted[source]]:
            self.abandoned[source] = self._produced[source] - wanted[source]
            # Its start was deleted, and a learner takes no gap.
            self._settle(SourceCounts({source: self._produced[source]}))
            del parts[source]
        if not parts:
            return
        times = {source: np.maximum.accumulate(part["time_ns"]) for source, part in parts.items()}
        cut_short = [s for s, part in parts.items() if part["sequence"][-1] + 1 < self._produced[s]]
        times_ns = np.concatenate(list(times.values()))
        order = np.argsort(times_ns, kind="stable")
        order = order[times_ns[order] <= min((times[source][-1] for source in cut_short), default=times_ns.max())]
        packed = self._layout.joined(parts.values()).view(f"V{self._size}")[order].tobytes()
        self._queue.add(self._queued.take(packed, self._size, last_boot=self._current_boot())[0])

    def _settle(self, counts: SourceCounts, *limits: SourceCounts) -> None:
        self._acknowledged.raise_to(counts, *limits)
        self._queued.raise_to(counts, *limits)

    def _current_boot(self) -> int:
        """The boot whose turn it is, or -1."""
        while self.met and self._boots:
            boot, sources = next(iter(self._boots.items()))
            if len(self._boots) == 1 or any(self._acknowledged[s] < self._produced[s] for s in sources):
                return boot
            del self._boots[boot]
        return -1

    def _room(self) -> int:
        """How many samples the next batch still lacks."""
        return self._batch_samples - (len(self._queue) - self._sent_bytes) // self._size

    def _take_recent(self) -> None:
        while self._recent and (room := self._room()) > 0:
            taken, read_bytes = self._queued.take(self._recent.piece_at(), self._size, True, self._current_boot(), room)
            if not read_bytes:
                return
            self._queue.add(taken)
            self._recent.drop(read_bytes)


class Inbox:
    """Queues each source's next sample and drops any other, which the sender will repeat."""

    def __init__(self, layout: Layout, includes: dict[Source, int]) -> None:
        self._size = layout.dtype.itemsize
        self._received = SourceCounts(includes, plus=1)
        self._queue: deque[bytes] = deque()
        self._offered = SourceCounts()
        self.waiting = 0

    def offer(self, samples: bytes) -> None:
        if self.waiting >= INBOX_SAMPLES:
            return
        if len(self._offered) < MAX_OFFERED_SOURCES:
            self._offered.cover(samples, self._size)
        if fresh := self._received.take(samples, self._size)[0]:
            self._queue.append(fresh)
            self.waiting += len(fresh) // self._size

    def to_acknowledge(self, includes: dict[Source, int]) -> dict[Source, int]:
        """Of what is learned: the older boots that were offered lately, and then each plant's newest."""
        newest = newest_boots(includes)
        older = sorted(source for source in self._offered.as_dict().keys() - newest if source in includes)
        if not self.waiting:
            self._offered = SourceCounts()
        return {source: includes[source] for source in older[:MAX_OFFERED_SOURCES]} | newest

    def take(self, about: int) -> bytes:
        """The oldest samples, in whole batches."""
        batches, left = [], self.waiting - about
        while self._queue and self.waiting > left:
            batches.append(self._queue.popleft())
            self.waiting -= len(batches[-1]) // self._size
        return b"".join(batches)
