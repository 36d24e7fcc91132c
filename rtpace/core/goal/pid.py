"""The built-in fallback: a PID for each output, in the standard form and by backward differences."""

from collections.abc import Callable
from dataclasses import dataclass

from rtpace.core.arrays import Floats
from rtpace.core.goal.definition import Output, Track

DERIVATIVE_FILTER = 10.0
"""The derivative is smoothed over its own time divided by this, so that noise is not amplified without bound."""


@dataclass(frozen=True)
class Tuning:
    track: Track
    gain: float
    """In the output's units for each of the reading's. It is negative if more output lowers the reading."""
    integral_s: float
    derivative_s: float


class _Loop:
    """It starts from the output that is in force, so taking over makes no bump."""

    def __init__(self, output: Output, tuning: Tuning, period_s: float) -> None:
        self._output, self._tuning, self._period_s = output, tuning, period_s
        self._reading: float | None = None
        self._integral = self._derivative = 0.0

    def value(self, observation: list[float]) -> float:
        output, tuning, period_s = self._output, self._tuning, self._period_s
        reading, last = observation[tuning.track.reading], observation[output.last]
        proportional = tuning.gain * (observation[tuning.track.set_point] - reading)
        if self._reading is None:
            self._reading, self._integral = reading, last - proportional
        filter_s, rise = tuning.derivative_s / DERIVATIVE_FILTER, reading - self._reading
        braking = tuning.gain * tuning.derivative_s * rise
        self._reading, self._derivative = reading, (filter_s * self._derivative - braking) / (filter_s + period_s)
        slew = output.slew_per_step or output.high - output.low
        low, high = max(output.low, last - slew), min(output.high, last + slew)
        direct, before = proportional + self._derivative, self._integral
        # The integral grows only as far as the output can follow it.
        grown = before + proportional * period_s / tuning.integral_s
        self._integral = min(max(grown, min(before, low - direct)), max(before, high - direct))
        return min(max(direct + self._integral, low), high)


@dataclass(frozen=True)
class Pid:
    outputs: tuple[Output, ...]
    tunings: dict[str, Tuning]
    """By the output's name. One that has none rests."""
    period_s: float

    def __call__(self) -> Callable[[Floats, Floats], list[float]]:
        """A controller for one hand-over."""
        tuned = [one for one in self.outputs if one.name in self.tunings]
        loops = {one.name: _Loop(one, self.tunings[one.name], self.period_s) for one in tuned}

        def act(observation: Floats, context: Floats) -> list[float]:
            values = observation.tolist()
            return [loops[one.name].value(values) if one.name in loops else one.rest for one in self.outputs]

        return act
