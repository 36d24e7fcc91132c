"""A learner between the broker and the kernels. `rtpace run` starts this module as a child."""

import asyncio
import dataclasses
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from rtpace.config.terms import digest, terms_of
from rtpace.core.errors import RtpaceError
from rtpace.core.snapshot import Snapshot
from rtpace.cython_ext.batches import newest_boots
from rtpace.host.children import Note, child_main, receive, report_ready
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.file import DamagedError
from rtpace.journal.store.relay import RelayedJournal
from rtpace.learners.publisher import Publisher
from rtpace.transport import wire
from rtpace.transport.address import Endpoint
from rtpace.transport.delivery import Inbox
from rtpace.transport.mqtt import Broker
from rtpace.transport.tempo import Tempo
from rtpace.transport.topics import ANY, Topics
from rtpace.transport.transfer import WINDOW_CHUNKS, Shelf
from rtpace.transport.wire import Acknowledgement, Request

WORK_PER_SNAPSHOT = 4_000_000
"""Tens of milliseconds. If that is not enough to converge, the learner publishes what it has and takes new samples."""
WORK_WHILE_BEHIND = 500_000
"""The samples that wait would undo most of a longer solve. A plan, which they do not undo, keeps its share."""
LEAST_ROUND_SAMPLES, MOST_ROUND_SAMPLES = 4096, 12_288
ROUND_NS = 150_000_000
"""A learner that is behind takes as many samples as last this long, since much of a round's cost is fixed."""
ACKNOWLEDGE_EVERY_NS = 50_000_000
"""While there is news. Otherwise it is the tempo's beat."""
MAX_WAITING_REQUESTS = 1024
BROADCAST_UNITS = 10_000
"""A larger whole snapshot is not sent to all at once. Each controller fetches it at its own pace."""

_Result = TypeVar("_Result")


class LearnerService:
    """Enter its `link`, then `serve`. Learners that get the same samples share a `process` name."""

    def __init__(self, learner: JournalledLearner, endpoint: Endpoint, process: str) -> None:
        self.learner = learner
        learner.publisher.learner.load_libraries()
        header = learner.journal.header
        self.inbox = Inbox(header.layout, learner.publisher.includes)
        self._decoder = wire.SampleDecoder(header)
        self._terms = digest(terms_of(header))
        self._lineage: int = learner.journal.fact("lineage")
        self._endpoint = endpoint
        self._process = process
        self._out_topic = endpoint.topics.from_learner(learner.index, process)
        self._shelf = Shelf(lambda: _for_sending(learner.publisher.whole_snapshot()))
        self._requests: dict[str, Request] = {}
        self._revision: Future[Publisher] | None = None
        self._saving: Future[None] | None = None
        self._news = asyncio.Event()
        self._tempo = endpoint.tempo
        self._look_at_ns = self._beat_at_ns = 0
        self._round_samples = LEAST_ROUND_SAMPLES
        self._acknowledged: Acknowledgement | None = None
        subscriptions = [endpoint.topics.samples(process), endpoint.topics.request(learner.index, ANY)]
        # It waits for the broker, since a stall of its own must not fail it. Its owner says if the broker is at fault.
        self.link = endpoint.link(subscriptions, self._on_message, wait_for_broker=True)

    async def serve(self, is_over: Callable[[], bool] = lambda: False) -> None:
        """`is_over` is asked several times a second, when all is journalled. It ends with a checkpoint."""
        while True:
            self.link.raise_if_failed()
            await self._learn()
            await self._answer()
            if self._endpoint.clock_ns() >= self._look_at_ns:
                self._acknowledge()
                if is_over():
                    self.learner.save()
                    return
                self._keep_checkpoints()
            await self._gather_samples()

    def keep_up_with(self, tempo: Tempo, is_new: bool) -> None:
        """Of a controller. A newcomer need not wait a beat to meet the learner."""
        if is_new or tempo.period_s < self._tempo.period_s:
            self._tempo, self._beat_at_ns = min(tempo, self._tempo, key=lambda one: one.period_s), 0

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if retained:
            return
        try:
            kind, body = wire.unseal(payload)
            if kind == wire.Kind.SAMPLES:
                self._decoder.decode(body)
                self.inbox.offer(body)
            elif kind == wire.Kind.REQUEST and len(self._requests) < MAX_WAITING_REQUESTS:
                self._requests[wire.checked_name(topic.rpartition("/")[2])] = wire.decode_request(body)
            self._beat_at_ns = 0  # a sample may be a repeat, whose acknowledgement was lost
            self._look_at_ns = min(self._look_at_ns, self._endpoint.clock_ns() + ACKNOWLEDGE_EVERY_NS)
            self._news.set()
        except wire.BadMessageError as error:  # the sender repeats what is not acknowledged
            self._endpoint.faults.note("bad message from a controller", str(error))

    async def _learn(self) -> None:
        learner, started_ns = self.learner, self._endpoint.clock_ns()
        is_full = self.inbox.waiting >= self._round_samples
        if self.inbox.waiting:
            learner.ingest(self.inbox.take(self._round_samples))
        if self._revision is None and (job := learner.revisions.start()):
            self._revision = _in_background(job, "revision")
        elif self._revision is not None and self._revision.done():
            learner.revisions.finish(self._revision.result())
            self._revision = None
        work = WORK_WHILE_BEHIND if is_full and learner.publisher.epoch.recipe.is_bit_exact else WORK_PER_SNAPSHOT
        if learner.publisher.update and (snapshot := learner.publish(work)):
            learner.commit()  # first, so that every snapshot a controller has seen can be rebuilt
            if snapshot.epoch is None or snapshot.size <= BROADCAST_UNITS:
                await self._send(self._out_topic, wire.encode_snapshot(_for_sending(snapshot)))
        if is_full:
            fitting = self._round_samples * ROUND_NS // max(self._endpoint.clock_ns() - started_ns, 1)
            self._round_samples = min(max(fitting, LEAST_ROUND_SAMPLES), MOST_ROUND_SAMPLES)

    def _keep_checkpoints(self) -> None:
        if self._saving and self._saving.done():
            try:
                self._saving.result()
            except DamagedError:
                raise
            except RtpaceError as error:
                self._endpoint.faults.note("cannot write a checkpoint", str(error))
            self._saving = None
        if self._saving is None and (job := self.learner.due_checkpoint()):
            self._saving = _in_background(job, "checkpoint")

    async def _answer(self) -> None:
        """Downloads get a few windows in each round, so that running controllers wait little longer."""
        sent = 0
        while self._requests and sent < 2 * WINDOW_CHUNKS:
            request = self._requests.pop(controller := next(iter(self._requests)))
            messages = self._shelf.answer(request, self.learner.publisher.published, self._endpoint.clock_ns())
            await self._send(self._endpoint.topics.answer(self.learner.index, controller, self._process), messages)
            sent += len(messages)

    async def _send(self, topic: str, messages: list[bytes]) -> None:
        for message in messages:
            self.link.send(topic, message)
            await self.link.drain()

    def _acknowledge(self) -> None:
        learner, publisher = self.learner, self.learner.publisher
        learner.commit()
        message = Acknowledgement(
            includes=self.inbox.to_acknowledge(publisher.includes),
            snapshot=publisher.published,
            converged=not publisher.update,
            delay_steps=learner.delay_steps,
            lineage=self._lineage,
            resumed_at=learner.resumed_at,
            terms=self._terms,
        )
        now_ns = self._endpoint.clock_ns()
        if message != self._acknowledged or now_ns >= self._beat_at_ns:
            self.link.send(self._out_topic, wire.encode_acknowledgement(message))
            self._acknowledged, self._beat_at_ns = message, now_ns + round(self._tempo.beat_s * 1e9)
        self._look_at_ns = min(self._beat_at_ns, now_ns + max(ACKNOWLEDGE_EVERY_NS, round(2e9 * self._tempo.look_s)))
        self._shelf.tidy(now_ns)

    async def _gather_samples(self) -> None:
        """Read all that has arrived, and sleep if there is nothing to do."""
        if not (self.inbox.waiting or self.learner.publisher.update or self._requests):
            self._news.clear()
            left_s = (self._look_at_ns - self._endpoint.clock_ns()) / 1e9
            alarm = asyncio.get_running_loop().call_later(left_s, self._news.set)
            await self._news.wait()
            alarm.cancel()
        while True:
            self._news.clear()
            await asyncio.sleep(0)
            await asyncio.sleep(0)  # the first turn of the loop finds the socket readable, the second reads it
            if not self._news.is_set() or self.inbox.waiting >= self._round_samples:
                return


def _for_sending(snapshot: Snapshot) -> Snapshot:
    return dataclasses.replace(snapshot, includes=newest_boots(snapshot.includes))


def _in_background(job: Callable[[], _Result], name: str) -> Future[_Result]:
    """Not an executor, which would make the process wait for the job before it exits."""
    result: Future[_Result] = Future()

    def work() -> None:
        try:
            result.set_result(job())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, name=name, daemon=True).start()
    return result


async def _serve(settings: Note) -> None:
    with RelayedJournal(Path(settings["run"]), settings["pipe"]) as journal:
        learner = JournalledLearner(journal, settings["index"])
        learner.resume()
        address = receive()  # sent once the broker listens, so that the two processes start side by side
        if address is None:
            return
        endpoint = Endpoint(Broker(**address), Topics(settings["topics"]), tempo=Tempo(settings["period_s"]))
        service = LearnerService(learner, endpoint, settings["process"])

        def is_told_to_end() -> bool:
            journal.show_life()
            return receive(0) is not None

        async with service.link:
            report_ready()
            await service.serve(is_told_to_end)


if __name__ == "__main__":
    child_main(lambda settings: asyncio.run(_serve(settings)))
