"""How well a run's plants have kept to their goal, in room that does not grow with its length."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from rtpace.core.arrays import Flags, Floats, Records
from rtpace.core.controller import RECENT_STEPS
from rtpace.core.goal.definition import Goal
from rtpace.core.samples import PRIOR_PLANT
from rtpace.host.text import counted
from rtpace.measure.goal.changes import Changes

GoalFigures = dict[str, Any]
"""As `goal` in summary.json."""


def band_excesses(goal: Goal, steps: Records) -> dict[int, Floats]:
    """For each reading with a band, how far outside it each step ended."""
    excesses = {}
    for band in goal.bands:
        if not band.is_limit:
            reached = steps["next_obs"][:, band.reading]
            excesses[band.reading] = np.abs(reached - np.clip(reached, band.low, band.high))
    return excesses


def errors_of(goal: Goal, steps: Records) -> dict[int, Floats]:
    """For each reading, how far each step ended from the set point that it began with, or else outside the band."""
    errors = {
        track.reading: np.abs(steps["next_obs"][:, track.reading] - steps["obs"][:, track.set_point])
        for track in goal.tracks
    }
    return errors | {reading: excess for reading, excess in band_excesses(goal, steps).items() if reading not in errors}


class _Plant:
    def __init__(self, goal: Goal, no_steps: Records) -> None:
        self.changes = {track.reading: Changes(goal, track) for track in goal.tracks}
        self.recent = no_steps
        self._readings = list(goal.readings)

    def add(self, steps: Records, travels: Floats) -> None:
        is_first_a_start = not len(self.recent) or self._breaks(self.recent[-1:], steps[:1])[0]
        starts = np.append(is_first_a_start, self._breaks(steps[:-1], steps[1:]))
        for changes in self.changes.values():
            changes.add(steps, starts, travels)
        self.recent = np.concatenate([self.recent, steps[-RECENT_STEPS:]], dtype=steps.dtype)[-RECENT_STEPS:]

    def _breaks(self, earlier: Records, later: Records) -> Flags:
        """Steps are missing, or the plant was reset. A rig that goes on into another episode is no break."""
        jumps = (earlier["next_obs"][:, self._readings] != later["obs"][:, self._readings]).any(axis=1)
        follows = (later["boot"] == earlier["boot"]) & (later["sequence"] == earlier["sequence"] + 1)
        return np.asarray(~follows | (jumps & (later["step"] == 0)))


class Performance:
    def __init__(self, goal: Goal, names: tuple[str, ...]) -> None:
        self._goal, self._names = goal, names
        self._plants: dict[int, _Plant] = {}
        self._steps = 0
        self._error_sums: dict[int, float] = {}
        self._outside_steps = Counter[int]()
        self._travel = np.zeros(len(goal.outputs))

    def add(self, steps: Records) -> None:
        """Each plant's steps must be in order."""
        goal, lasts = self._goal, [one.last for one in self._goal.outputs]
        order = np.argsort(steps["plant"], kind="stable")
        plants, firsts = np.unique(steps["plant"][order], return_index=True)
        for plant, rows in zip(plants.tolist(), np.split(order, firsts[1:]), strict=False):
            if plant == PRIOR_PLANT:
                continue
            own = steps[rows] if len(plants) > 1 else steps
            travels = np.abs(own["next_obs"][:, lasts] - own["obs"][:, lasts])
            if plant not in self._plants:
                self._plants[plant] = _Plant(goal, own[:0].copy())
            self._plants[plant].add(own, travels)
            self._steps += len(own)
            self._travel += travels.sum(axis=0)
            for reading, errors in errors_of(goal, own).items():
                self._error_sums[reading] = self._error_sums.get(reading, 0.0) + float(errors.sum())
            self._outside_steps.update({at: int((one > 0).sum()) for at, one in band_excesses(goal, own).items()})

    def figures(self) -> GoalFigures:
        goal, plants = self._goal, self._plants
        recent = [errors_of(goal, plant.recent) for plant in plants.values()]
        readings = {
            self._names[reading]: {
                "iae": total * goal.period_s,
                "mean_error": total / self._steps,
                "recent_error": float(np.concatenate([errors[reading] for errors in recent]).mean()),
                "changes": sum(one.changes[reading].count for one in plants.values() if reading in one.changes),
                "outside_steps": self._outside_steps.get(reading),
            }
            for reading, total in self._error_sums.items()
        }
        changes = [
            {"plant": number, **change}
            for number, plant in plants.items()
            for changes in plant.changes.values()
            for change in changes.newest
        ]
        return {
            "period_s": goal.period_s,
            "readings": readings,
            "travel": dict(zip((one.name for one in goal.outputs), self._travel.tolist(), strict=True)),
            "changes": sorted(changes, key=lambda change: (change["plant"], change["start_s"])),
        }


def changes_text(figures: GoalFigures, reading: str, number: Callable[[float], str]) -> str:
    """A clause on the listed changes of a set point. Empty if none could be judged."""
    own = (one for one in figures["changes"] if one["reading"] == reading and not one["is_start"])
    if not (judged := [one for one in own if one["overshoot"] is not None]):
        return ""
    times_s = [one["settling_s"] for one in judged if one["settling_s"] is not None]
    median = f", in {number(float(np.median(times_s)))} s (median)" if times_s else ""
    overshoot = number(max(one["overshoot"] for one in judged))
    changes = counted(len(judged), "change")
    return f"settled after {len(times_s):,} of {changes}{median}, and overshot by at most {overshoot}"
