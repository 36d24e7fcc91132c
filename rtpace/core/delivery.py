"""Exactly-once, in-order delivery of samples over a link that loses, repeats and reorders messages."""

from collections import deque
from typing import NamedTuple

from rtpace.core.arrays import Records
from rtpace.core.errors import RtpaceError
from rtpace.core.samples import Layout, Source

BATCH_BYTES = 60_000
WINDOW_SAMPLES = 16_384
"""Samples sent and not yet acknowledged."""
OUTBOX_BYTES = 128 * 2**20
INBOX_SAMPLES = 262_144
RESEND_AFTER_NS = 500_000_000


class _Batch(NamedTuple):
    packed: bytes
    samples: int
    last: dict[Source, int]


class Outbox:
    """Keeps samples until every learner has acknowledged them, and goes back to resend when none does."""

    def __init__(self, layout: Layout, learners: int) -> None:
        self._record_bytes = layout.dtype.itemsize
        self._batch_samples = max(1, BATCH_BYTES // self._record_bytes)
        self._open: list[bytes] = []
        self._open_last: dict[Source, int] = {}
        self._unsent: deque[_Batch] = deque()
        self._sent: deque[_Batch] = deque()
        self._acknowledged: list[dict[Source, int]] = [{} for _ in range(learners)]
        self._in_flight = 0
        self._waiting_since_ns = 0
        self.unacknowledged = 0

    def add(self, source: Source, sequence: int, packed: bytes) -> None:
        if self.unacknowledged * self._record_bytes >= OUTBOX_BYTES:
            raise RtpaceError(
                f"the learner is {self.unacknowledged:,} samples behind, which is the limit: lower the rate"
            )
        self._open.append(packed)
        self._open_last[source] = sequence
        self.unacknowledged += 1
        if len(self._open) == self._batch_samples:
            self._seal()

    def _seal(self) -> None:
        self._unsent.append(_Batch(b"".join(self._open), len(self._open), self._open_last))
        self._open, self._open_last = [], {}

    def next_batch(self, now_ns: int) -> bytes | None:
        """The next records to send, if any. A batch that the link then drops is sent again later."""
        if self._sent and now_ns - self._waiting_since_ns > RESEND_AFTER_NS:
            self._unsent.extendleft(reversed(self._sent))
            self._sent.clear()
            self._in_flight = 0
        if self._in_flight >= WINDOW_SAMPLES or not (self._unsent or self._open):
            return None
        if not self._unsent:
            self._seal()
        if not self._sent:
            self._waiting_since_ns = now_ns
        # A backlog of small batches leaves as one message.
        parts: list[bytes] = []
        samples = 0
        while self._unsent and samples + self._unsent[0].samples <= self._batch_samples:
            self._sent.append(self._unsent.popleft())
            parts.append(self._sent[-1].packed)
            samples += self._sent[-1].samples
        self._in_flight += samples
        return b"".join(parts)

    def acknowledge(self, learner: int, includes: dict[Source, int], now_ns: int) -> None:
        known = self._acknowledged[learner]
        for source, sequence in includes.items():
            known[source] = max(sequence, known.get(source, -1))
        while (queue := self._sent or self._unsent) and self._is_acknowledged(queue[0]):
            samples = queue.popleft().samples
            self.unacknowledged -= samples
            self._in_flight -= samples if queue is self._sent else 0
            self._waiting_since_ns = now_ns

    def _is_acknowledged(self, batch: _Batch) -> bool:
        return all(known.get(source, -1) >= last for known in self._acknowledged for source, last in batch.last.items())


class Inbox:
    """Queues each source's next sample and drops any other, which the sender will repeat."""

    def __init__(self) -> None:
        self._last: dict[Source, int] = {}
        self._queue: deque[tuple[bytes, int]] = deque()
        self.waiting = 0

    def offer(self, records: Records) -> None:
        if self.waiting >= INBOX_SAMPLES:
            return
        fresh = []
        keys = zip(records["plant"].tolist(), records["boot"].tolist(), records["sequence"].tolist(), strict=True)
        for row, (plant, boot, sequence) in enumerate(keys):
            if sequence == self._last.get((plant, boot), -1) + 1:
                self._last[plant, boot] = sequence
                fresh.append(row)
        if fresh:
            self._queue.append(((records if len(fresh) == len(records) else records[fresh]).tobytes(), len(fresh)))
            self.waiting += len(fresh)

    def take(self, about: int) -> bytes:
        """The oldest samples, in whole batches."""
        batches = []
        while self._queue and about > 0:
            packed, samples = self._queue.popleft()
            batches.append(packed)
            about -= samples
            self.waiting -= samples
        return b"".join(batches)
