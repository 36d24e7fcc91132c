"""Virtual time: the same controllers and learners, with no clock or broker, and a delay that is set."""

import heapq
import time
from bisect import bisect_left
from collections import deque

from rtpace.config.setup import Setup
from rtpace.core.controller import Station
from rtpace.core.snapshot import HeldPolicy, SimulatedDelay
from rtpace.host.progress import Meter
from rtpace.host.stopping import Shutdown
from rtpace.journal.checkpoints import covered_by_saves
from rtpace.journal.learner import JournalledLearner
from rtpace.journal.store.journal import Journal
from rtpace.journal.store.quota import Quota
from rtpace.journal.store.stretch import BLOCK_STEPS
from rtpace.measure.phases import Settling, settles
from rtpace.runtime.plants.progress import Display
from rtpace.runtime.plants.simulation import Scoreboard, Simulation

CHECK_STEPS = 64
PROGRESS_EVERY_S = 0.2

Moment = tuple[int, int]
"""Time in nanoseconds, then the plant's index: the order of all actions."""


class _Seat:
    """A plant, and the snapshots that are on their way to it."""

    def __init__(self, station: Station, setup: Setup, scoreboard: Scoreboard) -> None:
        header, run = setup.header, setup.config.run
        self.delay: SimulatedDelay[Moment] = SimulatedDelay(HeldPolicy(header.epoch), run.delay, run.update_every)
        self.simulation = Simulation(station, header, self.delay.held, scoreboard)
        self._station = station

    def moment(self, action: int) -> Moment:
        return round((self._station.start_s + action / self._station.rate_hz) * 1e9), self._station.index

    def horizon(self) -> Moment:
        """Before its next action, the plant adopts all that is learned from actions earlier than this."""
        return self.moment(self.delay.horizon(self.simulation.controller.sequence))


class _LazyLearner:
    """Learns from a sample only once a plant is due to adopt the result, so a long delay queues no snapshots."""

    def __init__(self, journal: Journal, index: int, seats: list[_Seat], in_batches: bool) -> None:
        self.learner = JournalledLearner(journal, index)
        self.moments: deque[Moment] = deque()
        self.samples: deque[bytes] = deque()
        self._seats = seats
        self._in_batches = in_batches

    def start_with_prior(self) -> None:
        meter = Meter("learning the prior", sum(self.learner.journal.step_counts().values()))
        self.learner.take_waiting({}, meter.reach)
        self.learner.revisions.revise_if_due()
        if snapshot := self.learner.publish():
            for seat in self._seats:
                seat.delay.held.adopt(snapshot)

    def learn_before(self, horizon: Moment) -> None:
        while self.moments and self.moments[0] < horizon:
            self.learn(bisect_left(self.moments, horizon) if self._in_batches else 1)

    def learn(self, count: int) -> None:
        newest = [self.moments.popleft() for _ in range(count)][-1]
        self.learner.ingest(b"".join([self.samples.popleft() for _ in range(count)]))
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
                learner_lag_samples=len(learners[0].samples),
                delay_steps=sum(lazy.learner.delay_steps for lazy in learners),
            )
        )

    if journal.step_counts():
        for lazy in learners:
            lazy.start_with_prior()
    due, followed = sorted(seat.moment(0) for seat in seats), 0
    try:
        while due and not shutdown.requested:
            moment = heapq.heappop(due)
            seat = seats[moment[1]]
            horizon = seat.horizon()
            learners[header.learner_of(moment[1])].learn_before(horizon)
            seat.delay.adopt_before(horizon)
            if settling and seat.delay.held.snapshot > followed and header.learner_of(moment[1]) == 0:
                followed = seat.delay.held.snapshot
                settling.follow(seat.delay.held, scoreboard.steps)
            sample = seat.simulation.tick(moment[0])
            unwritten.append(sample)
            for lazy in learners:
                lazy.moments.append(moment)
                lazy.samples.append(sample)
            if not seat.simulation.controller.finished:
                heapq.heappush(due, seat.moment(seat.simulation.controller.sequence))
            if len(unwritten) == BLOCK_STEPS:
                commit()
                for save in filter(None, [lazy.learner.due_checkpoint() for lazy in learners]):
                    save()
                quota.tend(lambda: covered_by_saves(journal))
            if scoreboard.steps % CHECK_STEPS == 0 and time.monotonic() - shown_s > PROGRESS_EVERY_S:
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
                    lazy.learn(len(lazy.samples))
        finally:
            if is_writable:
                commit()
        show_progress()
    for lazy in learners:
        lazy.learner.save()
