"""How well a run's plants have kept to their goal, in room that does not grow with its length."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rtpace.core.arrays import Flags, Floats, Records, State
from rtpace.core.controller import RECENT_STEPS
from rtpace.core.goal.definition import Goal
from rtpace.core.samples import PRIOR_PLANT
from rtpace.host.text import counted
from rtpace.measure.goal.changes import Changes
from rtpace.measure.plants import summed_on

GoalFigures = dict[str, Any]
"""As `goal` in summary.json."""

_SAVED = ("recent", "steps", "travel", "error_sums", "outside_steps", "extremes")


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
    def __init__(self, goal: Goal, names: tuple[str, ...], no_steps: Records, steps_before: int) -> None:
        self._goal, self._names, self._readings = goal, names, list(goal.readings)
        self.changes = {names[track.reading]: Changes(goal, track, steps_before) for track in goal.tracks}
        self.recent, self.steps, self.travel = no_steps, 0, np.zeros(len(goal.outputs))
        self.error_sums: dict[str, float] = {}
        self.outside_steps: dict[str, int] = {}
        self.extremes: dict[str, list[float]] = {}
        """The lowest and the highest of each reading with a set point."""

    def add(self, steps: Records) -> None:
        goal, names, lasts = self._goal, self._names, [one.last for one in self._goal.outputs]
        travels = np.abs(steps["next_obs"][:, lasts] - steps["obs"][:, lasts])
        is_first_a_start = not len(self.recent) or self._breaks(self.recent[-1:], steps[:1])[0]
        starts = np.append(is_first_a_start, self._breaks(steps[:-1], steps[1:]))
        for changes in self.changes.values():
            changes.add(steps, starts, travels)
        self.recent = np.concatenate([self.recent, steps[-RECENT_STEPS:]], dtype=steps.dtype)[-RECENT_STEPS:]
        self.steps, self.travel = self.steps + len(steps), summed_on(self.travel, travels)
        for at, errors in errors_of(goal, steps).items():
            self.error_sums[names[at]] = float(summed_on(self.error_sums.get(names[at], 0.0), errors))
        for at, excesses in band_excesses(goal, steps).items():
            self.outside_steps[names[at]] = self.outside_steps.get(names[at], 0) + int((excesses > 0).sum())
        for track in goal.tracks:
            reached = np.append(self.extremes.get(track.name, []), steps["next_obs"][:, track.reading])
            self.extremes[track.name] = [float(reached.min()), float(reached.max())]

    def state(self) -> State:
        changes = {name: one.state() for name, one in self.changes.items()}
        return {"changes": changes, **{name: copy.copy(getattr(self, name)) for name in _SAVED}}

    def restore(self, state: State) -> None:
        for name in _SAVED:
            setattr(self, name, state[name])
        for name, changes in self.changes.items():
            changes.restore(state["changes"][name])

    def _breaks(self, earlier: Records, later: Records) -> Flags:
        """Steps are missing, or the plant was reset. A rig that goes on into another episode is no break."""
        jumps = (earlier["next_obs"][:, self._readings] != later["obs"][:, self._readings]).any(axis=1)
        follows = (later["boot"] == earlier["boot"]) & (later["sequence"] == earlier["sequence"] + 1)
        return np.asarray(~follows | (jumps & (later["step"] == 0)))


class Performance:
    def __init__(self, goal: Goal, names: tuple[str, ...]) -> None:
        self._goal, self._names = goal, names
        self._plants: dict[int, _Plant] = {}
        self.steps_before: Mapping[int, int] = {}
        """Each plant's that came before the first one that is added."""

    def add(self, steps: Records) -> None:
        """Each plant's steps must be in order."""
        order = np.argsort(steps["plant"], kind="stable")
        plants, firsts = np.unique(steps["plant"][order], return_index=True)
        for plant, rows in zip(plants.tolist(), np.split(order, firsts[1:]), strict=False):
            if plant == PRIOR_PLANT:
                continue
            if plant not in self._plants:
                self._plants[plant] = _Plant(self._goal, self._names, steps[:0].copy(), self.steps_before.get(plant, 0))
            self._plants[plant].add(steps.take(rows) if len(plants) > 1 else steps)

    def extremes(self, plant: int) -> dict[str, list[float]]:
        return self._plants[plant].extremes

    def state(self) -> State:
        return {str(number): plant.state() for number, plant in self._plants.items()}

    def restore(self, state: State) -> None:
        for number, own in state.items():
            self._plants[int(number)] = plant = _Plant(self._goal, self._names, own["recent"], 0)
            plant.restore(own)

    def _reading(self, at: int, plants: list[_Plant], recent: list[dict[int, Floats]]) -> dict[str, Any]:
        name = self._names[at]
        total = sum(plant.error_sums.get(name, 0.0) for plant in plants)
        outside = [plant.outside_steps[name] for plant in plants if name in plant.outside_steps]
        return {
            "iae": total * self._goal.period_s,
            "mean_error": total / sum(plant.steps for plant in plants),
            "recent_error": float(np.concatenate([errors[at] for errors in recent]).mean()),
            "changes": sum(plant.changes[name].count for plant in plants if name in plant.changes),
            "outside_steps": sum(outside) if outside else None,
        }

    def figures(self) -> GoalFigures:
        goal, plants = self._goal, dict(sorted(self._plants.items()))
        recent = [errors_of(goal, plant.recent) for plant in plants.values()]
        readings = {self._names[at]: self._reading(at, [*plants.values()], recent) for at in (recent or [{}])[0]}
        travel = sum((plant.travel for plant in plants.values()), np.zeros(len(goal.outputs)))
        changes = [
            {"plant": number, **change}
            for number, plant in plants.items()
            for changes in plant.changes.values()
            for change in changes.newest
        ]
        return {
            "period_s": goal.period_s,
            "readings": readings,
            "travel": dict(zip((one.name for one in goal.outputs), travel.tolist(), strict=True)),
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
