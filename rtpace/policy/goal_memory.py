"""What a goal adds to a frozen policy: its set points, its last outputs and its past. goal.c.in has the same in C."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rtpace.core.actions import Action
from rtpace.core.arrays import Floats
from rtpace.core.errors import InputError
from rtpace.core.goal.definition import Goal, Timetable
from rtpace.core.goal.recall import MAX_BRIDGED_STEPS, Recall
from rtpace.core.goal.set_points import SetPoints
from rtpace.core.safety import Safety
from rtpace.core.states import checked_vector, shaped_vector

_NOTHING_COMING = Timetable((), (), is_daily=False)


def unscheduled_set_points(goal: Goal) -> SetPoints:
    """A frozen policy has no clock. A schedule keeps its places in the observation, which say that nothing comes."""
    tracks = tuple(replace(track, schedule=track.schedule and _NOTHING_COMING) for track in goal.tracks)
    return SetPoints(replace(goal, tracks=tracks))


class GoalMemory:
    """Each period it must `observe`, whoever acts then, so that its past has no holes."""

    def __init__(self, goal: Goal, safety: Safety, recall: Recall | None) -> None:
        self._goal, self._safety, self._recall = goal, safety, recall
        self._set_points = unscheduled_set_points(goal)
        self.order({})
        self.forget()

    def forget(self) -> None:
        self.outputs = tuple(one.rest for one in self._goal.outputs)
        self.awaits_outputs = False
        """It has handed over, and has not been told since what acted."""
        self._whole: Floats | None = None
        self._gap: list[Floats] = []
        """The observations since the newest whole one. What could not be used is NaN."""

    def order(self, wanted: Mapping[str, Any]) -> None:
        values = {
            name: shaped_vector(value, 1, f"the set point of {name:.80}").item() for name, value in wanted.items()
        }
        self._set_points.order(values)
        self._wishes = self._set_points.observe(0, 0)  # with no clock, only an order changes them

    def observe(self, observation: Any, outputs: Any) -> None:
        """It cannot fail, since the limits have yet to be judged."""
        own, acted = [math.nan] * self._goal.given, (math.nan,) * len(self.outputs)
        with contextlib.suppress(InputError):
            own = shaped_vector(observation, len(own), "the observation").tolist()
        with contextlib.suppress(InputError):
            self.outputs = acted = self._acted(outputs)
            self.awaits_outputs = False
        values = [*own, *self._wishes, *acted]
        row = np.array(values)
        if unusable := list(self._safety.unusable(values)):
            row[unusable] = math.nan
            self._gap = [*self._gap[:MAX_BRIDGED_STEPS], row]
            return
        if self._recall is not None:
            self._bridge(self._recall, row)
            self._recall.reach(row)
        self._whole, self._gap = row, []

    def inputs(self, outputs: Any) -> Floats:
        """Without the context, after a sound observation. It raises what `observe` had against the outputs."""
        if self._gap:
            self._acted(outputs)
        assert self._whole is not None
        return self._whole if self._recall is None else self._recall.inputs(np.empty(0))

    def answer(self, action: Action | None) -> None:
        """It takes this to act next, until it is told otherwise. With None, the outputs stay as they are."""
        if action is not None:
            self.outputs = self._goal.values_of(action)

    def _acted(self, outputs: Any) -> tuple[float, ...]:
        if outputs is None:
            if self.awaits_outputs:
                raise InputError("this policy has handed over, so it needs `outputs`: the values that acted since")
            return self.outputs
        pairs = zip(checked_vector(outputs, len(self.outputs), "`outputs`").tolist(), self._goal.outputs, strict=True)
        return tuple(min(max(value, one.low), one.high) for value, one in pairs)

    def _bridge(self, recall: Recall, row: Floats) -> None:
        """Unlike a live controller, it knows the outputs during a gap, so only what is missing is interpolated."""
        if self._whole is None or len(self._gap) >= MAX_BRIDGED_STEPS:
            return recall.forget()
        for step, part in enumerate(self._gap, 1):
            between = self._whole + step / (len(self._gap) + 1) * (row - self._whole)
            recall.reach(np.where(np.isnan(part), between, part))
