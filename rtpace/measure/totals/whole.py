"""All that is counted of a run, except TCE. Once its steps are deleted this is their only record."""

from dataclasses import asdict

import numpy as np

from rtpace.config.header import Header
from rtpace.core.arrays import State
from rtpace.core.samples import PRIOR_PLANT, Chooser
from rtpace.measure.delay import Intervals
from rtpace.measure.goal.performance import Performance
from rtpace.measure.parts import InParts, NamedParts, Restorable
from rtpace.measure.phases import Interventions, Settling
from rtpace.measure.plants import ByPlant, PlantColumns
from rtpace.measure.totals.distribution import Distribution
from rtpace.measure.totals.marked import Marked
from rtpace.measure.totals.returns import ReturnTotals
from rtpace.measure.totals.signs import BadReadings, Signs
from rtpace.measure.totals.ticks import TickTotals

_COUNTS = (
    *("steps", "exploit_steps", "outside_steps", "updating"),
    *("delay_steps", "stale_steps", "unknown_steps", "total_delay", "censored"),
)


class RunTotals(InParts):
    def __init__(self, header: Header) -> None:
        self.header = header
        self.counts = PlantColumns(**dict.fromkeys(_COUNTS, 0))
        """`outside_steps` were chosen by another controller, and `total_delay` is ΣD."""
        self.prior_samples = 0
        self.returns, self.interventions, self.settling = ReturnTotals(), Interventions(header), Settling(header)
        self.delays = Distribution(header.config.plant_count)
        self.ticks = None if header.config.run.virtual else TickTotals(header)
        self.performance = Performance(header.spec.goal, header.spec.observations) if header.spec.goal else None
        self.signs, self.bad_readings = Signs(), BadReadings()

    @property
    def steps(self) -> int:
        return int(self.counts.total("steps"))

    @property
    def plants(self) -> list[int]:
        """Those that have taken a step."""
        return list(np.flatnonzero(self.counts["steps"]).tolist())

    def add(self, marked: Marked) -> None:
        is_produced = marked.steps["plant"] != PRIOR_PLANT
        self.signs.add(self.header, marked, is_produced)
        self.settling.add_snapshots(marked.lines)
        for intervals, _ in marked.closed:
            self.delays.add(*intervals)
        own = marked.where(is_produced)
        self.prior_samples += len(is_produced) - len(own.steps)
        if len(own.steps):
            self._add_steps(own)

    def _add_steps(self, marked: Marked) -> None:
        steps, counts = marked.steps, self.counts
        plants = steps["plant"].astype(np.int64)
        by_plant = ByPlant(plants)
        counts.make_room(by_plant.present)
        counts.count("steps", plants)
        counts.count("exploit_steps", plants, marked.exploiting)
        counts.count("outside_steps", plants, steps["chooser"] == Chooser.OTHER)
        counts.count("updating", plants, marked.updating)
        counts.count("delay_steps", plants, marked.delays.delay_step)
        counts.count("stale_steps", plants, marked.delays.stale_step)
        counts.count("unknown_steps", plants, ~marked.is_known)
        counts.add("total_delay", plants, marked.delays.intervals)
        self.returns.add(steps)
        self.interventions.add(steps, by_plant)
        self.settling.add_steps(steps)
        if self.ticks:
            self.ticks.add(steps, by_plant)
        if self.performance:
            self.performance.add(steps)

    def add_censored(self, intervals: Intervals) -> None:
        """Those that are open at the end."""
        self.counts.make_room(intervals.plants)
        self.counts.add("censored", intervals.plants, intervals.counts)
        self.delays.add(*intervals)

    def _parts(self) -> NamedParts:
        parts: dict[str, Restorable | None] = {
            "counts": self.counts,
            "returns": self.returns,
            "interventions": self.interventions,
            "settling": self.settling,
            "delays": self.delays,
            "ticks": self.ticks,
            "performance": self.performance,
        }
        return {name: part for name, part in parts.items() if part}

    def state(self) -> State:
        plain = {"prior_samples": self.prior_samples, "signs": asdict(self.signs)}
        return {**super().state(), **plain, "bad_readings": self.bad_readings.state()}

    def restore(self, state: State) -> None:
        """A virtual run that a daemon goes on with has no earlier ticks."""
        super().restore({"ticks": self.ticks and self.ticks.state(), **state})
        self.prior_samples, self.signs = int(state["prior_samples"]), Signs(**state["signs"])
        self.bad_readings = BadReadings.restored(state["bad_readings"])
