"""Virtual time: the same controllers and learners, with no clock or broker, and a delay that is set."""

import struct
import time
from bisect import bisect_left

from rtpace.config.setup import Setup
from rtpace.core.controller import Station
from rtpace.core.errors import InputError
from rtpace.core.snapshot import HeldPolicy, SimulatedDelay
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


class _Seat:
    """A plant, and the snapshots that are on their way to it."""

    def __init__(self, station: Station, setup: Setup, scoreboard: Scoreboard) -> None:
        header, run = setup.header, setup.config.run
        self.delay: SimulatedDelay[Moment] = SimulatedDelay(HeldPolicy(header.epoch), run.delay, run.update_every)
        self.simulation = Simulation(station, header, self.delay.held, scoreboard)
        self._station = station

    def horizon(self) -> Moment:
        """Before its next action, the plant adopts all that is learned from actions earlier than this."""
        station, action = self._station, self.delay.horizon(self.simulation.controller.sequence)
        if (time_ns := moment_ns(station.start_s, station.rate_hz, action)) > MAX_YEARS * _YEAR_NS:
            raise InputError(f"virtual time ends after {MAX_YEARS} years: raise the rate, or lower the budget")
        return time_ns, station.index


class _LazyLearner:
    """Learns from a sample only once a plant is due to adopt the result, so a long delay queues no snapshots."""

    def __init__(self, journal: Journal, index: int, seats: list[_Seat], in_batches: bool) -> None:
        self.learner = JournalledLearner(journal, index)
        self.samples = bytearray()
        self._record_bytes = journal.header.layout.dtype.itemsize
        self._seats = seats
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
            for seat in self._seats:
                seat.delay.held.adopt(snapshot)

    def learn_before(self, horizon: Moment) -> None:
        while self.samples and self._moment(0) < horizon:
            self.learn(bisect_left(range(self.waiting), horizon, key=self._moment) if self._in_batches else 1)

    def learn(self, count: int) -> None:
        newest, samples = self._moment(count - 1), bytes(self.samples[: count * self._record_bytes])
        del self.samples[: len(samples)]
        self.learner.ingest(samples)
        if snapshot := self.learner.update():
            for seat in self._seats:
                if not seat.simulation.controller.finished:
                    seat.delay.send(snapshot, newest)
                    if seat.simulation.controller.sequence == 0:  # it may join much later
                        seat.delay.adopt_before(seat.horizon())


def run_virtual(setup: Setup, journal: Journal, show: Display, shutdown: Shutdown) -> None:
    header, scoreboard = setup.header, Scoreboard(setup)
    seats = [_Seat(station, setup, scoreboard) for station in setup.stations]
    learners = [
        _LazyLearner(journal, index, seats[index :: header.learners], setup.config.run.update_every is not None)
        for index in range(header.learners)
    ]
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
    plants, followed = Simulations([seat.simulation for seat in seats], BLOCK_STEPS), 0
    pause_every = setup.config.run.update_every or 1  # in between, no plant's horizon moves
    try:
        while (plant := plants.next_place) is not None and not shutdown.requested:
            seat = seats[plant]
            horizon = seat.horizon()
            learners[header.learner_of(plant)].learn_before(horizon)
            seat.delay.adopt_before(horizon)
            if settling and seat.delay.held.snapshot > followed and header.learner_of(plant) == 0:
                followed = seat.delay.held.snapshot
                settling.follow(seat.delay.held, scoreboard.steps)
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
