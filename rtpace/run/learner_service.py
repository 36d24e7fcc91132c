"""The learner's process: an asyncio task between the broker and the kernels."""

import asyncio
import contextlib
import time
from pathlib import Path

from rtpace.core.delivery import Inbox
from rtpace.core.messages import Acknowledgement, Snapshot
from rtpace.core.samples import PRIOR_PLANT
from rtpace.io import wire
from rtpace.io.children import Message, child_main, receive, report_ready
from rtpace.io.journal import Journal
from rtpace.io.mqtt import Broker, Link
from rtpace.run.journalled_learner import JournalledLearner

WORK_PER_SNAPSHOT = 4_000_000
"""Tens of milliseconds. If that is not enough to converge, the learner publishes anyway and takes new samples."""
SAMPLES_PER_ROUND = 4096
HEARTBEAT_S = 0.05


class LearnerService:
    def __init__(self, journal: Journal, index: int, broker: Broker, topics: wire.Topics) -> None:
        self._header = journal.header
        self._learner = JournalledLearner(journal, index, writes_steps=True)
        self._inbox = Inbox()
        self._out_topic = topics.from_learner(index)
        self._news = asyncio.Event()
        self._whole_wanted = False
        self._acknowledge_at_s = 0.0
        client_id = f"{topics.prefix}/learner/{index}"
        self.link = Link(broker, client_id, [topics.samples, topics.resync(index)], self._on_message)

    def start_with(self, prior: bytes) -> None:
        self._learner.ingest(prior)
        self._learner.publish()

    async def serve(self) -> None:
        while True:
            self.link.raise_if_failed()
            await self._learn()
            if self._whole_wanted:
                self._whole_wanted = False
                await self._send(self._learner.core.whole_snapshot())
            if time.monotonic() >= self._acknowledge_at_s:
                self._acknowledge()
            await self._gather_samples()

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        with contextlib.suppress(wire.BadMessageError):  # the sender repeats what is not acknowledged
            kind, body = wire.unseal(payload)
            if kind == wire.Kind.SAMPLES:
                self._inbox.offer(wire.decode_samples(body, self._header))
            self._whole_wanted |= kind == wire.Kind.RESYNC
            self._news.set()

    async def _learn(self) -> None:
        if self._inbox.waiting:
            self._learner.ingest(self._inbox.take(SAMPLES_PER_ROUND))
        if self._learner.core.update:
            await self._send(self._learner.publish(WORK_PER_SNAPSHOT))

    async def _send(self, snapshot: Snapshot) -> None:
        self._learner.commit()  # first, so that every snapshot a controller has seen can be rebuilt
        for chunk in wire.encode_snapshot(snapshot):
            self.link.send(self._out_topic, chunk)
            await self.link.drain()

    def _acknowledge(self) -> None:
        self._learner.commit()
        core = self._learner.core
        message = Acknowledgement(core.includes, core.published, not core.update, self._learner.delay.delay_steps)
        self.link.send(self._out_topic, wire.encode_acknowledgement(message))
        self._acknowledge_at_s = time.monotonic() + HEARTBEAT_S

    async def _gather_samples(self) -> None:
        """Read all that has arrived, and sleep if there is nothing to do."""
        if not (self._inbox.waiting or self._learner.core.update or self._whole_wanted):
            self._news.clear()
            alarm = asyncio.get_running_loop().call_later(self._acknowledge_at_s - time.monotonic(), self._news.set)
            await self._news.wait()
            alarm.cancel()
        while True:
            self._news.clear()
            await asyncio.sleep(0)
            await asyncio.sleep(0)  # the first turn of the loop finds the socket readable, the second reads it
            if not self._news.is_set() or self._inbox.waiting >= SAMPLES_PER_ROUND:
                return


async def _serve(settings: Message) -> None:
    with Journal(Path(settings["run"]), writable=True) as journal:
        steps = journal.read().steps
        address = receive()  # sent once the broker listens, so that the two processes start side by side
        if address is None:
            return
        service = LearnerService(journal, settings["index"], Broker(**address), wire.Topics(settings["topics"]))
        if prior := steps[steps["plant"] == PRIOR_PLANT].tobytes():
            service.start_with(prior)
        del steps, prior
        async with service.link:
            report_ready()
            await service.serve()


if __name__ == "__main__":
    child_main(lambda settings: asyncio.run(_serve(settings)))
