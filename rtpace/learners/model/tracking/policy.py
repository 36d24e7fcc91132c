"""The policy of a goal: it plans on its model from the recent past, and probes what it does not know yet."""

import copy
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from rtpace.core.actions import Action
from rtpace.core.arrays import Arrays, Flags, Floats, Ids
from rtpace.core.goal.definition import Goal
from rtpace.core.goal.recall import RECALL_STEPS, Recall
from rtpace.core.policy import Outlook, Policy
from rtpace.cython_ext.kernels import stream_key
from rtpace.cython_ext.tracking import Aim, Drive, Reading, Tracker
from rtpace.learners.model.tracking.remarks import remarks_on
from rtpace.learners.model.tracking.strategy import Context, LoopStrategy, arrays_of

TREND_STEPS = 4
LOOK_AHEAD = 3
"""A probe stops if its reading would cross a bound within so many times `TREND_STEPS`, or has gone this far:"""
NEAR_BOUND = 0.6
"""Of the way from where the reading was."""


class _Reader(NamedTuple):
    strategy: LoopStrategy
    tracker: Tracker
    is_probing: bool
    is_nudging: bool
    is_of_use: bool


class TrackingPolicy(Policy):
    doubts_while_learning: ClassVar = True

    def __init__(self, goal: Goal, names: Sequence[str], contexts: int, explores: bool) -> None:
        self.goal, self.names, self.explores = goal, names, explores
        self._window, self.contexts = RECALL_STEPS * len(names), contexts
        self._readers: dict[Context, _Reader] = {}
        self._blank = self._reader(LoopStrategy.blank(goal, len(names)))

    @property
    def strategies(self) -> dict[Context, LoopStrategy]:
        return {context: reader.strategy for context, reader in self._readers.items()}

    @property
    def size(self) -> int:
        """The models of readings."""
        return sum(len(strategy.models) for strategy in self.strategies.values())

    @property
    def outlook(self) -> Outlook:
        strategies = self.strategies.values()
        is_exploring = self.explores and (not strategies or any(one.figures.is_exploring for one in strategies))
        remarks = (remark for one in strategies for remark in remarks_on(one, self.goal, self.names))
        return Outlook(is_exploring, None, tuple(dict.fromkeys(remarks)))

    def new_recall(self) -> Recall:
        return Recall(self.goal, len(self.names))

    def decide(self, inputs: Floats, mask: bytes, bound: float, key: int, sequence: int) -> Action:
        strategy, tracker, is_probing, is_nudging, _ = self._reader_of(inputs)
        if not (is_probing or is_nudging) or sequence > strategy.figures.last_probe:
            return tracker.decide(inputs, mask)
        hold_steps, outputs = int(strategy.figures.hold_steps), len(strategy.probes)
        sides = np.array([_side(key, sequence, hold_steps, at, outputs) for at in range(outputs)])
        imposed = strategy.probes[np.arange(outputs), sides]
        if is_probing and self._nears_a_bound(strategy, inputs):
            imposed = np.where(imposed < 0, imposed, strategy.drives[:, Drive.O_REST])
        count = len(strategy.nudges)
        signs = [1 - 2 * _side(key + 1 & 2**63 - 1, sequence, hold_steps, at, count) for at in range(count)]
        return tracker.decide(inputs, mask, imposed, strategy.nudges * signs)

    def values(self, inputs: Floats) -> Floats:
        """It has none. Decisions come from a plan, and TCE from a twin of the plant."""
        return np.zeros((len(inputs), len(self.goal.levels) or 1))

    def has_data(self, inputs: Floats, actions: Ids, radii: float) -> Flags:
        """Whether it is probing, or has a model that has predicted the last steps well."""
        readers = ((self._reader_of(one), one) for one in np.ascontiguousarray(inputs))
        return np.array([reader.is_of_use and reader.tracker.predicts_well(one) for reader, one in readers], bool)

    def apply(self, arrays: Arrays) -> None:
        strategies = {}
        for number in range(sum(name.endswith(".context") for name in arrays)):
            if (context := arrays[f"{number}.context"]).shape != (self.contexts,):
                raise ValueError("a snapshot for another kind of context")
            strategies[tuple(context.tolist())] = LoopStrategy.read(arrays, number, self._blank.strategy)
        if len(arrays_of(strategies)) != len(arrays):
            raise ValueError("a snapshot with other arrays than this version has")
        if strategies:
            self._readers = {context: self._reader(strategy) for context, strategy in strategies.items()}

    def arrays(self) -> Arrays:
        return arrays_of(self.strategies)

    def copy(self) -> Self:
        """Nothing is ever changed in place."""
        return copy.copy(self)

    def tracker(self, strategy: LoopStrategy, drives: Floats, width: int) -> Tracker:
        levels = np.array(self.goal.levels, float).reshape(-1, len(drives))
        tables = strategy.models, strategy.aims, drives, strategy.starts
        return Tracker(RECALL_STEPS, width, *tables, int(strategy.figures.memory_steps), levels)

    def _reader(self, strategy: LoopStrategy) -> _Reader:
        drives, explores = strategy.drives.copy(), self.explores and bool(strategy.figures.is_exploring)
        ranges = [(one.low, one.high) for one in self.goal.outputs]
        if (drives[:, [Drive.O_LOW, Drive.O_HIGH]] != ranges).any() or strategy.probes.max() > 1:
            raise ValueError("a snapshot for outputs with other ranges")
        if explores:
            bounds = [Drive.O_FLOOR, Drive.O_CEILING]
            drives[:, bounds] = drives[:, bounds].clip(strategy.probes[:, 2:3], strategy.probes[:, 3:])
        is_probing = explores and bool(strategy.is_probed.any())
        is_of_use = is_probing or bool(strategy.has_effect.any())
        tracker = self.tracker(strategy, drives, len(self.names))
        return _Reader(strategy, tracker, is_probing, explores and any(strategy.nudges), is_of_use)

    def _reader_of(self, inputs: Floats) -> _Reader:
        return self._readers.get(tuple(inputs[self._window :].tolist()), self._blank)

    def _nears_a_bound(self, strategy: LoopStrategy, inputs: Floats) -> bool:
        """No model says what a probe does, so it goes by the readings alone."""
        window = inputs[: self._window].reshape(RECALL_STEPS, -1)
        readings = window[~np.isnan(window[:, 0])][:, strategy.models[:, Reading.R_SOURCE].astype(int)]
        first, now = readings[0], readings[-1]
        coming = now + LOOK_AHEAD * (now - readings[max(-1 - TREND_STEPS, -len(readings))])
        for sign, bounds in ((1, strategy.aims[:, Aim.A_HIGH]), (-1, strategy.aims[:, Aim.A_LOW])):
            room = sign * (bounds - first)
            if ((room > 0) & ((sign * (now - first) > NEAR_BOUND * room) | (sign * (coming - first) > room))).any():
                return True
        return False


def _side(key: int, sequence: int, hold_steps: int, signal: int, signals: int) -> int:
    """0 or 1. Each pair of holds has both, so that an integrator goes nowhere, and no two signals change together."""
    pair, half = divmod((sequence + signal * hold_steps // signals) // hold_steps, 2)
    return half ^ (stream_key(key >> 1, signal, pair % 2**31) >> 17 & 1 if pair > 1 or (pair and signal) else 0)
