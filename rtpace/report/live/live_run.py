"""A run's view that grows with each batch of steps, at a cost that does not depend on the steps before."""

import math
from collections.abc import Sequence

import numpy as np

from rtpace.config.header import Header
from rtpace.config.setup import Setup
from rtpace.core.arrays import Flags, Ints, Records
from rtpace.core.snapshot import Publication
from rtpace.learners.publisher import built_on, learned_epoch
from rtpace.logs.what_if import Excerpt
from rtpace.measure.delay import MAX_OPEN_INTERVALS, DelayCounter, Intervals, Updates
from rtpace.measure.goal.responses import learned_responses
from rtpace.measure.phases import Settling
from rtpace.measure.record import newest_stored
from rtpace.measure.tce import episode_ends, score
from rtpace.report.live.pace import Pace
from rtpace.report.page.episodes import joined
from rtpace.report.page.policy_map import is_mappable, policy_map
from rtpace.report.page.view import Learning, Origin, RunView, Trace
from rtpace.report.references import References

SETTLED_HORIZONS = 7
"""What happens this many horizons after a step changes its cost by under 0.1%."""
MAX_UNSCORED_STEPS = 2**19


class LiveRun:
    def __init__(self, name: str, header: Header, origin: Origin, setup: Setup | None = None) -> None:
        self.view = RunView(name, header, header.epoch, origin, "", Trace(header))
        self.references = References(header, setup) if header.config.tce.enabled else None
        self.slow = Pace(every_s=5.0, share=0.1)
        """For the map and the diagnosis."""
        self._delays = [DelayCounter() for _ in range(header.learners)]
        self._intervals: list[dict[int, Intervals]] = [{} for _ in range(header.learners)]
        self._excerpt = Excerpt(header)
        self._unscored: dict[int, tuple[Records, Ints, Flags]] = {}
        self._referenced_episodes = 0
        self._settling, self._stored = Settling(header), b""
        self.view.responses = learned_responses(header.epoch.recipe, b"")

    def add_snapshots(self, lines: Sequence[Publication]) -> None:
        """The first learner's next ones, before the steps that were taken on them."""
        self._settling.add_snapshots(lines)
        if (stored := newest_stored(lines, self._stored)) != self._stored:
            self._stored, self.view.responses = stored, learned_responses(self.view.explored.recipe, stored)
        self.view.outlook = self._settling.figures()

    def add(self, learner: int, steps: Records, needs: Ints, units: Ints) -> None:
        """The next samples in a learner's order. `needs` is as for `Updates.among`."""
        view = self.view
        served, updates = view.header.serves(learner, steps), Updates.among(needs)
        plants = self._intervals[learner]
        for plant in np.unique(steps["plant"][served]).tolist():
            plants.setdefault(plant, Intervals())
        for plant, intervals in plants.items():
            rows = np.flatnonzero(steps["plant"] == plant)
            closed = intervals.close(steps["settled"][rows], rows, updates, MAX_OPEN_INTERVALS // len(plants))
            view.trace.delays.add(closed)
        measured = (*self._delays[learner].mark(steps, np.arange(len(steps)), updates), units)
        learning = Learning._make(column[served] for column in measured)
        positions = view.trace.add(steps[served], learning)
        if self.references and self.references.kind in ("exact", "grid"):  # a planner takes seconds
            self._score(self.references, steps[served], positions, learning.delay_step)
        if learner == 0:
            self._settling.add_steps(steps)
            view.outlook = view.outlook and self._settling.figures()
        if learner == 0 and is_mappable(view.header):
            self._excerpt.add(steps)

    def _score(self, references: References, steps: Records, positions: Ints, delay_step: Flags) -> None:
        """A step's cost depends on what follows it, so it waits for the end of its episode, or for long enough."""
        header, trace = self.view.header, self.view.trace
        gamma, epsilon = header.gamma, header.config.tce.epsilon
        most_waiting = min(math.ceil(SETTLED_HORIZONS / (1 - gamma)), MAX_UNSCORED_STEPS // max(len(trace.plants), 1))
        for plant in np.unique(steps["plant"]).tolist():
            rows = steps["plant"] == plant
            before = self._unscored.get(plant, (steps[:0], positions[:0], delay_step[:0]))
            own = joined(before[0], steps[rows])
            places, delayed = np.append(before[1], positions[rows]), np.append(before[2], delay_step[rows])
            ends = episode_ends(own)
            ends[-1] = own["terminated"][-1] or own["truncated"][-1]
            settled = max(int(np.flatnonzero(ends).max(initial=-1)) + 1, len(own) - most_waiting)
            self._unscored[plant] = own[settled:].copy(), places[settled:].copy(), delayed[settled:].copy()
            if settled:
                try:
                    costs = score(own, delayed, references.of(plant), gamma, epsilon, header.seed).per_step
                except Exception as error:
                    references.give_up(error)
                    self.view.tce_reference = None
                    return
                trace.add_costs(places[:settled], costs[:settled], delayed[:settled])
                self.view.tce_reference = references.kind

    def refine(self) -> None:
        """The parts that can take seconds: the reference's return, and the policy of a bounded sample of the steps."""
        view, returns = self.view, self.view.trace.returns
        if self.references and view.trace.has_episodes and returns.curve.count > 2 * self._referenced_episodes:
            self._referenced_episodes = returns.curve.count
            view.reference_return = self.references.mean_return(returns.starts)
        samples, header = self._excerpt.records, view.header
        if len(samples) and (self._stored or view.explored.recipe.is_bit_exact):  # else it awaits the learner's plan
            epoch = learned_epoch(header.task, view.explored, len(samples))
            learned = built_on(header.task, epoch, samples, stored=self._stored)
            view.policy_map = policy_map(header, view.explored.recipe, learned, samples)

    @property
    def notes(self) -> list[str]:
        return [self.references.problem] if self.references and self.references.problem else []
