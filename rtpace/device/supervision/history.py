"""What a state takes from the past: derived numbers, and the actions that minimum times allow."""

import itertools
import math
import operator
from collections import deque
from collections.abc import Sequence

from rtpace.config.derived import Derived
from rtpace.config.rig import Rig
from rtpace.core.actions import Action
from rtpace.device.adapter import Report


class History:
    """The latest reports, one period apart with none missing."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._newest_first: deque[Report] = deque(maxlen=1 + rig.history_ticks)

    def clear(self) -> None:
        self._newest_first.clear()

    def add(self, report: Report) -> list[float]:
        """The rig's observations. Those that need a longer history are NaN."""
        self._newest_first.appendleft(report)
        values = [*report.signals, *map(self._derive, self._rig.derived)]
        return [*values, *_numbers(report.action)] if self._rig.at_next_tick else values

    def _derive(self, derived: Derived) -> float:
        # An action applied at once is reported a tick later, so the newest report already holds the last one.
        is_one_short = derived.kind == "mean" or (derived.signal is None and not self._rig.at_next_tick)
        count = derived.ticks + 1 - is_one_short
        if len(self._newest_first) < count:
            return math.nan
        reports = itertools.islice(self._newest_first, count)
        signal, output = derived.signal, derived.output or 0
        series = [_numbers(one.action)[output] if signal is None else one.signals[signal] for one in reports]
        if derived.kind == "past":
            return series[-1]
        if derived.kind == "mean":
            return math.fsum(series) / count
        changes = [later - earlier for later, earlier in itertools.pairwise(series)]
        if derived.wrap:
            changes = [math.remainder(change, derived.wrap) for change in changes]
        return math.fsum(changes) / (derived.ticks * self._rig.period_s)


def _numbers(action: Action) -> tuple[float, ...]:
    return action if isinstance(action, tuple) else (float(action),)


class Dwell:
    """The minimum times of a rig's named actions, or of each of its switches."""

    def __init__(self, rig: Rig) -> None:
        self._choices: Sequence[Action] = range(len(rig.actions))
        self._timers = [_Timer(rig.min_on_s, rig.min_off_s)]
        if rig.outputs:
            self._choices = rig.outputs.grid or ()
            self._timers = [_Timer(times_s, (0, 0)) for times_s in zip(rig.min_off_s, rig.min_on_s, strict=True)]

    def advance(self, interval_us: float) -> None:
        for timer in self._timers:
            timer.now_us += interval_us

    def note(self, action: Action) -> None:
        for timer, position in zip(self._timers, _positions(action), strict=True):
            timer.note(position)

    def allowed(self) -> tuple[bool, ...]:
        each = [timer.allowed() for timer in self._timers]
        return tuple(all(map(operator.getitem, each, _positions(choice))) for choice in self._choices)


def _positions(action: Action) -> tuple[int, ...]:
    return tuple(int(value != 0) for value in action) if isinstance(action, tuple) else (action,)


class _Timer:
    """Minimum on and off times, on the device's clock.

    A change is dated by the report that shows it, and lost reports add no time, so the times are never cut short.
    For the same reason, every action counts as just left when the first report comes.
    """

    def __init__(self, min_on_s: Sequence[float], min_off_s: Sequence[float]) -> None:
        self._min_on_us = [round(seconds * 1e6) for seconds in min_on_s]
        self._min_off_us = [round(seconds * 1e6) for seconds in min_off_s]
        self.now_us = 0.0
        self._action: int | None = None
        self._started_us = 0.0
        self._left_us = [0.0] * len(min_on_s)

    def note(self, action: int) -> None:
        if action != self._action:
            if self._action is not None:
                self._left_us[self._action] = self.now_us
            self._action, self._started_us = action, self.now_us

    def allowed(self) -> tuple[bool, ...]:
        """The action in force is always among them."""
        assert self._action is not None
        may_change = self.now_us - self._started_us >= self._min_on_us[self._action]
        return tuple(
            action == self._action or (may_change and self.now_us - left_us >= min_off_us)
            for action, (left_us, min_off_us) in enumerate(zip(self._left_us, self._min_off_us, strict=True))
        )
