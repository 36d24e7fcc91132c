"""Exactly-once, in-order delivery of samples over a link that loses, repeats and reorders messages.

A plant's boots are delivered one after the other, so one (boot, sequence number) says all that a learner has of it.
That fails only if another controller has stood in for the plant. Then each boot is offered, and answered, by itself.
"""

from collections import deque
from collections.abc import Mapping

import numpy as np

from rtpace.core.arrays import Records
from rtpace.core.samples import Layout, Source

BATCH_BYTES = 60_000
WINDOW_SAMPLES = 16_384
"""Samples sent and not yet acknowledged."""
RECENT_SAMPLES = 16_384
"""Unsent samples kept in memory. Older ones are read back from the journal when their turn comes."""
INBOX_SAMPLES = 262_144
RESEND_AFTER_NS = 500_000_000
MAX_OFFERED_SOURCES = 2048
"""Named in one acknowledgement, beside the newest boots."""

_DROPPED_AT_ONCE = 32
_Sample = tuple[Source, int, bytes]


def newest_boots(includes: Mapping[Source, int]) -> dict[Source, int]:
    """Each plant's newest boot alone, so that messages do not grow with restarts."""
    return {source: includes[source] for source in {source[0]: source for source in sorted(includes)}.values()}


class Outbox:
    """Offers samples until every learner has acknowledged them, and goes back to resend when none does.

    `journalled` counts the steps of earlier boots. Nothing is offered before `meet`.
    """

    def __init__(self, layout: Layout, learners: int, journalled: Mapping[Source, int] | None = None) -> None:
        self.produced = dict(journalled or {})
        self.acknowledged: dict[Source, int] = {}
        """For each source, how many samples need no more sending."""
        self.unacknowledged = sum(self.produced.values())
        self.settled = 0
        """The sum of `acknowledged`."""
        self.abandoned: dict[Source, int] = {}
        """How many of those were given up, because the journal no longer holds the samples before them."""
        self.met = False
        self._batch_samples = max(1, BATCH_BYTES // layout.dtype.itemsize)
        self._known: list[dict[Source, int]] = [{} for _ in range(learners)]
        self._boots: dict[int, list[Source]] = {}
        """Those still to deliver, oldest first."""
        self._queued: dict[Source, int] = {}
        self._recent: deque[_Sample] = deque(maxlen=RECENT_SAMPLES)
        self._ready: deque[_Sample] = deque()
        self._sent: deque[_Sample] = deque()
        self._waiting_since_ns = 0

    def add(self, source: Source, sequence: int, packed: bytes) -> None:
        if sequence == 0:
            self._boots.setdefault(source[1], []).append(source)
        self.produced[source] = sequence + 1
        self.unacknowledged += 1
        self._recent.append((source, sequence, packed))

    def shed(self) -> None:
        """Leave the unsent samples to the journal, so that memory stays flat while no learner takes them."""
        self._recent.clear()

    def meet(self, includes: Mapping[Source, int]) -> None:
        """Go on from what a learner's process holds when it is first heard."""
        self.met = True
        stood_in = {plant for plant, boot in newest_boots(includes) if (plant, boot) not in self.produced}
        self.acknowledged = self._delivered({s: n for s, n in includes.items() if s[0] not in stood_in})
        self.settled = sum(self.acknowledged.values())
        self.unacknowledged = sum(self.produced.values()) - self.settled
        self._known = [dict(self.acknowledged) for _ in self._known]
        self._queued = dict(self.acknowledged)
        self._recent = deque([*self._sent, *self._ready, *self._recent], RECENT_SAMPLES)
        self._sent.clear()
        self._ready.clear()
        self._boots = {}
        for source in sorted(self.produced, key=lambda source: source[1]):
            self._boots.setdefault(source[1], []).append(source)

    def is_forgotten_by(self, includes: Mapping[Source, int]) -> bool:
        """Whether a learner that holds this much has lost samples that were acknowledged."""
        delivered = self._delivered(includes)
        return any(delivered[source] < count for source, count in self.acknowledged.items())

    def _delivered(self, includes: Mapping[Source, int]) -> dict[Source, int]:
        newest = {plant: (boot, sequence + 1) for (plant, boot), sequence in newest_boots(includes).items()}
        delivered = {}
        for (plant, boot), produced in self.produced.items():
            their_boot, count = newest.get(plant, (-1, 0))
            delivered[plant, boot] = produced if boot < their_boot else min(count, produced) * (boot == their_boot)
        return delivered

    def next_batch(self, now_ns: int) -> bytes | None:
        """The next records to send, if any. A batch that the link then drops is sent again later."""
        sent, ready = self._sent, self._ready
        self._drop_acknowledged(now_ns)
        if sent and now_ns - self._waiting_since_ns > RESEND_AFTER_NS:
            ready.extendleft(reversed(sent))
            sent.clear()
        self._take_recent()
        if len(sent) >= WINDOW_SAMPLES or not ready:
            return None
        if not sent:
            self._waiting_since_ns = now_ns
        batch = [ready.popleft() for _ in range(min(len(ready), self._batch_samples))]
        sent.extend(batch)
        return b"".join([packed for _, _, packed in batch])

    def acknowledge(self, learner: int, includes: Mapping[Source, int], now_ns: int) -> None:
        known = self._known[learner]
        for source, sequence in includes.items():
            if source in self.produced:
                known[source] = max(min(sequence + 1, self.produced[source]), known.get(source, 0))
                self._settle(source, min(counts.get(source, 0) for counts in self._known))
        self._drop_acknowledged(now_ns)

    def _drop_acknowledged(self, now_ns: int) -> None:
        """A few at a time, though faster than samples are sent: all at once would outlast a tick at high rates."""
        for _ in range(_DROPPED_AT_ONCE + 2 * (len(self._ready) + len(self._recent))):
            queue = self._sent or self._ready
            if not queue or queue[0][1] >= self.acknowledged.get(queue[0][0], 0):
                return
            queue.popleft()
            self._waiting_since_ns = now_ns

    def wanted(self) -> dict[Source, int]:
        """Where to read each source's journalled steps from, if memory does not hold the samples that are next."""
        self._take_recent()
        if len(self._ready) >= self._batch_samples:
            return {}
        queued = {source: self._queued.get(source, 0) for source in self._boots.get(self._current_boot(), ())}
        return {source: start for source, start in queued.items() if start < self.produced[source]}

    def refill(self, wanted: Mapping[Source, int], read: Mapping[Source, Records]) -> None:
        """Queue what the journal gave for `wanted`, in the order in which it happened."""
        parts = {source: part for source, part in read.items() if len(part)}
        for source in [source for source, part in parts.items() if part["sequence"][0] > wanted[source]]:
            self.abandoned[source] = self.produced[source] - wanted[source]
            self._settle(source, self.produced[source])  # its start was deleted, and a learner takes no gap
            del parts[source]
        times = {source: np.maximum.accumulate(part["time_ns"]).tolist() for source, part in parts.items()}
        cut_short = [s for s, part in parts.items() if part["sequence"][-1] + 1 < self.produced[s]]
        horizon_ns = min((times[source][-1] for source in cut_short), default=2**63)
        samples = []
        for source, part in parts.items():
            packed, size = part.tobytes(), part.itemsize
            for row, time_ns in enumerate(times[source]):
                if time_ns <= horizon_ns:
                    samples.append((time_ns, source, wanted[source] + row, packed[row * size : (row + 1) * size]))
        boot = self._current_boot()
        for _, source, sequence, packed in sorted(samples):
            if source[1] == boot and sequence == self._queued.get(source, 0):
                self._queued[source] = sequence + 1
                self._ready.append((source, sequence, packed))

    def _settle(self, source: Source, count: int) -> None:
        if (fresh := count - self.acknowledged.get(source, 0)) > 0:
            self.acknowledged[source] = count
            self._queued[source] = max(count, self._queued.get(source, 0))
            self.unacknowledged -= fresh
            self.settled += fresh

    def _current_boot(self) -> int:
        """The boot whose turn it is, or -1."""
        while self.met and self._boots:
            boot, sources = next(iter(self._boots.items()))
            if len(self._boots) == 1 or any(self.acknowledged.get(s, 0) < self.produced[s] for s in sources):
                return boot
            del self._boots[boot]
        return -1

    def _take_recent(self) -> None:
        recent, ready, queued, boot = self._recent, self._ready, self._queued, self._current_boot()
        while recent and len(ready) < self._batch_samples:
            source, sequence, _ = recent[0]
            expected = queued.get(source, 0)
            if sequence > expected or source[1] > boot:
                return
            sample = recent.popleft()
            if sequence == expected:
                queued[source] = sequence + 1
                ready.append(sample)


class Inbox:
    """Queues each source's next sample and drops any other, which the sender will repeat."""

    def __init__(self, includes: Mapping[Source, int] | None = None) -> None:
        self._last = dict(includes or {})
        self._queue: deque[tuple[bytes, int]] = deque()
        self._offered: set[Source] = set()
        self.waiting = 0

    def offer(self, records: Records) -> None:
        if self.waiting >= INBOX_SAMPLES:
            return
        fresh = []
        keys = zip(records["plant"].tolist(), records["boot"].tolist(), records["sequence"].tolist(), strict=True)
        for row, (plant, boot, sequence) in enumerate(keys):
            if len(self._offered) < MAX_OFFERED_SOURCES:
                self._offered.add((plant, boot))
            if sequence == self._last.get((plant, boot), -1) + 1:
                self._last[plant, boot] = sequence
                fresh.append(row)
        if fresh:
            self._queue.append(((records if len(fresh) == len(records) else records[fresh]).tobytes(), len(fresh)))
            self.waiting += len(fresh)

    def to_acknowledge(self, includes: Mapping[Source, int]) -> dict[Source, int]:
        """Of what is learned: the boots that were offered lately, and then each plant's newest."""
        offered = {source: includes[source] for source in sorted(self._offered) if source in includes}
        if not self.waiting:
            self._offered.clear()
        return offered | newest_boots(includes)

    def take(self, about: int) -> bytes:
        """The oldest samples, in whole batches."""
        batches = []
        while self._queue and about > 0:
            packed, samples = self._queue.popleft()
            batches.append(packed)
            about -= samples
            self.waiting -= samples
        return b"".join(batches)
