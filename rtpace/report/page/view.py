"""All that a page shows of one run, in bounded room. A report fills it at once, and a live page bit by bit."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import Flags, Floats, Ints, Records
from rtpace.core.samples import Chooser, by_fallback
from rtpace.core.snapshot import Epoch
from rtpace.journal.losses import TOLD_FACT, losses_of, memory_of
from rtpace.journal.store.journal import Journal
from rtpace.measure.diagnosis import diagnose
from rtpace.measure.finding import Finding
from rtpace.measure.goal.performance import Performance
from rtpace.measure.goal.responses import LearnedResponse
from rtpace.measure.phases import OutlookFigures, exploiting, interventions, settles
from rtpace.measure.record import RunRecord
from rtpace.measure.summary import device_summary, tick_rate_hz
from rtpace.report.page.courses import Courses
from rtpace.report.page.episodes import Returns, Trajectories
from rtpace.report.page.policy_map import PolicyMap
from rtpace.report.page.series import Curve, Distribution

Origin = Literal["run", "controller", "replay", "broker"]
"""A controller's journal lacks the learner's side, a replay has no steps of its own, and a broker tells only part."""

RATE_TOLERANCE = 0.15
MIN_PERIODS = 50
MIN_CURVE_EPISODES = 5
"""With fewer, learning is judged by the reward of each step."""


class Learning(NamedTuple):
    """The learner's side of some steps."""

    delay_step: Flags
    stale_step: Flags
    lag: Ints
    """Earlier updating samples that the step's snapshot did not include."""
    units: Ints


class Trace:
    """Positions count the steps of all plants, in the learner's order."""

    def __init__(self, header: Header) -> None:
        self.steps = self.stale_steps = self.fallback_steps = self.outside_steps = 0
        self.violations: int | None = None
        """Steps that ended past a limit of the fallback. None if it has no limit."""
        self.began_trained = False
        """The first step was already taken on a policy that had learned."""
        self._header = header
        self.plants: set[int] = set()
        self.returns, self.trajectories = Returns(header.layout), Trajectories(header.layout)
        self.rewards, self.lateness_ns, self.missed = Curve(), Curve(), Curve()
        self.delay_steps, self.lag, self.units = Curve(), Curve(), Curve()
        self.tce_on_delay_steps, self.tce_on_other_steps = Curve(), Curve()
        self.delays, self.latenesses_ns = Distribution(), Distribution()
        goal = header.spec.goal
        self.performance = Performance(goal, header.spec.observations) if goal else None
        self.courses = Courses(goal) if goal else None

    def add(self, steps: Records, learning: Learning | None) -> Ints:
        """Returns the steps' positions."""
        positions = self.steps + np.arange(len(steps))
        if not len(steps):
            return positions
        if not self.steps:
            self.began_trained = bool(steps["snapshot"][0])
        self.steps += len(steps)
        self.plants.update(np.unique(steps["plant"]).tolist())
        self.fallback_steps += int(by_fallback(steps).sum())
        if (fallback := interventions(self._header, steps)) and fallback["limits"]:
            self.violations = (self.violations or 0) + fallback["violations"]
        self.outside_steps += int((steps["chooser"] == Chooser.OTHER).sum())
        self.returns.add(steps)
        self.trajectories.add(steps)
        if self.performance and self.courses:
            self.performance.add(steps)
            self.courses.add(steps)
        self.rewards.add(positions, steps["reward"])
        self.lateness_ns.add(positions, steps["lateness_ns"])
        self.latenesses_ns.add(steps["lateness_ns"])
        missed = steps["missed"]
        if self._header.config.device:  # its ticks are missed only by a decision, and none is taken between episodes
            missed = np.minimum(missed, steps["step"] > 0)
        self.missed.add(positions, missed)
        if learning:
            self.stale_steps += int(learning.stale_step.sum())
            self.delay_steps.add(positions, learning.delay_step)
            self.lag.add(positions, learning.lag)
            self.units.add(positions, learning.units)
        return positions

    def add_costs(self, positions: Ints, costs: Floats, delay_step: Flags) -> None:
        self.tce_on_delay_steps.add(positions, np.where(delay_step, costs, 0))
        self.tce_on_other_steps.add(positions, np.where(delay_step, 0, costs))

    @property
    def tce(self) -> float:
        return self.tce_on_delay_steps.total + self.tce_on_other_steps.total

    @property
    def has_episodes(self) -> bool:
        return self.returns.curve.count >= MIN_CURVE_EPISODES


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
    reference_return: float | None = None
    findings: list[Finding] | None = None
    """None if the diagnosis was not run."""
    exploit_steps: int = 0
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

    def diagnose(self, record: RunRecord) -> None:
        self.findings, self.exploit_steps = diagnose(record), int(exploiting(record).sum())

    @property
    def rate_hz(self) -> float | None:
        """The fastest plant's, or None with no clock. A controller need not tick at its learner's run.rate_hz."""
        config, steps = self.header.config, self.trace.trajectories.newest
        if config.run.virtual:
            return None
        rates_hz = [config.rate_hz(plant) for plant in range(len(config.entries))]
        measured_hz = tick_rate_hz(steps, steps["step"][1:] > 0, MIN_PERIODS)
        if measured_hz and all(abs(rate_hz / measured_hz - 1) > RATE_TOLERANCE for rate_hz in rates_hz):
            return float(f"{measured_hz:.2g}")
        return max(rates_hz)

    @property
    def only_watched(self) -> bool:
        """Another controller chose most actions, so the returns are not the policy's."""
        return 2 * self.trace.outside_steps > self.trace.steps
