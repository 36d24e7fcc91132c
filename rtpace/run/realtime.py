"""Real time: controllers tick in this process, and the learners and the broker are its children."""

import asyncio
import contextlib
import dataclasses
import gc
import secrets
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rtpace.core.controller import Controller
from rtpace.core.errors import RtpaceError
from rtpace.io.broker import EmbeddedBroker
from rtpace.io.children import Child
from rtpace.io.faults import FaultLog
from rtpace.io.journal import Journal
from rtpace.io.mqtt import Broker
from rtpace.io.step_writer import StepWriter
from rtpace.io.timer import new_event_loop
from rtpace.io.wire import Topics, default_prefix
from rtpace.run.setup import Setup
from rtpace.run.simulation import Scoreboard
from rtpace.run.sources import open_source
from rtpace.run.step_source import Wiring
from rtpace.run.stopping import Stop
from rtpace.run.uplink import Uplink
from rtpace.run.view import Display

LEARNER_NICENESS = 10
LEARNER_START_TIMEOUT_S = 3600.0  # it may have a large prior to learn
BROKER_GRACE_S = 10.0
"""A broker that is back within this time costs only delay steps."""
SILENCE_TIMEOUT_S = 15.0
"""How long to wait for a learner that says nothing, before the first tick and after the last."""
WATCH_EVERY_S = 0.02
PROGRESS_EVERY_S = 0.2


class _Session:
    def __init__(
        self, setup: Setup, uplink: Uplink, writer: StepWriter, children: list[Child], show: Display, stop: Stop
    ) -> None:
        self._uplink = uplink
        self._writer = writer
        self._children = children
        self._show = show
        self._stop = stop
        self._scoreboard = Scoreboard(setup)
        self._started_ns = self._connected_ns = time.monotonic_ns()
        self._show_at_ns = 0
        self._source = open_source(
            Wiring(
                setup=setup,
                stations=setup.stations,
                boot=0,
                broker=uplink.link.broker,
                prefix=setup.config.mqtt.topic or default_prefix(setup.header.spec.name),
                policy=lambda plant: uplink.replicas[setup.header.learner_of(plant)].policy,
                record=self._record,
                elapsed_ns=lambda: time.monotonic_ns() - self._started_ns,
                scoreboard=self._scoreboard,
                faults=FaultLog(),
                memory={},
            )
        )

    def _record(self, controller: Controller, sample: bytes) -> None:
        self._writer.add(sample)
        self._uplink.submit((controller.plant, controller.boot), controller.sequence - 1, sample, time.monotonic_ns())

    async def run(self) -> None:
        async with self._uplink.link:
            await self._settle("starting")
            self._started_ns = time.monotonic_ns()
            try:
                await self._source.start()
                await self._watch("running", lambda: self._stop.requested or self._source.poll(time.monotonic_ns()))
            finally:
                await self._source.close()
            await self._settle("finishing")

    async def _settle(self, phase: str) -> None:
        """Wait until every sample is learned from and the converged snapshot is adopted."""
        since_ns = time.monotonic_ns()

        def settled() -> bool:
            if time.monotonic_ns() - max(since_ns, min(self._uplink.heard_ns)) > SILENCE_TIMEOUT_S * 1e9:
                raise RtpaceError(
                    f"the learner has not answered through {self._uplink.link.broker.public_url} "
                    f"for {SILENCE_TIMEOUT_S:g} s"
                )
            return self._uplink.settled

        await self._watch(phase, settled)

    async def _watch(self, phase: str, done: Callable[[], bool]) -> None:
        while True:
            now_ns = time.monotonic_ns()
            finished = done()
            if finished or now_ns >= self._show_at_ns:
                self._show_at_ns = now_ns + round(PROGRESS_EVERY_S * 1e9)
                self._show_progress(phase, now_ns)
            if finished:
                return
            self._check_health(now_ns)
            self._uplink.flush(now_ns)
            await asyncio.sleep(WATCH_EVERY_S)

    def _check_health(self, now_ns: int) -> None:
        link = self._uplink.link
        link.raise_if_failed()
        for child in self._children:
            child.raise_if_dead()
        if link.connected:
            self._connected_ns = now_ns
        elif now_ns - self._connected_ns > BROKER_GRACE_S * 1e9:
            raise RtpaceError(f"the broker has been gone for {BROKER_GRACE_S:g} s: {link.problem}")

    def _show_progress(self, phase: str, now_ns: int) -> None:
        replicas = self._uplink.replicas
        self._show(
            self._scoreboard.progress(
                phase,
                (now_ns - self._started_ns) / 1e9,
                units=replicas[0].policy.units.count,
                learner_lag_samples=self._uplink.outbox.unacknowledged,
                delay_steps=sum(last.delay_steps for replica in replicas if (last := replica.acknowledgement)),
                missed_ticks=self._source.missed_ticks,
            )
        )


def run_realtime(setup: Setup, journal: Journal, show: Display, stop: Stop) -> None:
    """The learners read any prior samples from the journal."""
    header, url = setup.header, setup.config.run.broker
    topics = Topics(f"rtpace/run-{secrets.token_hex(8)}")  # runs that share a broker never hear each other
    broker = None if url is None else Broker.parse(url)
    with contextlib.ExitStack() as stack:
        embedded = None if broker else stack.enter_context(EmbeddedBroker())
        settings = {"run": str(journal.path.resolve()), "topics": topics.prefix}
        learners = [
            stack.enter_context(
                Child("rtpace.run.learner_service", settings | {"index": index}, "learner", LEARNER_NICENESS)
            )
            for index in range(header.learners)
        ]
        broker = embedded.broker if embedded else broker
        assert broker is not None
        stop.at_once = True  # nothing has happened yet
        for learner in learners:
            learner.send(dataclasses.asdict(broker))
        for learner in learners:
            learner.wait_ready(LEARNER_START_TIMEOUT_S)
        stop.at_once = False

        # A full collection would walk every imported module, which takes many ticks.
        gc.collect()
        gc.freeze()
        stack.callback(gc.unfreeze)
        writer = stack.enter_context(StepWriter(journal))
        children = [embedded.child, *learners] if embedded else learners
        _run_loop(_Session(setup, Uplink(header, broker, topics), writer, children, show, stop).run())


def _run_loop(session: Coroutine[Any, Any, None]) -> None:
    def run() -> None:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(session)

    if asyncio._get_running_loop() is None:
        run()
    else:  # a notebook has a loop of its own on this thread
        with ThreadPoolExecutor(1) as thread:
            thread.submit(run).result()
