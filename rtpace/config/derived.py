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


@dataclass(frozen=True)
class Derivation:
    """What a frozen policy's caller must compute in place of `History` and `Dwell`."""

    period_s: float | None
    """None if the devices tick at different rates."""
    derived: tuple[Derived, ...]
    at_next_tick: bool
    has_minimum_times: bool

    def sentences(self, names: Sequence[str]) -> list[str]:
        """`names` has one for each observation."""
        first = len(names) - len(self.derived) - self.at_next_tick
        pace = f"{self.period_s:.9g} s" if self.period_s else "period of the device"
        lines = [f"Ask the policy once every {pace}, which is one tick."]
        lines += [
            f"{name} is {self._formula(one, names)}." for name, one in zip(names[first:], self.derived, strict=False)
        ]
        if self.derived:
            lines.append("Pass NaN for a derived value until enough sound readings have come in a row.")
        if self.at_next_tick:
            lines.append(
                f"{names[-1]} is the index of the action that acts until the next tick. "
                "The policy's answer acts from the next tick, and a limit's at once."
            )
        if self.has_minimum_times:
            lines.append("Keep device.min_on_s and device.min_off_s yourself, with `allowed`.")
        return lines

    def _formula(self, derived: Derived, names: Sequence[str]) -> str:
        ticks = derived.ticks
        if derived.signal is None:
            return f"the index of the action that acted {ticks} tick(s) ago, where 1 is the period that has just ended"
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
