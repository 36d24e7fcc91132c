"""All that a page shows of one run, in bounded room. A report fills it at once, and a live page bit by bit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Floats, Ints, Records, State
from rtpace.core.samples import Source
from rtpace.core.snapshot import Epoch
from rtpace.journal.losses import TOLD_FACT, losses_of, memory_of
from rtpace.journal.store.journal import Journal
from rtpace.measure.episodes import compared_count
from rtpace.measure.finding import Finding
from rtpace.measure.goal.responses import LearnedResponse
from rtpace.measure.phases import OutlookFigures, settles
from rtpace.measure.summary import device_summary
from rtpace.measure.tce.cost import ScoredSteps
from rtpace.measure.totals.distribution import Distribution, Histogram
from rtpace.measure.totals.marked import UNKNOWN, Marked
from rtpace.measure.totals.whole import RunTotals
from rtpace.report.page.courses import Courses
from rtpace.report.page.episodes import Returns, StepSample, Trajectories
from rtpace.report.page.policy_map import PolicyMap, is_mappable
from rtpace.report.page.series import MAX_HOLES, Curve

Origin = Literal["run", "controller", "replay", "broker"]
"""A controller's journal lacks the learner's side, a replay has no steps of its own, and a broker tells only part."""

RATE_TOLERANCE = 0.15
MIN_PERIODS = 50
MIN_CURVE_EPISODES = 5
"""With fewer, learning is judged by the reward of each step."""

_CURVES = ("rewards", "lateness_ns", "missed", "delay_steps", "lag", "units")
_PLAIN = ("start", "end", "shown", "holes", "began_trained", "offset")


class Trace:
    """A run's totals, and the curves of the steps that are shown. Those count all plants' in the learner's order."""

    def __init__(self, header: Header, totals: RunTotals | None = None) -> None:
        """`totals` are counted by their owner. Without them, they are of the steps that are added here."""
        self._header, self.totals, self._has_own_totals = header, totals or RunTotals(header), totals is None
        self.performance = self.totals.performance
        self.prior_samples, self.has_holes = 0, False
        self.steps_before: Mapping[Source, int] = {}
        """These three are the journal's, if there is one."""
        self.start = self.end = self.shown = self.offset = 0
        """`offset` is what prior samples add to a position."""
        self.holes: list[tuple[int, int]] = []
        self.began_trained = False
        """The first step was already taken on a policy that had learned."""
        self.returns, self.trajectories = Returns(header.layout), Trajectories(header.layout)
        self.sample = StepSample(header.layout)
        self.rewards, self.lateness_ns, self.missed = Curve(), Curve(), Curve()
        self.delay_steps, self.lag, self.units = Curve(), Curve(), Curve()
        self.courses = Courses(header.spec.goal) if header.spec.goal else None
        self.forget_costs()

    def add(self, marked: Marked) -> int:
        """Returns how many samples it had."""
        own = marked.produced()
        if self._has_own_totals:
            self._place_changes(own.steps)
            self.totals.add(marked)
        if is_mappable(self._header) and len(marked.steps):
            self.sample.add(marked.steps)
        if len(own.steps):
            self._draw(own, self._placed(own))
        return len(marked.steps)

    def _place_changes(self, steps: Records) -> None:
        """Those of a range are timed from the run's start."""
        if self.performance and self.steps_before:
            firsts = steps[["plant", "boot", "sequence"]][np.unique(steps["plant"], return_index=True)[1]].tolist()
            self.performance.steps_before = {one[0]: self.steps_before[one[:2]] + one[2] for one in firsts}

    def _placed(self, marked: Marked) -> Ints:
        first = int(marked.positions[0])
        if not self.shown:
            self.began_trained, self.offset = bool(marked.steps["snapshot"][0]), max(min(self.prior_samples, first), 0)
            self.start = self.end = max(first - self.offset, 0)
            self.forget_costs()
        positions = self.end + np.arange(len(marked.steps)) if first == UNKNOWN else marked.positions - self.offset
        if self.has_holes and positions[0] > self.end:
            self.holes = [*self.holes, (self.end, int(positions[0]))][-MAX_HOLES:]
        self.end, self.shown = max(self.end, int(positions[-1]) + 1), self.shown + len(positions)
        return positions

    def _draw(self, marked: Marked, positions: Ints) -> None:
        steps = marked.steps
        self.returns.add(steps)
        self.trajectories.add(steps)
        if self.courses:
            self.courses.add(steps, self.steps_before)
        self.rewards.add(positions, steps["reward"])
        if not self._header.config.run.virtual:
            self.lateness_ns.add(positions, steps["lateness_ns"])
            missed = steps["missed"]
            if self._header.config.device:  # only a decision misses its ticks, and none is taken between episodes
                missed = np.minimum(missed, steps["step"] > 0)
            self.missed.add(positions, missed)
        if self.delay_steps.count or marked.is_known.any():
            self.delay_steps.add(positions, marked.delays.delay_step)
            self.lag.add(positions, marked.delays.lag)
            self.units.add(positions[marked.units != UNKNOWN], marked.units[marked.units != UNKNOWN])

    def level_units(self, units: int) -> None:
        """If no snapshot is shown, the learner has had its present units all along."""
        if self.delay_steps.count and not self.units.count:
            self.units.add(np.array([self.start, self.end - 1]), np.full(2, units))

    def add_costs(self, scored: ScoredSteps) -> None:
        positions = np.where(scored.positions == UNKNOWN, self.end - 1, scored.positions - self.offset)
        self.tce_on_delay_steps.add(positions, np.where(scored.delay_step, scored.costs, 0))
        self.tce_on_other_steps.add(positions, np.where(scored.delay_step, 0, scored.costs))

    def forget_costs(self) -> None:
        self.tce_on_delay_steps, self.tce_on_other_steps = Curve(self.start), Curve(self.start)

    def costs_state(self) -> State:
        return {"on_delay_steps": self.tce_on_delay_steps.state(), "on_other_steps": self.tce_on_other_steps.state()}

    def restore_costs(self, state: State) -> bool:
        self.tce_on_delay_steps.restore(state["on_delay_steps"])
        self.tce_on_other_steps.restore(state["on_other_steps"])
        return True

    def _parts(self) -> dict[str, Any]:
        names = (*_CURVES, "returns", "trajectories", "sample", "courses")
        return {name: part for name in names if (part := getattr(self, name))}

    def state(self) -> State:
        """Without the totals and the costs."""
        parts = {name: part.state() for name, part in self._parts().items()}
        return parts | {name: getattr(self, name) for name in _PLAIN}

    def restore(self, state: State) -> None:
        for name, part in self._parts().items():
            part.restore(state[name])
        for name in _PLAIN:
            setattr(self, name, state[name])
        self.forget_costs()

    @property
    def steps(self) -> int:
        return self.totals.steps

    def count(self, name: str) -> int:
        """One of `RunTotals.counts`."""
        return int(self.totals.counts.total(name))

    @property
    def plants(self) -> list[int]:
        return self.totals.plants

    @property
    def left_out(self) -> int:
        """The steps before the last one shown that are not shown."""
        return self.end - self.shown

    @property
    def episodes(self) -> int:
        return int(self.totals.returns.plants.total("episodes"))

    @property
    def has_episodes(self) -> bool:
        return self.episodes >= MIN_CURVE_EPISODES

    def first_and_last_returns(self) -> tuple[Floats, Floats]:
        """As many of each as the summary of a run compares."""
        returns, count = self.totals.returns.listed(), compared_count(self.episodes)
        return returns[:count], returns[-count:]

    @property
    def fallback_steps(self) -> int:
        return int((self.totals.interventions.figures() or {}).get("steps", 0))

    @property
    def violations(self) -> int | None:
        """Steps that ended past a limit of the fallback. None if it has no limit."""
        figures = self.totals.interventions.figures()
        return figures["violations"] if figures and figures["limits"] and self.steps else None

    @property
    def delays(self) -> Histogram:
        return self.totals.delays.of()

    @property
    def latenesses_ns(self) -> Histogram:
        return (self.totals.ticks.lateness_ns if self.totals.ticks else Distribution()).of()


@dataclass
class RunView:
    name: str
    header: Header
    explored: Epoch
    """The newest that explores."""
    origin: Origin
    state: str
    trace: Trace
    units: int = 0
    refused_units: int = 0
    outlook: OutlookFigures | None = None
    """None too where it is not known."""
    tce_reference: str | None = None
    """None if no step is scored."""
    tce_error: float | None = None
    scored_tce: tuple[float, float] | None = None
    """On delay steps and on the others, from the summary. It has deleted steps too."""
    reference_return: float | None = None
    findings: list[Finding] | None = None
    """None if the diagnosis was not run."""
    policy_map: PolicyMap | None = None
    responses: list[LearnedResponse] | None = None
    """None for a learner that has no model of a goal's loops."""
    replay: dict[str, Any] | None = None
    device: dict[str, Any] | None = None
    """These two are as in summary.json."""
    notes: list[str] = field(default_factory=list)
    counted_missed_ticks: int = 0
    limits_hit: int = 0
    """By devices, as their controllers count it."""
    failure: str = ""
    """Why the run did not reach its end."""
    span: str = ""
    """The range of time that it is of, if not the whole run."""

    @property
    def tce(self) -> tuple[float, float]:
        """On delay steps and on the others."""
        return self.scored_tce or (self.trace.tce_on_delay_steps.total, self.trace.tce_on_other_steps.total)

    @property
    def exploit_steps(self) -> int:
        return self.trace.count("exploit_steps")

    @property
    def missed_ticks(self) -> int:
        """The steps alone do not show the ticks that a device missed after its last one."""
        return max(self.counted_missed_ticks, round(self.trace.missed.total))

    def count_losses(self, journal: Journal) -> None:
        """What the steps do not show. A learner's journal has what its controllers told it."""
        self.device, self.counted_missed_ticks = device_summary(memory_of(journal)), losses_of(journal).missed_ticks
        counts = self.device or journal.fact(TOLD_FACT) or {}
        self.limits_hit = sum(one.get("limits_hit", 0) for one in counts.values())

    @property
    def has_units(self) -> bool:
        return not settles(self.explored.recipe)

    @property
    def rate_hz(self) -> float | None:
        """The fastest plant's, or None with no clock. A controller need not tick at its learner's run.rate_hz."""
        config, steps = self.header.config, self.trace.trajectories.newest
        if config.run.virtual:
            return None
        rates_hz = [config.rate_hz(plant) for plant in range(len(config.entries))]
        periods_ns = np.diff(steps["time_ns"] - steps["lateness_ns"]) / (1 + steps["missed"][1:].clip(min=0))
        periods_ns = periods_ns[(steps["step"][1:] > 0) & (periods_ns > 0)]
        measured_hz = float(1e9 / np.median(periods_ns)) if len(periods_ns) >= MIN_PERIODS else None
        if measured_hz and all(abs(rate_hz / measured_hz - 1) > RATE_TOLERANCE for rate_hz in rates_hz):
            return float(f"{measured_hz:.2g}")
        return max(rates_hz)

    @property
    def only_watched(self) -> bool:
        """Another controller chose most actions, so the returns are not the policy's."""
        return 2 * self.trace.count("outside_steps") > self.trace.steps
