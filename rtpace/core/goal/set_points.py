"""One plant's set points as they change, by a schedule or by an order."""

import bisect
import math
from collections.abc import Mapping

from rtpace.core.errors import InputError
from rtpace.core.goal.definition import Goal, Schedule, Track

DAY_S = 86_400.0
NEVER_STEPS = 1e9
"""The steps until the next change, if none is coming."""


class SetPoints:
    """An order stands until the next one, or until the schedule's next change."""

    def __init__(self, goal: Goal) -> None:
        self._period_s = goal.period_s
        self._tracks = {track.name: track for track in goal.tracks}
        self._own = [track for track in goal.tracks if track.to is not None]
        self.ordered: dict[str, float] = {}
        self._entries: dict[str, int] = {}
        """For each schedule, how many of its entries had come when it was last looked at."""

    def check(self, wanted: Mapping[str, float]) -> None:
        for name, value in wanted.items():
            if (track := self._tracks.get(name)) is None:
                raise InputError(f"the goal tracks {', '.join(self._tracks) or 'nothing'}, and not {name!r:.80}")
            if track.to is None:
                raise InputError(f"the set point of {name} comes from the plant itself, so it cannot be ordered")
            check_set_point(track, value)

    def order(self, wanted: Mapping[str, float]) -> None:
        """All of them, or with an InputError none."""
        self.check(wanted)
        self.ordered = {**self.ordered, **wanted}

    def observe(self, elapsed_s: float, clock_s: float) -> list[float]:
        """What they add to an observation. `clock_s` counts from a local midnight."""
        values = []
        for track in self._own:
            assert track.to is not None
            if (schedule := track.schedule) is None:
                values.append(self.ordered.get(track.name, track.to))
                continue
            entries, planned, coming, wait_s = _place_in(schedule, clock_s if schedule.is_daily else elapsed_s)
            if entries > self._entries.setdefault(track.name, entries):  # the clock may also be put back
                self._entries[track.name] = entries
                self.ordered = {name: value for name, value in self.ordered.items() if name != track.name}
            now = self.ordered.get(track.name, track.to if planned is None else planned)
            steps = math.ceil(min(wait_s / self._period_s, NEVER_STEPS) - 1e-9)
            values += [now, now if coming is None else coming, float(steps)]
        return values


def _place_in(schedule: Schedule, time_s: float) -> tuple[int, float | None, float | None, float]:
    """How many entries have come, the last one's value, the next one's, and the time until it."""
    times_s, values, count = schedule.times_s, schedule.values, len(schedule.values)
    days, time_s = divmod(time_s, DAY_S) if schedule.is_daily else (0, time_s)
    come = bisect.bisect_right(times_s, time_s + 1e-9)
    if schedule.is_daily:
        wait_s = times_s[come % count] + DAY_S * (come // count) - time_s
        return int(days) * count + come, values[come - 1], values[come % count], wait_s
    last = values[come - 1] if come else None
    return (come, last, values[come], times_s[come] - time_s) if come < count else (come, last, None, math.inf)


def check_set_point(track: Track, value: float) -> None:
    low, high = track.allowed
    if not abs(value) <= 1e30:
        raise InputError(f"the set point of {track.name} must be a finite number, not {value}")
    if (low is not None and value < low) or (high is not None and value > high):
        sides = (f"{word} {end:g}" for word, end in (("at least", low), ("at most", high)) if end is not None)
        raise InputError(
            f"{value:g} is no set point for {track.name}: its range and limits allow {' and '.join(sides)}"
        )
