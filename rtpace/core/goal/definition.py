"""A goal with its names resolved to places in the observation. docs/goals.md describes it.

The goal adds its set points and the last outputs to the plant's own observation. Its reward is then a function of a
step alone, and journals, logs, limits and fallbacks need nothing new.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

BAND_WEIGHT = 10.0
"""Being outside a band costs so many times as much as an error of the same size."""
MAX_READINGS = 8
"""That are tracked or kept within bounds."""
MAX_MEASURED = 16
"""All readings, those of disturbances included."""


@dataclass(frozen=True)
class Timetable:
    times_s: tuple[float, ...]
    """Rising. They count from midnight if it is daily, and else from the controller's start."""
    values: tuple[float, ...]
    is_daily: bool


@dataclass(frozen=True)
class Track:
    name: str
    reading: int
    set_point: int
    weight: float | None
    """The cost of an error of 1. None is 1 in the reward, and leaves the planner to weigh the readings."""
    to: float | None
    """None if the plant itself reports the set point."""
    allowed: tuple[float | None, float | None]
    """What may be ordered: the range, within the limits. None is no bound."""
    schedule: Timetable | None = None
    """With one, the set point is followed in the observation by the next one, and by the steps until then."""


@dataclass(frozen=True)
class Band:
    reading: int
    low: float | None
    high: float | None
    is_limit: bool
    """Crossing it would trip a limit or hand over, so plans keep their distance. It has no part in the reward."""

    def excess(self, value: float) -> float:
        below, above = 0.0 if self.low is None else self.low - value, 0.0 if self.high is None else value - self.high
        return (below + abs(below)) / 2 + (above + abs(above)) / 2  # no `max`, so that a log's columns can pass too


@dataclass(frozen=True)
class Output:
    name: str
    last: int
    """The place of its value during the step before."""
    low: float
    high: float
    rest: float
    """Its safe value, or else the one nearest to 0. Using it is measured from there."""
    move: float | None = None
    use: float = 0.0
    """These two are the costs of the whole range. With no `move`, the planner chooses how hard to drive it."""
    slew_per_step: float | None = None


@dataclass(frozen=True)
class Goal:
    tracks: tuple[Track, ...]
    bands: tuple[Band, ...]
    outputs: tuple[Output, ...]
    readings: tuple[int, ...]
    """All that is measured, set points and derived values aside."""
    given: int
    """So many observations are the plant's own, and come first."""
    period_s: float
    """Of one step, in the plant's time."""
    levels: tuple[tuple[float, ...], ...] = ()
    """If the actions are named, the outputs' values for each."""
    dwell_steps: int = 1
    """The longest of their shortest on and off times."""

    @cached_property
    def wishes(self) -> tuple[int, ...]:
        """The places that say what is wanted, and not how the plant is."""
        return tuple(one.set_point + ahead for one in self.tracks for ahead in range(3 if one.schedule else 1))

    def without_set_points(self) -> "Goal":
        """As a learner is told it. Set points reach it in the observations, so editing one leaves its recipe alone."""
        some, unbounded = Timetable((), (), False), (None, None)
        tracks = (
            replace(one, to=None if one.to is None else 0.0, allowed=unbounded, schedule=one.schedule and some)
            for one in self.tracks
        )
        return replace(self, tracks=tuple(tracks))

    def values_of(self, action: int | tuple[float, ...]) -> tuple[float, ...]:
        return action if isinstance(action, tuple) else self.levels[action]

    def reward(self, before: Sequence[float], after: Sequence[float]) -> float:
        """The reading that a step reaches counts against the set point that it began with."""
        cost = 0.0
        for track in self.tracks:
            cost += (track.weight or 1.0) * abs(after[track.reading] - before[track.set_point])
        for band in self.bands:
            if not band.is_limit:
                cost += BAND_WEIGHT * self.weight_of(band.reading) * band.excess(after[band.reading])
        for one in self.outputs:
            moved, used = abs(after[one.last] - before[one.last]), abs(after[one.last] - one.rest)
            cost += ((one.move or 0.0) * moved + one.use * used) / (one.high - one.low)
        return -cost

    def weight_of(self, reading: int) -> float:
        return next((track.weight for track in self.tracks if track.reading == reading), None) or 1.0
