"""What `rtpace run` and `rtpace controller` share: a source of steps, wired to the journal and the learner."""

import asyncio
import contextlib
import dataclasses
import functools
import gc
import heapq
import math
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rtpace.config.setup import Setup
from rtpace.core.controller import Controller, Station
from rtpace.core.safety import POLICY, Values
from rtpace.device.code_thread import CodeThread
from rtpace.host.stopping import Shutdown
from rtpace.host.text import counted
from rtpace.host.timer import new_event_loop
from rtpace.journal.losses import MEMORY_FACT, MEMORY_JSON, memory_of
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.quota import IsDoneWith
from rtpace.journal.store.step_writer import StepWriter
from rtpace.measure.phases import OutlookFigures, Settling
from rtpace.runtime.counts import Counts
from rtpace.runtime.growth import Growth
from rtpace.runtime.lifecycle import STANDINGS, PolicyEvent, Stage, Standing
from rtpace.runtime.operator.controller_presence import ControllerPresence
from rtpace.runtime.operator.loops import Loops
from rtpace.runtime.operator.presence import Presence
from rtpace.runtime.operator.status import (
    MAX_PLANTS_NOW,
    MAX_REPORTED_PLANTS,
    MAX_VALUES_NOW,
    OwnStatus,
    policy_figures,
)
from rtpace.runtime.operator.status_text import holds_text
from rtpace.runtime.plants.devices import Devices
from rtpace.runtime.plants.holds import SharedHolds
from rtpace.runtime.plants.present import Actor, PlantNow
from rtpace.runtime.plants.simulation import Scoreboard, is_compiled
from rtpace.runtime.plants.stalls import Stalls
from rtpace.runtime.plants.step_source import StepSource, Wiring
from rtpace.runtime.plants.ticking import TickingPlants
from rtpace.runtime.scheduling import real_time
from rtpace.runtime.spool import read_spool
from rtpace.transport.address import Endpoint
from rtpace.transport.topics import Topics
from rtpace.transport.uplink import Uplink

TELL_EVERY_S = 1.0
"""Seldom, since `tell` works between the ticks."""


class ControlLoop(ABC):
    """A subclass says when a boot begins and ends, and what else is looked after between ticks."""

    def __init__(
        self,
        setup: Setup,
        stations: list[Station],
        journal: Journal,
        endpoint: Endpoint,
        shutdown: Shutdown,
        own_learners: Topics | None = None,
    ) -> None:
        """`own_learners` are the topics of learners that this process has started. Their broker must be there."""
        self.endpoint = endpoint
        self.setup = setup
        self.faults = endpoint.faults
        self.clock_ns = endpoint.clock_ns
        self.shutdown = shutdown
        self.scoreboard = Scoreboard(setup)
        self.settling = Settling(setup.header)
        self.memory = memory_of(journal)
        self.writer = StepWriter(journal, lambda: self.done_with(journal), 4 * endpoint.tempo.look_s)
        self.presence: ControllerPresence | None = None
        self.holds = SharedHolds(station.index for station in stations)
        self.standing = Standing.IN_FORCE
        self.source: StepSource | None = None
        self.stage = Stage.STARTING
        self.started_ns = self.clock_ns()
        self.recording = True
        self.counts = Counts(journal, self.memory)
        self._stations = self._unfinished = stations
        self._growth = Growth(self.writer.quota, self.faults)
        self._loops = Loops(setup.header.spec.goal, stations, self._observations)
        self._loops.recall(self.memory)
        self._stalls = Stalls(shutdown, self.faults)
        self._code_thread = CodeThread()
        is_aside = all(is_compiled(station, setup.header) for station in stations)
        self._ticking_thread = ThreadPoolExecutor(1, "ticks") if is_aside else None
        self._acting_since: dict[int, tuple[Actor, int]] = {}
        self._told_violations = 0
        self._kept_memory = dataclasses.replace(self.memory)
        self._journal_path = journal.path
        self.uplink = Uplink(
            setup.header,
            dataclasses.replace(endpoint, topics=own_learners or endpoint.topics),
            lambda *wanted: read_spool(self._spool, self.faults, *wanted),
            journal.step_counts(),
            wait_for_broker=own_learners is None,
        )

    def run(self) -> None:
        # A full collection would walk every imported module, which takes many ticks.
        gc.collect()
        gc.freeze()
        with contextlib.ExitStack() as stack:
            stack.callback(gc.unfreeze)
            self._spool = stack.enter_context(Journal(self._journal_path))  # so that reading never waits for the writer
            stack.enter_context(self.writer)
            stack.callback(self._keep_memory)
            stack.callback(self._code_thread.close)
            run_on_loop(self._serve_in_real_time())

    async def _serve_in_real_time(self) -> None:
        period_s = max((1 / station.rate_hz for station in self._stations), default=0.0)
        stalls = contextlib.nullcontext() if self.setup.config.device else self._stalls.watching(period_s)
        aside = self._ticking_thread
        thread = aside.submit(threading.get_native_id).result() if aside else threading.get_native_id()
        with aside or contextlib.nullcontext(), stalls, real_time(self.setup.config.realtime, thread):
            await self.serve()

    @abstractmethod
    async def serve(self) -> None: ...

    @abstractmethod
    def done_with(self, journal: Journal) -> IsDoneWith:
        """Called on the writer's thread."""

    @abstractmethod
    def tend(self, now_ns: int) -> None:
        """Called 4 to 50 times a second. It raises to end the process."""

    def announce(self) -> ControllerPresence:
        """Claim the plants, and take the operator's orders."""
        plants = [station.index for station in self._stations]
        on_idle_start = functools.partial(self.on_policy_event, PolicyEvent.START_ORDERED)
        self.holds.recall(self.memory)
        self.presence = ControllerPresence(
            self.setup, self.endpoint, plants, self.holds, self._loops, self._stalls, self.report, on_idle_start
        )
        return self.presence

    def tell(self, topics: Topics) -> Presence:
        """Claim nothing and obey nobody, and only say how the plants are, on topics that no other process uses."""
        timeouts = self.endpoint.timeouts.model_copy(update={"status_every_s": TELL_EVERY_S})
        endpoint = dataclasses.replace(self.endpoint, topics=topics, timeouts=timeouts)
        plants = [station.index for station in self._stations]

        def report() -> OwnStatus:
            return self.report()._replace(loops=self._loops.figures())

        presence = Presence(self.setup, endpoint, "controller", plants, report, lambda _: False)
        presence.holding = True
        return presence

    async def watch(self, stage: Stage, done: Callable[[int], bool]) -> None:
        self.stage = self.stage.then(stage)
        while True:
            now_ns = self.clock_ns()
            self.writer.raise_if_failed()
            if self.presence:
                self.presence.raise_if_failed()
                self.presence.refresh(now_ns, (self.scoreboard.steps, self.uplink.is_heard(now_ns)))
            if done(now_ns):
                return
            self.tend(now_ns)
            self.uplink.tend(now_ns)
            self._keep_memory()
            self._tell_of_violations()
            due_ns = self.source.due_ns if self.source and stage is Stage.RUNNING else math.inf
            await asyncio.sleep(min(self.endpoint.tempo.look_s, (due_ns - self.clock_ns()) / 1e9))

    async def control(self, is_over: Callable[[StepSource, int], bool], boot_at_least: int = 0) -> bool:
        """One boot, or False if no plant has a budget left. However it ends, the plants are left safe."""
        header, stations = self.setup.header, self._stations_left()
        if not stations:
            return False
        replicas = self.uplink.replicas
        self.started_ns = started_ns = self.clock_ns()
        wiring = Wiring(
            setup=self.setup,
            stations=stations,
            boot=self.uplink.begin_boot([station.index for station in stations], boot_at_least),
            endpoint=self.endpoint,
            policy=lambda plant: replicas[header.learner_of(plant)].held,
            has_policy=lambda: self.standing is Standing.IN_FORCE,
            holds=self.holds,
            are_holds_current=lambda: self.presence is None or self.presence.is_current,
            code_thread=self._code_thread,
            record=self._record,
            elapsed_ns=lambda: self.clock_ns() - started_ns,
            scoreboard=self.scoreboard,
            memory=self.memory,
        )
        self.on_boot(wiring.boot)
        source = Devices(wiring) if self.setup.config.device else TickingPlants(wiring, self._ticking_thread)
        self.source = source
        self.counts.follow(source)
        try:
            await source.start()
            await self.watch(Stage.RUNNING, lambda now_ns: is_over(source, now_ns) or self.shutdown.requested)
        finally:
            await source.close()
        return True

    def on_boot(self, boot: int) -> None:  # noqa: B027
        """Just before its first tick."""

    def on_policy_event(self, event: PolicyEvent) -> None:
        """An operator's order comes on another thread, so it writes only what changes."""
        if standing := STANDINGS.get((self.standing, event)):
            self.standing = standing

    @property
    def state(self) -> str:
        if self.stage is not Stage.RUNNING:
            return self.stage.value
        return (self.standing is Standing.IN_FORCE and holds_text(self.holds)) or self.standing.value

    @property
    def outlook(self) -> OutlookFigures | None:
        self.settling.follow(self.uplink.replicas[0].held, self.scoreboard.steps)
        return self.settling.figures()

    def report(self) -> OwnStatus:
        held, returns, outlook = self.uplink.replicas[0].held, self.scoreboard.returns, self.outlook
        plants = self.source.status() if self.source else {}
        fallback = {"fallback_steps": self.scoreboard.fallback_steps, "violations": self.scoreboard.violations}
        return OwnStatus(
            state=self.state,
            phase=held.epoch.phase,
            figures={
                "steps": self.scoreboard.steps,
                "episodes": self.scoreboard.episodes,
                **({"mean_return": sum(returns) / len(returns)} if returns else {}),
                **(fallback if self.setup.config.fallback.given else {}),
                "missed_ticks": self.counts.missed_ticks,
                **policy_figures(held.policy.size, outlook),
                "snapshot": held.snapshot,
                "learner_heard": self.uplink.is_heard(self.clock_ns()),
                "spooled_steps": self.counts.spooled_steps(self.uplink.outbox),
                "unrecorded_steps": self.counts.kept.unrecorded,
                "journal_id": self.counts.journal_id,
                **self._growth.figures(self.clock_ns() / 1e9, None if outlook else held.policy.size),
            },
            plants={plant: plants[plant] for plant in sorted(plants)[:MAX_REPORTED_PLANTS]},
            now=self._now(self.source) if self.source else (),
        )

    def _now(self, source: StepSource) -> list[PlantNow]:
        """Of many plants, only those that may be in trouble are looked at closely, so as not to hold up a tick."""
        now_ns, room, shown = self.clock_ns(), MAX_VALUES_NOW, []
        for controller in heapq.nsmallest(MAX_PLANTS_NOW, source.controllers, key=_is_untroubled):
            now = source.now(controller)
            if self._acting_since.get(now.plant, (None, 0))[0] is not now.actor:
                self._acting_since[now.plant] = now.actor, now_ns
            room -= len(now.readings) + len(now.outputs) + len(now.commands)
            now = now if room >= 0 else dataclasses.replace(now, readings=[], outputs=[], commands=[])
            shown.append(dataclasses.replace(now, acting_s=round((now_ns - self._acting_since[now.plant][1]) / 1e9, 3)))
        return sorted(shown, key=lambda now: now.plant)

    def _tell_of_violations(self) -> None:
        if (violations := self.scoreboard.violations) > self._told_violations:
            self._told_violations = violations
            self.faults.note("past a fallback limit", f"in {counted(violations, 'step')} so far: widen the margin")

    def _observations(self) -> dict[int, Values]:
        return {one.plant: one.arbiter.values for one in (self.source.controllers if self.source else ())}

    def _record(self, samples: bytes) -> None:
        before = self.scoreboard.steps - len(samples) // self.scoreboard.record_bytes
        self.settling.follow(self.uplink.replicas[0].held, before)
        if self.recording:
            self.writer.add(samples)
            self.uplink.submit(samples, self.clock_ns())
        else:
            self.counts.add_unrecorded(samples)

    def _stations_left(self) -> list[Station]:
        """Before each boot."""
        last = self.source.controllers if self.source else ()
        steps = Counter({one.plant: one.sequence for one in last})
        episodes = Counter({one.plant: one.episode for one in last})
        self._unfinished = with_budgets_left(self._unfinished, steps, episodes)
        return self._unfinished

    def _keep_memory(self) -> None:
        memory, kept = self.memory, self._kept_memory
        self.holds.remember(memory)
        self._loops.remember(memory)
        memory.counts = self.counts.to_memory(self.uplink.outbox)
        if memory != kept:
            now, before = ((one.holds, one.set_points, one.exploiting) for one in (memory, kept))
            self._kept_memory = dataclasses.replace(memory)
            self.writer.set_fact(MEMORY_FACT, MEMORY_JSON.dump_python(memory), durable=now != before)  # for a power cut


def _is_untroubled(controller: Controller) -> tuple[bool, bool]:
    return not (controller.arbiter.latched or controller.arbiter.tripped), controller.ground is POLICY


def with_budgets_left(stations: list[Station], steps: Counter[int], episodes: Counter[int]) -> list[Station]:
    """The stations that have a budget left after so many steps and episodes."""
    left = [
        dataclasses.replace(
            station,
            steps=station.steps and station.steps - steps[station.index],
            episodes=station.episodes and station.episodes - episodes[station.index],
            start_s=0.0 if steps[station.index] else station.start_s,
        )
        for station in stations
    ]
    return [one for one in left if all(budget is None or budget > 0 for budget in (one.steps, one.episodes))]


def run_on_loop(session: Coroutine[Any, Any, None]) -> None:
    def run() -> None:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(session)

    if not _has_running_loop():
        return run()
    with ThreadPoolExecutor(1) as thread:  # a notebook has a loop of its own on this thread
        thread.submit(run).result()


def _has_running_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False
