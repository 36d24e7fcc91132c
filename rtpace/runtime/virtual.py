"""Virtual time: the same controllers and learners, with no clock or broker, and a delay that is set."""

import struct
import time
from bisect import bisect_left

from rtpace.config.setup import Setup
from rtpace.core.controller import Controller
from rtpace.core.errors import InputError
from rtpace.core.snapshot import HeldPolicy, SimulatedDelay, Snapshot
from rtpace.cython_ext.control import moment_ns
from rtpace.host.progress import Meter
from rtpace.host.stopping import Shutdown
from rtpace.journal.checkpoints import covered_by_saves
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.quota import Quota
from rtpace.journal.store.stretch import BLOCK_STEPS
from rtpace.measure.phases import Settling, settles
from rtpace.runtime.plants.progress import Display
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations

PROGRESS_EVERY_S = 0.2
MAX_YEARS = 280
_YEAR_NS = 365 * 86_400 * 10**9

Moment = tuple[int, int]
"""Time in nanoseconds, then the plant's index: the order of all actions."""
_PLANT_AND_TIME = struct.Struct("<i44xq")


class _Cohort:
    """Plants that step together and have one learner. They share a policy, and the snapshots on their way to it."""

    def __init__(self, setup: Setup) -> None:
        run = setup.config.run
        self.delay: SimulatedDelay[Moment] = SimulatedDelay(HeldPolicy(setup.header.epoch), run.delay, run.update_every)
        self.controllers: list[Controller] = []
        self._in_batches = run.update_every is not None

    def horizon(self, controller: Controller) -> Moment:
        """Before its next action, the plant adopts all that is learned from actions earlier than this."""
        station, action = controller.station, self.delay.horizon(controller.sequence)
        if (time_ns := moment_ns(station.start_s, station.rate_hz, action)) > MAX_YEARS * _YEAR_NS:
            raise InputError(f"virtual time ends after {MAX_YEARS} years: raise the rate, or lower the budget")
        return time_ns, 0 if self._in_batches else station.index

    def send(self, snapshot: Snapshot, newest_sample: Moment) -> None:
        for controller in self.controllers:
            if not controller.finished:
                self.delay.send(snapshot, newest_sample)
                if self.controllers[0].sequence == 0:  # they may join much later
                    self.delay.adopt_before(self.horizon(controller))
                return


class _LazyLearner:
    """Learns from a sample only once a plant is due to adopt the result, so a long delay queues no snapshots."""

    def __init__(self, journal: Journal, index: int, in_batches: bool) -> None:
        self.learner = JournalledLearner(journal, index)
        self.samples = bytearray()
        self.cohorts: dict[tuple[float, float], _Cohort] = {}
        """By their rate and start."""
        self._record_bytes = journal.header.layout.dtype.itemsize
        self._in_batches = in_batches

    @property
    def waiting(self) -> int:
        return len(self.samples) // self._record_bytes

    def _moment(self, row: int) -> Moment:
        plant, time_ns = _PLANT_AND_TIME.unpack_from(self.samples, row * self._record_bytes)
        return time_ns, plant

    def start_with_prior(self) -> None:
        meter = Meter("learning the prior", sum(self.learner.journal.step_counts().values()))
        self.learner.take_waiting({}, meter.reach)
        self.learner.revisions.revise_if_due()
        if snapshot := self.learner.publish():
            for cohort in self.cohorts.values():
                cohort.delay.held.adopt(snapshot)

    def learn_before(self, horizon: Moment) -> None:
        while self.samples and self._moment(0) < horizon:
            count = self.waiting if self._in_batches else 1
            if count > 1 and self._moment(count - 1) >= horizon:
                count = bisect_left(range(count), horizon, key=self._moment)
            self.learn(count)

    def learn(self, count: int) -> None:
        newest, samples = self._moment(count - 1), bytes(self.samples[: count * self._record_bytes])
        del self.samples[: len(samples)]
        self.learner.ingest(samples)
        if snapshot := self.learner.update():
            for cohort in self.cohorts.values():
                cohort.send(snapshot, newest)


def run_virtual(setup: Setup, journal: Journal, show: Display, shutdown: Shutdown) -> None:
    header, scoreboard = setup.header, Scoreboard(setup)
    learners = [_LazyLearner(journal, n, setup.config.run.update_every is not None) for n in range(header.learners)]
    simulations, seats = [], []
    for station in setup.stations:
        lazy, pace = learners[header.learner_of(station.index)], (station.rate_hz, station.start_s)
        cohort = lazy.cohorts[pace] = lazy.cohorts.get(pace) or _Cohort(setup)
        simulations.append(simulation := Simulation(station, header, cohort.delay.held, scoreboard))
        cohort.controllers.append(simulation.controller)
        seats.append((lazy, cohort, simulation.controller))
    unwritten: list[bytes] = []
    started_s = shown_s = time.monotonic()
    is_writable, quota = True, Quota(journal, setup.config.journal)
    settling = Settling(header) if settles(header.epoch.recipe) else None

    def commit() -> None:
        """As one transaction, so that a full disk keeps no step without its snapshot."""
        nonlocal is_writable
        is_writable = False
        with journal.writing():
            journal.add_steps(header.layout.records(b"".join(unwritten)))
            for lazy in learners:
                lazy.learner.commit()
        unwritten.clear()
        is_writable = True

    def show_progress() -> None:
        show(
            scoreboard.progress(
                "running",
                time.monotonic() - started_s,
                units=learners[0].learner.publisher.units,
                outlook=settling and settling.figures(),
                learner_lag_samples=learners[0].waiting,
                delay_steps=sum(lazy.learner.delay_steps for lazy in learners),
            )
        )

    if journal.step_counts():
        for lazy in learners:
            lazy.start_with_prior()
    plants, followed = Simulations(simulations, BLOCK_STEPS), 0
    pause_every = setup.config.run.update_every or 1  # in between, no plant's horizon moves
    try:
        while (plant := plants.next_place) is not None and not shutdown.requested:
            lazy, cohort, controller = seats[plant]
            lazy.learn_before(horizon := cohort.horizon(controller))
            cohort.delay.adopt_before(horizon)
            if settling and cohort.delay.held.snapshot > followed and lazy is learners[0]:
                followed = cohort.delay.held.snapshot
                settling.follow(cohort.delay.held, scoreboard.steps)
            try:
                plants.attempt(plants.run_virtually, BLOCK_STEPS - scoreboard.steps % BLOCK_STEPS, pause_every, False)
            finally:
                unwritten.append(samples := plants.drain())
                for lazy in learners:
                    lazy.samples += samples
            if scoreboard.steps % BLOCK_STEPS == 0:
                commit()
                for save in filter(None, [lazy.learner.due_checkpoint() for lazy in learners]):
                    save()
                quota.tend(lambda: covered_by_saves(journal))
            if time.monotonic() - shown_s > PROGRESS_EVERY_S:
                shown_s = time.monotonic()
                show_progress()
    except KeyboardInterrupt:  # the user insists, perhaps because a solve does not end
        for lazy in learners:
            lazy.samples.clear()
        raise
    finally:
        try:
            for lazy in learners:
                if lazy.samples and is_writable:
                    lazy.learn(lazy.waiting)
        finally:
            if is_writable:
                commit()
        show_progress()
    for lazy in learners:
        lazy.learner.save()
