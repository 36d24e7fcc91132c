"""The arbiter: the one place that decides who acts.

Each tick, `judge` holds the readings against the limits. It comes before any of the user's code, and cannot fail.
`rule` then names the first ground that holds. policy/policy.c.in has the same two steps in C.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from rtpace.core.actions import Action

Values = Sequence[float]
"""An observation. A value that is not known is NaN."""


class Ground(Enum):
    """Why someone acts, in order of precedence."""

    STOP = auto()
    LIMIT = auto()
    LATCH = auto()
    FAULT = auto()
    """A bad reading, or the user's code has failed."""
    BLIND = auto()
    """A limit cannot be judged."""
    PAUSE = auto()
    """With no fallback to hand over to. With one, the ground is NO_DATA."""
    NO_POLICY = auto()
    WAITING = auto()
    """Between episodes."""
    INCOMPLETE = auto()
    """A value that no limit needs is not known yet. Nobody acts, so the last command stands."""
    NEAR_LIMIT = auto()
    NO_DATA = auto()
    POLICY = auto()


POLICY = Ground.POLICY
"""The usual ground. Looking up a member of an enum would add a twentieth to a tick."""
PROTECTIVE = (Ground.STOP, Ground.LIMIT, Ground.LATCH, Ground.FAULT, Ground.BLIND)
"""These need nothing but the readings, so they never wait for the user's code."""
CONTROLLING = (Ground.POLICY, Ground.NEAR_LIMIT, Ground.NO_DATA)
"""The policy or the fallback acts, and the step is learned from."""


@dataclass(frozen=True)
class Limit:
    """On one number of the observation. A side with no limit is infinite.

    With an `action` it is a trip, which acts from its crossing until the value is back by the margin.
    Without one, the fallback acts within the margin and beyond.
    """

    source: int
    low: float
    high: float
    margin: float
    name: str = ""
    action: Action | None = None
    latches: bool = False

    @property
    def inner(self) -> tuple[float, float]:
        return self.low + self.margin, self.high - self.margin

    def is_hit(self, values: Values) -> bool:
        return values[self.source] < self.low or values[self.source] > self.high

    def is_clear(self, values: Values) -> bool:
        low, high = self.inner
        return low <= values[self.source] <= high


@dataclass(frozen=True)
class Safety:
    """What a configuration says about who may act."""

    limits: tuple[Limit, ...] = ()
    ranges: tuple[tuple[float, float], ...] = ()
    """Of a device's readings, which come first in an observation."""
    safe_action: Action | None = None
    """Only a device has one. With continuous outputs, this and a limit's action are values, even on a grid."""
    has_fallback: bool = False
    has_when: bool = False
    """The user's function also says when the fallback must act."""

    @property
    def trips(self) -> tuple[Limit, ...]:
        return tuple(limit for limit in self.limits if limit.action is not None)

    @property
    def hand_overs(self) -> tuple[Limit, ...]:
        return tuple(limit for limit in self.limits if limit.action is None)

    @property
    def is_guarded(self) -> bool:
        """Whether the fallback keeps exploration within limits."""
        return self.has_when or bool(self.hand_overs)

    def is_near(self, values: Values) -> bool:
        return any(limit.action is None and not limit.is_clear(values) for limit in self.limits)

    def calm_ranges(self, count: int) -> list[tuple[float, float]]:
        """For each of so many values, where it is usable, trips nothing and is near no limit."""
        sides = [[(-sys.float_info.max, sys.float_info.max), *self.ranges[at : at + 1]] for at in range(count)]
        for limit in self.limits:
            sides[limit.source].append(limit.inner if limit.action is None else (limit.low, limit.high))
        return [(max(low for low, _ in own), min(high for _, high in own)) for own in sides]

    def unusable(self, values: Values) -> Iterator[int]:
        """The places of values that are unknown, or outside their range."""
        for index, value in enumerate(values):
            lowest, highest = self.ranges[index] if index < len(self.ranges) else (-math.inf, math.inf)
            if not (lowest <= value <= highest and math.isfinite(value)):
                yield index


class Judgement(NamedTuple):
    """What one observation means for the limits."""

    acting: Limit | None = None
    """The first trip that is hit, or known not to have cleared, and whose action applies."""
    newly_hit: tuple[Limit, ...] = ()
    is_blind: bool = False
    is_incomplete: bool = False
    is_near: bool = False


_UNREMARKABLE = Judgement()


class Arbiter:
    """One for each plant."""

    def __init__(self, safety: Safety) -> None:
        self.safety = safety
        self.stopped = False
        self.paused = False
        """An operator has set the policy aside."""
        self.latched: set[str] = set()
        """The names of limits that were hit, and wait for an operator."""
        self.may_be_latched = False
        """Another controller may hold a latch that has yet to be heard."""
        self.tripped: tuple[Limit, ...] = ()
        """Trips that were hit and have not cleared by their margin."""
        self.values: Values = ()
        """The last that were judged."""
        self._trips = safety.trips
        self._calm: list[tuple[float, float]] = []

    def judge(self, values: Values) -> Judgement:
        """A reading outside its range can trip a limit, and can never clear one."""
        safety, before, self.values = self.safety, self.tripped, values
        if not (safety.limits or safety.ranges) or (not before and self._is_calm(values)):
            return _UNREMARKABLE
        unusable = set(safety.unusable(values))
        blind = [limit for limit in self._trips if limit.source in unusable and not limit.is_hit(values)]
        self.tripped = tripped = tuple(
            limit
            for limit in self._trips
            if limit.is_hit(values) or (limit in before and (limit in blind or not limit.is_clear(values)))
        )
        self.latched.update(limit.name for limit in tripped if limit.latches)
        acting = [limit for limit in tripped if limit.source not in unusable or self._acts_on_fault(limit, blind)]
        is_near = safety.is_near(values)
        # The fallback needs a whole observation, so it cannot guard an incomplete one.
        is_unguarded = bool(unusable) and (is_near or safety.has_when)
        return Judgement(
            acting=acting[0] if acting else None,
            newly_hit=tuple(limit for limit in tripped if limit not in before),
            is_blind=is_unguarded or bool(blind),
            is_incomplete=bool(unusable),
            is_near=is_near,
        )

    def _is_calm(self, values: Values) -> bool:
        if len(self._calm) != len(values):
            self._calm = self.safety.calm_ranges(len(values))
        return all(low <= value <= high for value, (low, high) in zip(values, self._calm, strict=True))

    def _acts_on_fault(self, limit: Limit, blind: list[Limit]) -> bool:
        """A thermometer that fails to −127 must not heat a rig past a limit that cannot see, or that has latched."""
        if limit.latches:
            return all(self._trips.index(other) > self._trips.index(limit) for other in blind)
        return not blind and not self.latched

    def judge_late(self, values: Values) -> tuple[Limit, ...]:
        """A reading that newer ones have overtaken no longer says what to do, but it still latches. Returns those."""
        hit = tuple(limit for limit in self._trips if limit.latches and limit.is_hit(values))
        self.latched.update(limit.name for limit in hit)
        return hit

    def rule(
        self,
        judged: Judgement,
        *,
        failing: bool = False,
        waiting: bool = False,
        has_policy: bool = True,
        when: bool = False,
        has_data: bool = True,
    ) -> Ground:
        """Ask again as more becomes known.

        `failing` is for a bad reading or message, and for the user's code. `when` is the answer of the user's function.
        """
        if self.stopped:
            return Ground.STOP
        if judged.acting:
            return Ground.LIMIT
        if self.latched or self.may_be_latched:
            return Ground.LATCH
        if failing:
            return Ground.FAULT
        if judged.is_blind:
            return Ground.BLIND
        if self.paused and not self.safety.has_fallback:
            return Ground.PAUSE
        if not has_policy and not self.safety.has_fallback:
            return Ground.NO_POLICY
        if waiting:
            return Ground.WAITING
        if judged.is_incomplete:
            return Ground.INCOMPLETE
        if judged.is_near or when:
            return Ground.NEAR_LIMIT
        if self.safety.has_fallback and (self.paused or not (has_policy and has_data)):
            return Ground.NO_DATA
        return POLICY

    def action(self, judged: Judgement, ground: Ground) -> Action:
        """Where neither the policy nor the fallback acts.

        A limit's own action lasts only until it clears: "too cold: heat" must not heat until an operator comes.
        """
        action = judged.acting.action if judged.acting and ground is Ground.LIMIT else self.safety.safe_action
        assert action is not None
        return action
