"""The readings, set points and outputs of one plant over time."""

import numpy as np

from rtpace.core.arrays import Floats, Records
from rtpace.core.goal.definition import Goal
from rtpace.core.samples import by_fallback
from rtpace.learners.model.tracking.strategy import aimed_readings
from rtpace.report.page.series import Curve


class Courses:
    """Of the plant that acted first. Each curve is keyed by its place in the observation."""

    def __init__(self, goal: Goal) -> None:
        self.plant: int | None = None
        self.steps = 0
        self.readings = aimed_readings(goal)
        self._outputs = [one.last for one in goal.outputs]
        places = (*self.readings, *(track.set_point for track in goal.tracks), *self._outputs)
        self.curves = {place: Curve() for place in places}
        self.by_fallback = Curve()

    def values(self, steps: Records, place: int) -> Floats:
        """As each step began. An output's shows only in the observation after it."""
        return np.asarray(steps["next_obs" if place in self._outputs else "obs"][:, place])

    def add(self, steps: Records) -> None:
        if self.plant is None:
            self.plant = int(steps["plant"][0])
        rows = np.flatnonzero(steps["plant"] == self.plant)
        positions = self.steps + np.arange(len(rows))
        self.steps += len(rows)
        for place, curve in self.curves.items():
            curve.add(positions, self.values(steps, place)[rows])
        self.by_fallback.add(positions, by_fallback(steps)[rows])
