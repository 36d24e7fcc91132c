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

from rtpace.core.errors import RtpaceError
from rtpace.io.broker import EmbeddedBroker
from rtpace.io.children import Child
from rtpace.io.journal import Journal
from rtpace.io.mqtt import Broker
from rtpace.io.step_writer import StepWriter
from rtpace.io.timer import Ticker, new_event_loop
from rtpace.io.wire import Topics
from rtpace.run.setup import Setup
from rtpace.run.simulation import Scoreboard, Simulation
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
        self._setup = setup
        self._uplink = uplink
        self._writer = writer
        self._children = children
        self._show = show
        self._stop = stop
        self._scoreboard = Scoreboard(setup)
        self._missed = 0
        self._started_ns = self._connected_ns = time.monotonic_ns()
        self._show_at_ns = 0

    async def run(self) -> None:
        async with self._uplink.link:
            await self._settle("starting")
            self._started_ns = time.monotonic_ns()
            tickers = self._start_tickers()
            try:
                await self._watch("running", lambda: self._stop.requested or _finished(tickers))
            finally:
                for ticker in tickers:
                    ticker.stop()
            # Even if a plant failed, the steps before that are learned from.
            outcomes = await asyncio.gather(*(ticker.finished for ticker in tickers), return_exceptions=True)
            await self._settle("finishing")
            for outcome in outcomes:
                if outcome is not None:
                    raise outcome

    def _start_tickers(self) -> list[Ticker]:
        """Plants with the same rate and start share a timer, and act in the order of their indices."""
        header = self._setup.header
        paces: dict[tuple[float, float], list[Simulation]] = {}
        for station in self._setup.stations:
            policy = self._uplink.replicas[header.learner_of(station.index)].policy
            simulation = Simulation(station, header.spec, policy, header.seed, self._scoreboard, time.monotonic_ns)
            paces.setdefault((station.rate_hz, station.start_s), []).append(simulation)
        return [self._start_ticker(*pace, simulations) for pace, simulations in paces.items()]

    def _start_ticker(self, rate_hz: float, start_s: float, simulations: list[Simulation]) -> Ticker:
        def tick(now_ns: int, lateness_ns: int, missed: int) -> None:
            due_ns = now_ns - lateness_ns
            for simulation in simulations:
                controller, now_ns = simulation.controller, time.monotonic_ns()
                sample = simulation.tick(now_ns - self._started_ns, now_ns - due_ns, missed)
                self._writer.add(sample)
                self._uplink.submit((controller.plant, controller.boot), controller.sequence - 1, sample, now_ns)
                self._missed += missed
            simulations[:] = [simulation for simulation in simulations if not simulation.finished]
            if not simulations or self._stop.requested:
                ticker.stop()

        ticker = Ticker(rate_hz, tick)
        ticker.start(start_s)
        return ticker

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
                missed_ticks=self._missed,
            )
        )


def _finished(tickers: list[Ticker]) -> bool:
    done = [ticker.finished for ticker in tickers if ticker.finished.done()]
    return len(done) == len(tickers) or any(future.exception() for future in done)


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
