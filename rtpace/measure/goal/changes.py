"""How a reading followed each change of its set point, from one plant's steps as they come batch by batch."""

from collections import deque
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from rtpace.core.arrays import Flags, Floats, Records, State
from rtpace.core.goal.definition import Goal, Track
from rtpace.measure.plants import summed_on

MAX_CHANGES = 200
"""The newest so many are kept, and the others only counted."""
JUDGED_STEPS = 2000
"""For overshoot and settling. What happens later is a disturbance, and no response to the change."""
LEAD_STEPS = 500
"""No plan sets out earlier for a coming set point."""
BAND_SHARE, MAX_BAND_SHARE = 0.05, 0.5
"""Of a change: the band that a reading settles in, and the most that noise can widen it to."""
STAY_SHARE, STAY_STEPS = 0.1, 3
"""To have settled, it must be within the band for this much of the end."""

Change = dict[str, Any]
"""As in `goal.changes` of summary.json."""


def noise_band(readings: Floats) -> float:
    """How far a sensor alone takes a reading from a steady value: 4 standard deviations, or 1.5 steps of its scale."""
    if len(readings) < 3:
        return 0.0
    moves = np.abs(np.diff(readings))
    least = moves[moves > 0].min(initial=np.inf)
    is_coarse = not moves.all() and np.count_nonzero((moves > 0) & (moves < 1.01 * least)) >= 3
    deviation = np.median(np.abs(np.diff(readings, 2))) / (0.6745 * 6**0.5)
    return float(max(4 * deviation, 1.5 * least if is_coarse else 0.0))


@dataclass
class _Stretch:
    """From one change to the next."""

    first_step: int
    origin: float
    """The set point before or, at a start, the reading."""
    is_start: bool
    travel: Floats
    to: float = 0.0
    steps: int = 0
    moving_steps: int = 0
    error_sum: float = 0.0
    errors: Floats = field(default_factory=lambda: np.empty(0))
    """As each step began, since the set point came to rest."""


class Changes:
    """A set point that moves in successive steps makes one change, a ramp."""

    def __init__(self, goal: Goal, track: Track, steps_before: int = 0) -> None:
        self.count = 0
        """Starts aside."""
        self._goal, self._track = goal, track
        self._closed: deque[Change] = deque(maxlen=MAX_CHANGES - 1)
        self._open: _Stretch | None = None
        self._steps, self._has_moved = steps_before, False

    @property
    def newest(self) -> list[Change]:
        """The last one is still going on."""
        return [*self._closed, self._figures(self._open)] if self._open else []

    def add(self, steps: Records, starts: Flags, travels: Floats) -> None:
        """`starts` flags the steps that do not go on from the one before, and `travels` are the outputs' moves."""
        track = self._track
        wanted, readings = steps["obs"][:, track.set_point], steps["obs"][:, track.reading]
        earlier = np.append(self._open.to if self._open else wanted[0], wanted[:-1])
        moved = (wanted != earlier) & ~starts
        changed = moved & ~np.append(self._has_moved, moved[:-1])
        begins = changed | starts
        firsts = np.flatnonzero(begins)[-MAX_CHANGES:].tolist()
        if len(firsts) < MAX_CHANGES and not begins[0]:
            firsts.insert(0, 0)
        for first, end in pairwise([*firsts, len(steps)]):
            if begins[first]:
                if self._open:
                    coming = float(wanted[first]) if track.schedule and changed[first] else None
                    self._closed.append(self._figures(self._open, coming))
                origin = float(readings[first] if starts[first] else earlier[first])
                self._open = _Stretch(self._steps + first, origin, bool(starts[first]), np.zeros(travels.shape[1]))
            stretch = self._open
            assert stretch is not None
            rows, moving = slice(first, end), int(moved[first:end].sum())
            stretch.to = float(wanted[end - 1])
            stretch.steps += end - first
            stretch.moving_steps += moving
            stretch.travel = summed_on(stretch.travel, travels[rows])
            errors = np.abs(steps["next_obs"][rows, track.reading] - wanted[rows])
            stretch.error_sum = float(summed_on(stretch.error_sum, errors))
            kept, rest = stretch.errors[: 0 if moving else None], first + max(moving - 1, 0)
            more = readings[rest:end][: JUDGED_STEPS + LEAD_STEPS - len(kept)]
            stretch.errors = np.append(kept, more - stretch.to)
        self.count += int(changed.sum())
        self._steps, self._has_moved = self._steps + len(steps), bool(moved[-1])

    def state(self) -> State:
        counts = {"count": self.count, "steps": self._steps, "has_moved": self._has_moved}
        return {**counts, "closed": list(self._closed), "open": self._open and asdict(self._open)}

    def restore(self, state: State) -> None:
        self.count, self._steps, self._has_moved = state["count"], state["steps"], state["has_moved"]
        self._closed.extend(state["closed"])
        self._open = state["open"] and _Stretch(**state["open"])

    def _figures(self, stretch: _Stretch, coming: float | None = None) -> Change:
        period_s, size, errors = self._goal.period_s, stretch.to - stretch.origin, stretch.errors
        band = min(max(noise_band(errors), BAND_SHARE * abs(size)), MAX_BAND_SHARE * abs(size))
        if coming is not None:
            errors = _before_setting_out(errors, coming - stretch.to, band)
        errors = errors[:JUDGED_STEPS]
        inside_from = int(np.flatnonzero(np.abs(errors) > band).max(initial=-1)) + 1
        is_judged = size != 0 and len(errors) > 1
        has_settled = is_judged and len(errors) - inside_from >= max(STAY_STEPS, STAY_SHARE * len(errors))
        return {
            "reading": self._track.name,
            "start_s": stretch.first_step * period_s,
            "duration_s": stretch.steps * period_s,
            "is_start": stretch.is_start,
            "from": stretch.origin,
            "to": stretch.to,
            "iae": stretch.error_sum * period_s,
            "overshoot": max(0.0, float((np.sign(size) * errors).max())) if is_judged else None,
            "settling_s": (max(stretch.moving_steps - 1, 0) + inside_from) * period_s if has_settled else None,
            "settling_band": band,
            "travel": dict(zip((one.name for one in self._goal.outputs), stretch.travel.tolist(), strict=True)),
        }


def _before_setting_out(errors: Floats, way: float, band: float) -> Floats:
    """Without a last departure that got over halfway to a set point which was known to be coming."""
    ahead = np.sign(way) * errors
    if ahead[-1] <= abs(way) / 2:
        return errors
    stays = (ahead <= 0) | ((ahead <= band) & (np.diff(ahead, prepend=np.inf) <= 0))
    return errors[: np.flatnonzero(stays)[-1] + 1] if stays.any() else errors
