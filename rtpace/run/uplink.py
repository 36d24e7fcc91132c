"""The controllers' side of the broker: samples out, snapshots and acknowledgements in."""

import time
from collections.abc import Callable

from rtpace.core.delivery import Outbox
from rtpace.core.policy import Policy
from rtpace.core.record import Header
from rtpace.core.samples import Source
from rtpace.io import wire
from rtpace.io.mqtt import Broker, Link
from rtpace.run.replica import Replica

SEND_GAP_NS = 1_500_000
"""Samples wait this long for company at high rates, because a broker's cost is per message."""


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
