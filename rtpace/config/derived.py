"""The numbers of a device's state that are computed from its recent readings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Derived(NamedTuple):
    """A number of the state that is computed from recent reports."""

    name: str
    kind: Literal["past", "rate", "mean"]
    signal: int | None
    """None stands for the action."""
    ticks: int
    wrap: float | None
    output: int | None = None
    """Which of the action's values, if the device has continuous outputs."""


@dataclass(frozen=True)
class Derivation:
    """What a frozen policy's caller must compute in place of `History` and `Dwell`."""

    period_s: float | None
    """None if the devices tick at different rates."""
    derived: tuple[Derived, ...]
    at_next_tick: bool
    has_minimum_times: bool

    def sentences(self, names: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """`names` has one for each observation, and `outputs` for each continuous output."""
        pending = (len(outputs) or 1) * self.at_next_tick
        first = len(names) - len(self.derived) - pending
        pace = f"{self.period_s:.9g} s" if self.period_s else "period of the device"
        lines = [f"Ask the policy once every {pace}, which is one tick."]
        lines += [
            f"{name} is {self._formula(one, names, outputs)}."
            for name, one in zip(names[first:], self.derived, strict=False)
        ]
        if self.derived:
            lines.append("Pass NaN for a derived value until enough sound readings have come in a row.")
        if self.at_next_tick:
            meanings = [f"the value of {output}" for output in outputs] or ["the index of the action"]
            pairs = zip(names[-pending:], meanings, strict=True)
            lines += [f"{name} is {meaning} that acts until the next tick." for name, meaning in pairs]
            lines.append("The policy's answer acts from the next tick, and a limit's at once.")
        if self.has_minimum_times:
            lines.append("Keep device.min_on_s and device.min_off_s yourself, with `allowed`.")
        return lines

    def _formula(self, derived: Derived, names: Sequence[str], outputs: Sequence[str]) -> str:
        ticks = derived.ticks
        if derived.signal is None:
            what = "the index of the action" if derived.output is None else f"the value of {outputs[derived.output]}"
            return f"{what} that acted {ticks} tick(s) ago, where 1 is the period that has just ended"
        source = names[derived.signal]
        seconds = f"{ticks * self.period_s:.9g} s" if self.period_s else f"the seconds in {ticks} tick(s)"
        if derived.kind == "past":
            return f"{source} as it was {ticks} tick(s) ago"
        if derived.kind == "mean":
            return f"the mean of the last {ticks} reading(s) of {source}, this one included"
        if derived.wrap:
            changes = f"the last {ticks} change(s) of {source}, each wrapped to within {derived.wrap / 2:.17g} of 0"
            return f"the sum of {changes}, divided by {seconds}"
        return f"{source} less its value {ticks} tick(s) ago, divided by {seconds}"
