"""One plant's set points as they change, by a schedule or by an order."""

import bisect
import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any

from rtpace.core.errors import InputError
from rtpace.core.goal.definition import Goal, Timetable, Track

DAY_S = 86_400.0
NEVER_STEPS = 1e9
"""The steps until the next change, if none is coming."""


@dataclass
class Ordered:
    value: float
    basis: int
    """A checksum of the `to` and the schedule that it overrides."""
    entry: int | None = None
    """How many of the schedule's entries had come at its first step."""
    has_ended: bool = False


class SetPoints:
    """An order stands until the next one, or until the schedule's next entry.

    Orders come on another thread. Only that one replaces the table of them, and only `observe` changes one.
    """

    def __init__(self, goal: Goal) -> None:
        self._period_s = goal.period_s
        self._tracks = {track.name: track for track in goal.tracks}
        self._own = [track for track in goal.tracks if track.to is not None]
        self._orders: dict[str, Ordered] = {}
        self._entries: dict[str, int] = {}
        """For each schedule, how many of its entries had come when it was last looked at."""
        self._planned = {track.name: None if track.schedule else track.to for track in self._own}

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
        self._orders = self._orders | {name: Ordered(x, _basis(self._tracks[name])) for name, x in wanted.items()}

    def standing(self) -> dict[str, Ordered]:
        """Copies, for a later process to `resume`."""
        return {name: replace(order) for name, order in self._orders.items() if not order.has_ended}

    def resume(self, orders: Mapping[str, Ordered]) -> list[str]:
        """Returns why any of them no longer stands."""
        reasons = []
        for name, order in orders.items():
            try:
                self.check({name: order.value})
                if order.basis != _basis(self._tracks[name]):
                    raise InputError(
                        f"goal.track.{name} has another `to` or schedule since {order.value:g} was ordered"
                    )
                self._orders[name] = replace(order)
            except InputError as error:
                reasons.append(str(error))
        return reasons

    def in_force(self, track: Track) -> float | None:
        """None for a schedule that has not been looked at yet."""
        order = self._orders.get(track.name)
        return order.value if order and not order.has_ended else self._planned[track.name]

    def observe(self, elapsed_s: float, clock_s: float) -> list[float]:
        """What they add to an observation.

        `clock_s` counts from a local midnight. For a rig it must be the same one at every start, as that of 1970.
        """
        values: list[Any] = []
        for track in self._own:
            if (schedule := track.schedule) is None:
                values.append(self.in_force(track))
                continue
            entries, planned, coming, wait_s = _place_in(schedule, clock_s if schedule.is_daily else elapsed_s)
            self._planned[track.name] = track.to if planned is None else planned
            self._follow(track.name, entries)
            now, steps = self.in_force(track), math.ceil(min(wait_s / self._period_s, NEVER_STEPS) - 1e-9)
            values += [now, now if coming is None else coming, float(steps)]
        return values

    def _follow(self, name: str, entries: int) -> None:
        """A clock that is put back ends no order, nor does one that is then put right."""
        if order := self._orders.get(name):
            if order.entry is None:
                order.entry = entries
            elif order.entry != entries > self._entries.get(name, order.entry):
                order.has_ended = True
        self._entries[name] = entries


def _basis(track: Track) -> int:
    return zlib.crc32(json.dumps([track.to, track.schedule and astuple(track.schedule)]).encode())


def _place_in(schedule: Timetable, time_s: float) -> tuple[int, float | None, float | None, float]:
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
