"""The readings, set points and outputs of one plant over time."""

from collections.abc import Mapping

import numpy as np

from rtpace.core.arrays import Floats, Records, State
from rtpace.core.goal.definition import Goal
from rtpace.core.samples import Source, by_fallback
from rtpace.learners.model.tracking.strategy import aimed_readings
from rtpace.report.page.series import MAX_HOLES, Curve


class Courses:
    """Of the plant that acted first. Each curve is keyed by its place in the observation."""

    def __init__(self, goal: Goal) -> None:
        self.plant: int | None = None
        self.steps = 0
        self.holes: list[tuple[int, int]] = []
        self.readings = aimed_readings(goal)
        self._outputs = [one.last for one in goal.outputs]
        places = (*self.readings, *(track.set_point for track in goal.tracks), *self._outputs)
        self.curves = {place: Curve() for place in places}
        self.by_fallback = Curve()

    def values(self, steps: Records, place: int) -> Floats:
        """As each step began. An output's shows only in the observation after it."""
        return np.asarray(steps["next_obs" if place in self._outputs else "obs"][:, place])

    def add(self, steps: Records, steps_before: Mapping[Source, int]) -> None:
        """With the steps before each boot, a step is placed in the whole run's time, and else after the last."""
        if self.plant is None:
            self.plant = int(steps["plant"][0])
        rows = np.flatnonzero(steps["plant"] == self.plant)
        positions = self.steps + np.arange(len(rows))
        if steps_before:
            boots, places = np.unique(steps["boot"][rows], return_inverse=True)
            before = np.array([steps_before[self.plant, boot] for boot in boots.tolist()], np.int64)
            positions = before[places] + steps["sequence"][rows]
        if self.steps and len(rows) and positions[0] > self.steps:
            self.holes = [*self.holes, (self.steps, int(positions[0]))][-MAX_HOLES:]
        self.steps = int(positions.max(initial=self.steps - 1)) + 1
        for place, curve in self.curves.items():
            curve.add(positions, self.values(steps, place)[rows])
        self.by_fallback.add(positions, by_fallback(steps)[rows])

    def state(self) -> State:
        curves = [curve.state() for curve in (*self.curves.values(), self.by_fallback)]
        return {"plant": self.plant, "steps": self.steps, "holes": self.holes, "curves": curves}

    def restore(self, state: State) -> None:
        self.plant, self.steps, self.holes = state["plant"], state["steps"], state["holes"]
        for curve, own in zip((*self.curves.values(), self.by_fallback), state["curves"], strict=True):
            curve.restore(own)
