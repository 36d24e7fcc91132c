"""From the `goal` section and what a plant declares, to a checked goal and the observations that it adds."""

import contextlib
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from rtpace.config.schema.goal import GoalSection, TrackEntry
from rtpace.config.schema.phases import PidEntry
from rtpace.config.schema.whole import Config
from rtpace.core.actions import MAX_CONTINUOUS, Box, Choices
from rtpace.core.errors import InputError
from rtpace.core.goal.definition import MAX_MEASURED, MAX_READINGS, Band, Goal, Output, Timetable, Track
from rtpace.core.goal.pid import Pid, Tuning
from rtpace.core.goal.set_points import check_set_point
from rtpace.core.plant import Plant
from rtpace.core.safety import Limit
from rtpace.core.settings import index_of
from rtpace.core.spec import MAX_OBSERVATIONS, PlantSpec

_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?")
_AMBIGUOUS_TIME = re.compile(r"0\d{3}|0\d\.\d\d|\d\d?\.[0-5]0")
"""Such as 0630 and 6.30, which would pass for seconds."""


def with_goal(spec: PlantSpec, config: Config, plant: Plant, limits: Sequence[Limit]) -> PlantSpec:
    """The spec, with the goal and its observations."""
    if (section := config.goal) is None:
        return spec
    _check_settings(config, spec)
    own, names = spec.observations, list(spec.observations)
    wanted = {entry.to for entry in section.track.values() if isinstance(entry.to, str)}
    measured = config.device.observations if config.device else own
    readings = [name for name in measured if name not in wanted]
    named_bands = _bands(section, own, readings, limits)
    bands = tuple(named_bands.values())
    tracks = []
    for name, entry in section.track.items():
        if name in wanted and name in own:
            raise InputError(f"{name} holds a set point, so it cannot be tracked too: see goal.track.{name}")
        index_of(readings, name, "goal.track")
        tracks.append(_track(name, entry, own, len(names), named_bands))
        if not isinstance(entry.to, str):
            names += [
                f"{name}_set_point",
                *([f"{name}_next_set_point", f"{name}_steps_to_next"] * bool(entry.schedule)),
            ]
    levels = _levels(spec)
    outputs = _outputs(section, spec, plant, levels, len(names))
    names += [f"last_{output.name}" for output in outputs]
    _check_sizes(names, len(readings), len({one.reading for one in tracks} | {one.reading for one in bands}))
    period_s = 1 / config.run.rate_hz if plant.period_s is None else plant.period_s
    if not (isinstance(period_s, Real) and 1e-9 <= float(period_s) <= 1e9):
        raise InputError(f"the plant's period_s must be from 1e-9 to 1e9 seconds, or None, not {period_s!r:.80}")
    goal = Goal(tuple(tracks), bands, outputs, tuple(map(own.index, readings)), len(own), float(period_s), levels)
    return replace(spec, observations=tuple(names), reward_range=None, goal=goal)


def pid_fallback(entries: Mapping[str, PidEntry], spec: PlantSpec) -> tuple[Pid, Box | Choices]:
    """With the actions that its values are rounded to."""
    if (goal := spec.goal) is None or not goal.tracks:
        raise InputError("fallback.pid takes its set points from a goal: give one, as in goal.track.NAME = { to = 20 }")
    tunings = {}
    for name, entry in entries.items():
        index_of([output.name for output in goal.outputs], name, "fallback.pid")
        track = goal.tracks[index_of([track.name for track in goal.tracks], entry.of, f"fallback.pid.{name}.of")]
        if entry.gain == 0:
            raise InputError(f"fallback.pid.{name}.gain is 0, so {name} would never move: to rest it, leave it out")
        tunings[name] = Tuning(track, entry.gain, entry.integral_s, entry.derivative_s)
    return Pid(goal.outputs, tunings, goal.period_s), spec.box or Choices(spec.actions, goal.levels)


def check_same_schedules(now: Goal, then: Goal) -> None:
    """A policy is laid out for the observations that a schedule adds, or for none."""
    for ours, theirs in itertools.product(now.tracks, then.tracks):
        if ours.name == theirs.name and ours.to is not None and bool(ours.schedule) != bool(theirs.schedule):
            value = f"{{ schedule = {{ 0 = {ours.to:g} }} }}" if theirs.schedule else f"{ours.to:g}"
            raise InputError(
                f"the policy was learned {'with' if theirs.schedule else 'without'} a schedule for {ours.name}, and "
                f"the plant's goal must be alike: give --set 'goal.track.{ours.name}={value}'"
            )


def _check_settings(config: Config, spec: PlantSpec) -> None:
    replaced = {
        "plant.reward_range": config.plant.reward_range,
        "device.reward": config.device and config.device.reward,
        "metric.features": config.metric.features,
    }
    for setting, value in replaced.items():
        if value is not None:
            raise InputError(f"a goal takes the place of {setting}: leave out one of the two")
    if spec.states is not None:
        raise InputError("a goal needs measured quantities, and this plant has only numbered states")


def _check_sizes(names: list[str], measured: int, aimed: int) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the goal adds an observation {twice[0]}, and the plant has one of that name: rename it")
    for what, count, most in (
        ("observations, its own included", len(names), MAX_OBSERVATIONS),
        ("readings", measured, MAX_MEASURED),
        ("readings that are tracked or have a band or a limit", aimed, MAX_READINGS),
    ):
        if count > most:
            raise InputError(f"a goal works with at most {most} {what}, and there are {count}")


def _bands(section: GoalSection, own: Sequence[str], readings: list[str], limits: Sequence[Limit]) -> dict[str, Band]:
    """By the setting that each comes from."""
    bands = {}
    for name, entry in section.within.items():
        index_of(readings, name, "goal.within")
        if entry.low is None and entry.high is None:
            raise InputError(f"goal.within.{name} needs low, high or both")
        if entry.low is not None and entry.high is not None and entry.low >= entry.high:
            raise InputError(f"goal.within.{name} leaves no room between low and high")
        bands[f"goal.within.{name}"] = Band(own.index(name), entry.low, entry.high, is_limit=False)
    for limit in limits:
        if own[limit.source] in readings:  # a fallback takes over at its margin, and a trip only at the limit itself
            sides = limit.inner if limit.action is None else (limit.low, limit.high)
            low, high = (side if math.isfinite(side) else None for side in sides)
            setting = "fallback.limits.{} with its margin" if limit.action is None else "device.limits.{}"
            bands[setting.format(limit.name)] = Band(limit.source, low, high, is_limit=True)
    return bands


def _track(name: str, entry: TrackEntry, own: Sequence[str], place: int, bands: Mapping[str, Band]) -> Track:
    setting, reading = f"goal.track.{name}", own.index(name)
    if entry.range and entry.range[0] >= entry.range[1]:
        raise InputError(f"{setting}.range must be [lowest, highest], not [{entry.range[0]:g}, {entry.range[1]:g}]")
    sides = {source: (band.low, band.high) for source, band in bands.items() if band.reading == reading}
    sides[f"{setting}.range"] = entry.range or (None, None)
    lows, highs = ([side for side in column if side is not None] for column in zip(*sides.values(), strict=True))
    allowed = max(lows, default=None), min(highs, default=None)
    if isinstance(entry.to, str):
        if entry.schedule:
            raise InputError(f"{setting} takes its set point from {entry.to}, so it can have no schedule")
        if entry.to not in own:
            raise InputError(f"{setting}.to is {entry.to!r:.80}, which is no number, nor one of {', '.join(own)}")
        return Track(name, reading, own.index(entry.to), entry.weight, None, allowed)
    schedule = _schedule(entry.schedule, f"{setting}.schedule") if entry.schedule else None
    if entry.to is None and not (schedule and (schedule.is_daily or schedule.times_s[0] == 0)):
        raise InputError(f"{setting}.to is missing: give a number, or the name of the observation that holds it")
    values = [*([] if entry.to is None else [entry.to]), *(schedule.values if schedule else ())]
    track = Track(name, reading, place, entry.weight, values[0], allowed, schedule)
    for value in values:
        try:
            check_set_point(track, value)
        except InputError as error:
            causes = (source for source, pair in sides.items() if Band(reading, *pair, is_limit=False).excess(value))
            raise InputError(f"{error}. It lies outside {' and '.join(causes)}") from None
    return track


def _schedule(entries: Mapping[str, float], setting: str) -> Timetable:
    by_time: dict[float, float] = {}
    kinds = set()
    for text, value in entries.items():
        if _AMBIGUOUS_TIME.fullmatch(text.strip()):
            raise InputError(
                f'{setting} has {text!r:.40}: write a time of day as "HH:MM", or seconds as {float(text):g}'
            )
        time_s = math.nan
        if clock := _TIME_OF_DAY.fullmatch(text.strip()):
            time_s = sum(int(part or 0) * unit_s for part, unit_s in zip(clock.groups(), (3600, 60, 1), strict=True))
        with contextlib.suppress(ValueError):
            time_s = float(text)
        if not 0 <= time_s < math.inf:
            raise InputError(f'{setting} has {text!r:.40}, where "HH:MM" or the seconds since the start are expected')
        if time_s in by_time:
            raise InputError(f"{setting} has the time {text!r:.40} twice")
        by_time[time_s] = value
        kinds.add(bool(clock))
    if len(kinds) > 1:
        raise InputError(f"{setting} mixes times of day with seconds since the start: give one kind")
    times_s = tuple(sorted(by_time))
    return Timetable(times_s, tuple(by_time[time_s] for time_s in times_s), kinds.pop())


def _levels(spec: PlantSpec) -> tuple[tuple[float, ...], ...]:
    if spec.box or spec.action_values:
        return spec.action_values or ()
    if len(spec.actions) != 2:
        raise InputError(
            f"a goal must know how much each of the {len(spec.actions)} actions does: give them values, "
            "with a plant's action_values or with device.action_values"
        )
    return (0.0,), (1.0,)


def _outputs(
    section: GoalSection, spec: PlantSpec, plant: Plant, levels: Sequence[Sequence[float]], place: int
) -> tuple[Output, ...]:
    lows, highs = (spec.box.low, spec.box.high) if spec.box else (np.min(levels, axis=0), np.max(levels, axis=0))
    if len(lows) > MAX_CONTINUOUS:
        raise InputError(f"a goal works with at most {MAX_CONTINUOUS} outputs, and there are {len(lows)}")
    numbered = ["action"] if len(lows) == 1 else [f"action_{at}" for at in range(len(lows))]
    names = numbered if plant.action_range is None else list(plant.actions)
    costs = {index_of(names, name, "goal.costs"): entry.model_dump() for name, entry in section.costs.items()}
    rests = np.clip(0.0, lows, highs) if spec.box else levels[np.abs(levels).sum(axis=1).argmin()]
    if (fixed := np.equal(lows, highs)).any():
        raise InputError(f"the output {names[fixed.argmax()]} has one value in every action, so it cannot be driven")
    return tuple(
        Output(name, place + at, float(lows[at]), float(highs[at]), float(rests[at]), **costs.get(at, {}))
        for at, name in enumerate(names)
    )
