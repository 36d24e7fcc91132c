"""Values that hold until they next change, as seen once a period. Event logs and resampled series both are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints
from rtpace.logs.tables.rows import Target


class Signal(NamedTuple):
    times_s: Floats
    values: Floats
    """NaN where it became unavailable."""

    def latest(self, times_s: Floats) -> Ints:
        return np.searchsorted(self.times_s, times_s, "right") - 1

    def at(self, times_s: Floats) -> Floats:
        """NaN where it has no value."""
        latest = self.latest(times_s)
        return np.where(latest < 0, np.nan, self.values[latest])

    def means(self, starts_s: Floats, span_s: float) -> Floats:
        """Over spans that begin no earlier than it does. One with an outage has no meaning."""
        first, last = self.latest(np.array([starts_s[0], starts_s[-1] + span_s])).clip(min=0)
        times_s = np.append(self.times_s[first : last + 1], starts_s[-1] + span_s)
        areas = np.append(0, np.cumsum(np.nan_to_num(self.values[first : last + 1]) * np.diff(times_s)))
        return np.asarray((np.interp(starts_s + span_s, times_s, areas) - np.interp(starts_s, times_s, areas)) / span_s)


class Acting:
    """The signals that hold an action: its index, or each of its continuous values."""

    def __init__(self, outputs: Sequence[Signal], target: Target) -> None:
        self._outputs, self._box, self._period_s = outputs, target.spec.box, target.period_s
        self.switches_s = np.sort(np.concatenate([one.times_s[1:][np.diff(one.values) != 0] for one in outputs]))
        self.margin_s = target.settings.time_tolerance * target.period_s / 2
        """A change so near to a period's start or end counts as being there."""

    def phase_s(self, first_s: float) -> float:
        """How long after `first_s`, and whole periods, the action usually changes. It may be negative."""
        turns = np.exp(2j * np.pi * (self.switches_s - first_s) / self._period_s).sum()
        return float(np.angle(turns)) / (2 * np.pi) * self._period_s

    def means(self, starts_s: Floats) -> Floats:
        assert self._box
        means = np.column_stack([one.means(starts_s, self._period_s) for one in self._outputs])
        return means.clip(self._box.low, self._box.high)

    def held(self, after_s: Floats) -> tuple[Floats, Flags]:
        """At a margin after each period's start. Also whether it changed in mid-period."""
        actions = np.column_stack([one.at(after_s) for one in self._outputs])
        mixed = any_between(self.switches_s, after_s, after_s + self._period_s - 2 * self.margin_s)
        return actions if self._box else np.nan_to_num(actions[:, 0]).astype(np.int64), mixed


def any_between(moments_s: Floats, starts_s: Floats, ends_s: Floats) -> Flags:
    return np.searchsorted(moments_s, starts_s, "right") < np.searchsorted(moments_s, ends_s, "right")
