"""The controllers' side of the broker: samples out, snapshots and acknowledgements in."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from rtpace.core.delivery import Outbox
from rtpace.core.messages import Acknowledgement, Snapshot
from rtpace.core.policy import Policy, units_of
from rtpace.core.record import Header
from rtpace.core.samples import Source
from rtpace.cython_ext.kernels import Units
from rtpace.io import wire
from rtpace.io.mqtt import Broker, Link

SEND_GAP_NS = 1_500_000
"""Samples wait this long for company at high rates, because a broker's cost is per message."""
RESYNC_AFTER_NS = 500_000_000
MAX_HELD_CHUNKS = 4096
"""Of snapshots that arrive while a whole one is being indexed. Past it they are dropped, and asked for again."""


class Replica:
    """Keeps one policy in step with one learner. It changes only between ticks, since it runs on their loop."""

    def __init__(self, policy: Policy, ask_for_whole: Callable[[], object]) -> None:
        self.policy = policy
        self.acknowledgement: Acknowledgement | None = None
        self._ask_for_whole = ask_for_whole
        self._assembler = wire.Assembler()
        self._indexing: asyncio.Future[tuple[Snapshot, Units]] | None = None
        self._held: deque[wire.Parcel] = deque()
        self._held_chunks = 0
        self._ask_at_ns = 0

    @property
    def settled(self) -> bool:
        """Whether the learner has converged, and the policy has its last snapshot."""
        last = self.acknowledgement
        return last is not None and last.converged and last.snapshot == self.policy.snapshot

    def on_acknowledgement(self, message: Acknowledgement) -> None:
        self.acknowledgement = message
        if message.snapshot > self.policy.snapshot and self._indexing is None:
            self._resync()

    def on_chunk(self, body: bytes) -> None:
        if (parcel := self._assembler.add(body)) is not None:
            self._take(parcel)

    def _take(self, parcel: wire.Parcel) -> None:
        if parcel.number <= self.policy.snapshot:
            return
        if self._indexing is not None:
            if self._held_chunks + len(parcel.chunks) <= MAX_HELD_CHUNKS:
                self._held.append(parcel)
                self._held_chunks += len(parcel.chunks)
        elif parcel.whole:
            self._indexing = asyncio.get_running_loop().run_in_executor(None, _index, parcel)
            self._indexing.add_done_callback(self._indexed)
        else:
            try:
                adopted = self.policy.adopt(parcel.open())
            except ValueError:
                adopted = False
            if not adopted:
                self._resync()

    def _indexed(self, indexing: asyncio.Future[tuple[Snapshot, Units]]) -> None:
        self._indexing = None
        if not indexing.cancelled() and indexing.exception() is None:
            self.policy.adopt(*indexing.result())
        held, self._held, self._held_chunks = self._held, deque(), 0
        self._ask_at_ns = time.monotonic_ns() + RESYNC_AFTER_NS
        for parcel in held:
            self._take(parcel)

    def _resync(self) -> None:
        if time.monotonic_ns() >= self._ask_at_ns:
            self._ask_at_ns = time.monotonic_ns() + RESYNC_AFTER_NS
            self._ask_for_whole()


def _index(parcel: wire.Parcel) -> tuple[Snapshot, Units]:
    snapshot = parcel.open()
    return snapshot, units_of(snapshot)


class Uplink:
    """One connection for all the controllers of a process."""

    def __init__(self, header: Header, broker: Broker, topics: wire.Topics) -> None:
        self.outbox = Outbox(header.layout, header.learners)
        self.replicas = [Replica(Policy(header.rule), self._asker(topics.resync(n))) for n in range(header.learners)]
        self.heard_ns = [time.monotonic_ns()] * header.learners
        self._samples_topic = topics.samples
        self._learners = {topics.from_learner(learner): learner for learner in range(header.learners)}
        self._send_at_ns = 0
        self.link = Link(broker, f"{topics.prefix}/controllers", self._learners, self._on_message)

    @property
    def settled(self) -> bool:
        return self.outbox.unacknowledged == 0 and all(replica.settled for replica in self.replicas)

    def submit(self, source: Source, sequence: int, sample: bytes, now_ns: int) -> None:
        self.outbox.add(source, sequence, sample)
        if now_ns >= self._send_at_ns:
            self.flush(now_ns)

    def flush(self, now_ns: int) -> None:
        """Send one batch, unless the last is still waiting for the socket."""
        if self.link.connected and not self.link.unsent_bytes and (batch := self.outbox.next_batch(now_ns)):
            self.link.send(self._samples_topic, wire.seal(wire.Kind.SAMPLES, batch))
            self._send_at_ns = now_ns + SEND_GAP_NS

    def _asker(self, topic: str) -> Callable[[], object]:
        return lambda: self.link.send(topic, wire.seal(wire.Kind.RESYNC))

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        learner = self._learners[topic]
        try:
            kind, body = wire.unseal(payload)
            self.heard_ns[learner] = time.monotonic_ns()
            if kind == wire.Kind.CHUNK:
                self.replicas[learner].on_chunk(body)
            elif kind == wire.Kind.ACKNOWLEDGEMENT:
                message = wire.decode_acknowledgement(body)
                self.outbox.acknowledge(learner, message.includes, self.heard_ns[learner])
                self.replicas[learner].on_acknowledgement(message)
        except wire.BadMessageError:
            pass  # the next acknowledgement shows whether anything was missed
