"""Real time: the controllers are in this process, and the learners and the broker are its children."""

import contextlib
import dataclasses
import secrets
import time

from rtpace.config.setup import Setup
from rtpace.core.errors import RtpaceError
from rtpace.core.safety import PROTECTIVE
from rtpace.host.children import Child, Note
from rtpace.host.faults import log
from rtpace.host.stopping import Shutdown
from rtpace.journal.checkpoints import covered_by_saves
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.quota import IsDoneWith
from rtpace.journal.store.relay import Relay
from rtpace.journal.store.step_writer import StepWriter
from rtpace.journal.streaming.span import BOOTS_FACT
from rtpace.journal.streaming.totals import settling_of
from rtpace.measure.phases import settles
from rtpace.runtime.control_loop import ControlLoop, with_budgets_left
from rtpace.runtime.lifecycle import Stage
from rtpace.runtime.operator.roster import status_file
from rtpace.runtime.operator.status import MAX_LOOP_NAME
from rtpace.runtime.plants.progress import Display, Progress
from rtpace.runtime.plants.step_source import StepSource
from rtpace.transport.address import Endpoint, broker_of, topics_of
from rtpace.transport.broker import EmbeddedBroker
from rtpace.transport.tempo import Tempo
from rtpace.transport.topics import Topics

LEARNER_NICENESS = 10
BROKER_GRACE_S = 10.0
"""A broker that is back within this time costs only delay steps."""
PROGRESS_EVERY_NS = 200_000_000


class _Run(ControlLoop):
    """One boot, from a converged learner to a converged learner. It fails if a child dies or the broker is gone."""

    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        endpoint: Endpoint,
        topics: Topics,
        children: list[Child],
        relays: list[Relay],
        show: Display,
        shutdown: Shutdown,
    ) -> None:
        steps, episodes = map(journal.tally.by_plant, ("steps", "episodes"))
        super().__init__(setup, with_budgets_left(setup.stations, steps, episodes), journal, endpoint, shutdown, topics)
        self.scoreboard.steps = sum(steps[station.index] for station in setup.stations)
        self.scoreboard.episodes = sum(episodes[station.index] for station in setup.stations)
        if steps and settles(setup.header.epoch.recipe):
            self.settling = settling_of(journal)
        self.writer.relays = relays
        self._topics, self._folder = topics, journal.path.parent
        self._boots: dict[str, float] = journal.fact(BOOTS_FACT) or {}
        """When each began, by the wall clock."""
        self._children = children
        self._show = show
        self._show_at_ns = 0
        self.has_settled = False
        self._connected_ns = self.clock_ns()
        self._plant_failure: RtpaceError | None = None

    async def serve(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self.uplink)
            device = self.setup.config.device
            # A simulated plant is this run's alone, and a shadow commands nothing.
            presence = self.announce() if device and not device.shadow else self.tell(self._topics)
            stack.enter_context(status_file(self._folder, presence.hearsay, stays=False))  # the journal tells the end
            await stack.enter_async_context(presence.taking_part())
            await self._settle(Stage.STARTING)
            if not self.shutdown.requested:
                await self.control(self._is_over)
            await self._settle(Stage.FINISHING)  # even if a plant failed, the steps before that are learned from
            self.has_settled = True
            if self._plant_failure:  # within the presence, whose last status tells of it
                raise self._plant_failure

    def on_boot(self, boot: int) -> None:
        self.writer.set_fact(BOOTS_FACT, self._boots | {str(boot): time.time()})

    def done_with(self, journal: Journal) -> IsDoneWith:
        return covered_by_saves(journal)

    def _is_over(self, source: StepSource, now_ns: int) -> bool:
        try:
            return source.poll(now_ns)
        except RtpaceError as error:
            self._plant_failure = error
            return True

    async def _settle(self, stage: Stage) -> None:
        """Wait until every sample is learned from and the converged snapshot is adopted."""
        since_ns, uplink, presence, timeouts = self.clock_ns(), self.uplink, self.presence, self.endpoint.timeouts
        awake_ns, url = since_ns, self.endpoint.broker.public_url

        def settled(now_ns: int) -> bool:
            nonlocal awake_ns
            stalled_s = (now_ns - max(since_ns, min(relay.heard_ns for relay in self.writer.relays))) / 1e9
            is_stalled = stalled_s > timeouts.silence_s / 3
            self.faults.track("the learner is paused or busy", is_stalled, "waiting for it (Ctrl-C twice gives up)")
            if is_stalled:
                awake_ns = now_ns
            if stalled_s > timeouts.stall_s:
                raise RtpaceError(f"the learner has been paused or busy for {timeouts.stall_s:g} s")
            if now_ns - max(awake_ns, min(uplink.heard_ns)) > timeouts.silence_s * 1e9:
                raise RtpaceError(f"the learner has not answered through {url} for {timeouts.silence_s:g} s")
            if presence and not presence.holding and now_ns - since_ns > timeouts.silence_s * 1e9:
                raise RtpaceError(f"cannot claim the plant: {presence.problem}")
            if stage is Stage.STARTING and self.shutdown.requested:
                return True
            waited_out = not uplink.outbox.unacknowledged and now_ns - since_ns > timeouts.convergence_s * 1e9
            return (uplink.settled or waited_out) and (presence is None or presence.holding)

        await self.watch(stage, settled)
        self._show_progress(self.clock_ns())

    def tend(self, now_ns: int) -> None:
        link = self.uplink.link
        for child in self._children:
            child.raise_if_dead()
        if link.connected:
            self._connected_ns = now_ns
        elif now_ns - self._connected_ns > BROKER_GRACE_S * 1e9:
            raise RtpaceError(f"the broker has been gone for {BROKER_GRACE_S:g} s: {link.problem}")
        if now_ns >= self._show_at_ns:
            self._show_progress(now_ns)

    def _show_progress(self, now_ns: int) -> None:
        self._show_at_ns = now_ns + PROGRESS_EVERY_NS
        replicas = self.uplink.replicas
        progress = self.scoreboard.progress(
            self.state,
            (now_ns - self.started_ns) / 1e9,
            units=replicas[0].held.policy.size,
            outlook=self.outlook,
            learner_lag_samples=self.uplink.outbox.unacknowledged,
            delay_steps=sum(last.delay_steps for replica in replicas if (last := replica.acknowledgement)),
            missed_ticks=self.counts.missed_ticks,
        )
        self._show(self._with_present(progress) if self.setup.config.device else progress)

    def _with_present(self, progress: Progress) -> Progress:
        """A device that is silent or held gives no steps, so the newest step may be long past."""
        state, controllers = progress.state, self.source.controllers if self.source else []
        troubled = next((one for one in controllers if one.ground in (None, *PROTECTIVE) and not one.finished), None)
        if self.source and troubled and state == "running":
            state = f"running ({self.source.now(troubled).why})"
        loops = {loop[0][:MAX_LOOP_NAME]: loop for loop in progress.loops}
        for one in self._loops.figures() if len(self._stations) == 1 else ():
            loops[one.name] = one.name, one.reading, one.set_point, loops[one.name][3] if one.name in loops else None
        return dataclasses.replace(progress, state=state, loops=tuple(loops.values()))


def run_realtime(setup: Setup, journal: Journal, show: Display, shutdown: Shutdown) -> None:
    """The learners begin with what the journal holds: prior samples, or the run so far."""
    config, process, shared = setup.config, secrets.token_hex(8), topics_of(setup.config, setup.header.spec.name)
    # Runs that share a broker never hear each other's learners.
    topics = Topics(f"{shared.prefix}/run/{process}")
    broker = broker_of(config, setup.folder) if config.run.broker or config.device else None
    tempo = Tempo.of(config)
    with contextlib.ExitStack() as stack:
        embedded = None if broker else stack.enter_context(EmbeddedBroker())
        settings: Note = {"run": str(journal.path.resolve()), "topics": topics.prefix, "process": process}
        settings["period_s"] = tempo.period_s
        relays = [stack.enter_context(Relay()) for _ in range(setup.header.learners)]
        learners = []
        for index, relay in enumerate(relays):
            own, pipes = settings | {"index": index, "pipe": relay.their_pipe}, [relay.their_pipe]
            child = Child("rtpace.runtime.learner_service", own, "learner", LEARNER_NICENESS, pipes)
            learners.append(stack.enter_context(child))
        broker = embedded.broker if embedded else broker
        assert broker is not None
        endpoint = Endpoint(broker, shared, tempo=tempo)
        shutdown.at_once = True  # nothing has happened yet
        for learner in learners:
            learner.send(dataclasses.asdict(broker))
        with StepWriter(journal, lambda: covered_by_saves(journal)) as writer:  # of what they make of it so far
            writer.relays = relays
            for learner in learners:  # one whose relay is no longer emptied would never be ready
                learner.wait_ready(endpoint.timeouts.stall_s, writer.raise_if_failed)
        shutdown.at_once = False
        children = [embedded, *learners] if embedded else learners
        run = _Run(setup, journal, endpoint, topics, children, relays, show, shutdown)
        try:
            run.run()
        finally:
            if run.has_settled:
                _end_with_checkpoints(journal, learners, relays, endpoint.timeouts.silence_s)


def _end_with_checkpoints(journal: Journal, learners: list[Child], relays: list[Relay], timeout_s: float) -> None:
    with StepWriter(journal, lambda: covered_by_saves(journal)) as writer:
        writer.relays = relays
        for learner in learners:
            learner.send({})
        for learner in learners:
            if learner.wait(timeout_s) != 0:
                log.warning("the run ends without a checkpoint: %s", learner.poll() or "the learner is paused or busy")
