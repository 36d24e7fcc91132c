"""The controllers' side of the broker: samples out, snapshots and acknowledgements in.

An uplink follows one learner's process, and turns to another only when that one is silent. If the newcomer holds all
that the policy and the acknowledged samples build on, delivery goes on from what it has. If not, the uplink doubts it,
since a late message looks the same. A doubt that lasts makes the uplink outdated: its owner ends the boot, and calls
`start_over`.
"""

import asyncio
import functools
import secrets
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from typing import Self

from rtpace.config.header import Header
from rtpace.config.terms import digest, terms_of
from rtpace.core.arrays import Records
from rtpace.core.samples import Chooser, Source
from rtpace.core.snapshot import HeldPolicy
from rtpace.cython_ext.batches import newest_boots
from rtpace.measure.memory import Acquaintance
from rtpace.transport import wire
from rtpace.transport.address import Endpoint
from rtpace.transport.delivery import Outbox
from rtpace.transport.replica import Replica
from rtpace.transport.tempo import LATE_BEAT_S
from rtpace.transport.topics import ANY
from rtpace.transport.transfer import Download
from rtpace.transport.wire import Acknowledgement

SEND_GAP_NS = 1_500_000
"""Samples wait this long for company at high rates, because a broker's cost is per message."""
SILENT_AFTER_NS = 1_000_000_000
"""A learner that is silent this long, and has missed a beat, is sent nothing more, and another may take its place."""
SPOOL_READ_STEPS = 1024
SPOOL_READ_LEAST_STEPS = 64
"""Of each plant, since every read has its own cost."""

ReadSpool = Callable[[Source, int, int], Records]
"""Up to so many journalled steps of a source, from a sequence number on. It is called on another thread."""


class _Contact(Enum):
    UNMET = auto()
    SERVED = auto()
    DOUBTING = auto()
    OUTDATED = auto()


class _Event(Enum):
    """What an acknowledgement shows."""

    FITS = auto()
    SEEMS_LOST = auto()
    IS_LOST = auto()


_ON_NEWS = {_Event.FITS: _Contact.SERVED, _Event.SEEMS_LOST: _Contact.DOUBTING}
_TRANSITIONS = {
    _Contact.UNMET: _ON_NEWS,
    _Contact.SERVED: _ON_NEWS,
    _Contact.DOUBTING: _ON_NEWS | {_Event.IS_LOST: _Contact.OUTDATED},
    _Contact.OUTDATED: {},
}


class Uplink:
    """One connection for all the controllers of a process. Use it with `async with`, and call `tend` often."""

    def __init__(
        self,
        header: Header,
        endpoint: Endpoint,
        read_spool: ReadSpool,
        journalled: Mapping[Source, int] | None = None,
        *,
        wait_for_broker: bool = False,
    ) -> None:
        self._header = header
        self._endpoint = endpoint
        self._read_spool = read_spool
        self._terms = digest(terms_of(header))
        self._process = secrets.token_hex(8)
        self._send_at_ns = 0
        self._next_flush: asyncio.Handle | None = None
        self._silent_after_ns = max(SILENT_AFTER_NS, (endpoint.tempo.beat_s + LATE_BEAT_S) * 1e9)
        self._reading: asyncio.Task[None] | None = None
        self._newest_boot = max((boot for _, boot in journalled or {}), default=-1)
        self._start_with(journalled, Acquaintance())
        topics, learners = endpoint.topics, range(header.learners)
        self._outs = {topics.from_learner(learner, ""): learner for learner in learners}
        self._answers = {topics.answer(learner, self._process, ""): learner for learner in learners}
        subscriptions = [stem + ANY for stem in self._outs | self._answers]
        self.link = endpoint.link(subscriptions, self._on_message, wait_for_broker=wait_for_broker)

    def _start_with(self, journalled: Mapping[Source, int] | None, known: Acquaintance) -> None:
        header, clock_ns = self._header, self._endpoint.clock_ns
        self.known = known
        self.outbox = Outbox(header.layout, header.learners, journalled)
        self.replicas = [
            Replica(HeldPolicy(header.epoch), functools.partial(self._fetch, n), clock_ns)
            for n in range(header.learners)
        ]
        self.heard_ns = [0] * header.learners
        self._contact = _Contact.UNMET
        self._downloads: dict[int, Download] = {}
        self._doubted = "", 0
        """While doubting: which process, and since when."""
        self._running: set[Source] = set()

    async def __aenter__(self) -> Self:
        await self.link.__aenter__()
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._reading:
            await asyncio.gather(self._reading, return_exceptions=True)
        await self.link.__aexit__(error_type)

    @property
    def settled(self) -> bool:
        return self.outbox.unacknowledged == 0 and all(replica.settled for replica in self.replicas)

    @property
    def outdated(self) -> bool:
        return self._contact is _Contact.OUTDATED

    def is_heard(self, now_ns: int) -> bool:
        return self.outbox.met and now_ns - max(self.heard_ns) < self._silent_after_ns

    def is_served(self, now_ns: int) -> bool:
        """Whether a learner is there, and takes samples."""
        return self._contact is _Contact.SERVED and self.is_heard(now_ns)

    def begin_boot(self, plants: Collection[int], at_least: int = 0) -> int:
        """A boot number that neither the journal nor the learner has seen."""
        self._newest_boot = max(self._newest_boot + 1, self.known.since_boot, at_least)
        self._running = {(plant, self._newest_boot) for plant in plants}
        return self._newest_boot

    def start_over(self) -> None:
        """Drop the policy, and offer all journalled steps to the next learner that is heard."""
        self._start_with(self.outbox.produced, Acquaintance(since_boot=self._newest_boot + 1))

    def submit(self, samples: bytes, now_ns: int) -> None:
        """Whole records, in the order in which they happened."""
        self.outbox.add(samples)
        if now_ns >= self._send_at_ns:
            self._flush(now_ns)

    def tend(self, now_ns: int) -> None:
        self.link.raise_if_failed()
        self.known.snapshot = max(self.known.snapshot, self.replicas[0].held.snapshot)
        if not self.is_served(now_ns):
            self.outbox.shed()
        if now_ns >= self._send_at_ns + SEND_GAP_NS:  # otherwise the next sample will do it
            self._flush(now_ns)
        for learner in self._downloads:
            self._request(learner, now_ns)
        if self._reading and self._reading.done():
            self._reading.result()
            self._reading = None
        if self._reading is None and self.is_served(now_ns) and (wanted := self.outbox.wanted()):
            self._reading = asyncio.create_task(self._refill(self.outbox, wanted))

    def _flush(self, now_ns: int) -> None:
        """Send one batch, unless the last is still waiting for the socket. A backlog follows, one in each turn."""
        if not self.link.connected or self.link.is_behind or not self.is_served(now_ns):
            return
        is_backed_up = self.outbox.is_backed_up
        if batch := self.outbox.next_batch(now_ns):
            self.link.send(self._endpoint.topics.samples(self.known.process), wire.seal(wire.Kind.SAMPLES, batch))
            self._send_at_ns = now_ns + SEND_GAP_NS
            if is_backed_up and self._next_flush is None:
                self._next_flush = asyncio.get_running_loop().call_soon(self._flush_again)

    def _flush_again(self) -> None:
        self._next_flush = None
        self._flush(self._endpoint.clock_ns())

    async def _refill(self, outbox: Outbox, wanted: dict[Source, int]) -> None:
        count, since_boot = max(SPOOL_READ_STEPS // len(wanted) + 1, SPOOL_READ_LEAST_STEPS), self.known.since_boot

        def read() -> dict[Source, Records]:
            parts = {source: self._read_spool(source, start, count) for source, start in wanted.items()}
            for (_, boot), part in parts.items():
                if boot < since_boot:
                    part["snapshot"], part["settled"], part["chooser"] = 0, 0, Chooser.OTHER
            return parts

        outbox.refill(wanted, await asyncio.to_thread(read))
        self._flush(self._endpoint.clock_ns())

    def _fetch(self, learner: int) -> None:
        if learner not in self._downloads:
            self._downloads[learner] = Download()
            self._request(learner, self._endpoint.clock_ns())

    def _request(self, learner: int, now_ns: int) -> None:
        is_there = now_ns - self.heard_ns[learner] < self._silent_after_ns
        if is_there and (request := self._downloads[learner].request(now_ns)):
            self.link.send(self._endpoint.topics.request(learner, self._process), wire.encode_request(request))

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if retained or self.outdated:
            return
        now_ns, process = self._endpoint.clock_ns(), topic.rpartition("/")[2]
        stem = topic.removesuffix(process)
        try:
            kind, body = wire.unseal(payload)
            if kind == wire.Kind.ACKNOWLEDGEMENT and stem in self._outs:
                self._on_acknowledgement(self._outs[stem], process, body, now_ns)
            elif kind == wire.Kind.CHUNK and self._follows(process):
                if stem in self._outs:
                    self._on_chunk(self._outs[stem], body, now_ns)
                else:
                    self._on_answer(self._answers[stem], body, now_ns)
        except wire.BadMessageError as error:  # the next acknowledgement shows whether anything was missed
            self._endpoint.faults.note("bad message from a learner", str(error))

    def _on_chunk(self, learner: int, body: bytes, now_ns: int) -> None:
        self.heard_ns[learner] = now_ns
        if learner in self._downloads:
            self._downloads[learner].hold(body)
        else:
            self.replicas[learner].on_chunk(body)

    def _on_answer(self, learner: int, body: bytes, now_ns: int) -> None:
        download = self._downloads.get(learner)
        if download is None or not download.accept(body, now_ns):
            return
        self.replicas[learner].on_chunk(body)
        if download.done:
            del self._downloads[learner]
            for chunk in download.held:
                self._on_chunk(learner, chunk, now_ns)
        else:
            self._request(learner, now_ns)

    def _on_acknowledgement(self, learner: int, process: str, body: bytes, now_ns: int) -> None:
        message = wire.decode_acknowledgement(body)
        if not self._follows(process) and not self._meet(process, message, now_ns):
            return
        self.heard_ns[learner] = now_ns
        self._contact = _TRANSITIONS[self._contact][_Event.FITS]
        self.outbox.acknowledge(learner, message.includes, now_ns)
        if learner not in self._downloads:
            self.replicas[learner].on_acknowledgement(message)

    def _follows(self, process: str) -> bool:
        return self.outbox.met and process == self.known.process

    def _meet(self, process: str, message: Acknowledgement, now_ns: int) -> bool:
        """Turn to a learner's process that was not heard before, if that is sound."""
        known, first = self.known, not self.outbox.met
        if message.terms != self._terms:
            self._endpoint.faults.note("ignored a learner with another configuration")
            return False
        if self.is_heard(now_ns):
            return False
        self._newest_boot = max([self._newest_boot, *(boot for _, boot in message.includes)])
        their_boots = dict(newest_boots(message.includes).keys())
        adopted = max(known.snapshot, self.replicas[0].held.snapshot)
        has_lost = (
            known.lineage not in (0, message.lineage)
            or (process != known.process and adopted > message.resumed_at)
            or self.outbox.is_forgotten_by(message.includes)
            or any(their_boots.get(plant, -1) >= boot + (not first) for plant, boot in self._running)
        )
        if has_lost:
            if self._contact is not _Contact.DOUBTING or self._doubted[0] != process:
                self._doubted = process, now_ns
            is_lasting = now_ns - self._doubted[1] > self._endpoint.timeouts.believe_loss_s * 1e9
            self._contact = _TRANSITIONS[self._contact][_Event.IS_LOST if is_lasting else _Event.SEEMS_LOST]
            return False
        known.process = wire.checked_name(process)
        known.lineage = message.lineage
        self._downloads.clear()
        self.outbox.meet(message.includes)
        return True
