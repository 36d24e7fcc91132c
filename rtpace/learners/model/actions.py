"""How an actor's outputs become the actions that are imagined, and how the values of those improve it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtpace.core.actions import Box, Choices
from rtpace.core.arrays import Flags, Ints, Records, Singles
from rtpace.core.samples import Chooser

MAX_CANDIDATES = 4
STRAYING = 0.1
"""The share of imagined steps that take another choice than the greedy one."""
SPREADS = (0.05, 0.6)
"""The least and the most by which a continuous action is varied, in half ranges."""
STRIDE = 0.3
OVERSHOOT = 1.2
"""An output may lie so far outside the box, so that full power is not lost to a wobble."""

Actions = NDArray[Any]
"""Indices, or for a box a row of values from −1 to 1 for each dimension. The last axis runs over states."""


class Choosing:
    def __init__(self, choices: Choices) -> None:
        self.outputs = self.kinds = len(choices.names)
        points = np.eye(self.outputs)
        if choices.values is not None and len(set(choices.values)) == self.outputs:
            points = np.array(choices.values)
        spans = np.ptp(points, axis=0)
        self._codes = (2 * (points - points.mean(axis=0)) / np.where(spans, spans, 1)).T.astype(np.float32)

    def taken(self, records: Records) -> Actions:
        return records["action"].astype(np.int64)

    def codes(self, actions: Actions) -> Singles:
        """What the model reads."""
        return np.asarray(self._codes.take(actions, axis=1))

    def kind_of(self, actions: Actions) -> Ints:
        return actions

    def greedy(self, outputs: Singles, allowed: Flags | None) -> Actions:
        return np.asarray((outputs if allowed is None else np.where(allowed, outputs, -np.inf)).argmax(axis=0))

    def candidates(self, outputs: Singles, allowed: Flags | None, rng: np.random.Generator) -> tuple[Actions, Ints]:
        """Some actions for each state, one set after the other and the greedy ones first, and which set to follow."""
        count, columns = min(self.outputs, MAX_CANDIDATES), np.arange(outputs.shape[1])
        greedy = self.greedy(outputs, allowed)
        ranks = rng.random(outputs.shape) + (0 if allowed is None else ~allowed)
        ranks[greedy, columns] = -1
        actions = ranks.argsort(axis=0)[:count]
        if allowed is not None:
            actions = np.where(allowed[actions, columns], actions, greedy)
        return actions.ravel(), np.where(rng.random(len(columns)) < STRAYING, min(1, count - 1), 0)

    def lesson(self, outputs: Singles, actions: Actions, q: Singles) -> Singles:
        """For each action, how much better it was than the greedy one, and then a flag for that one."""
        count, columns = q.shape[0], np.arange(q.shape[1])
        lesson = np.zeros((2 * self.outputs, len(columns)), np.float32)
        lesson[actions.reshape(count, -1), columns] = q - q[0]
        lesson[: self.outputs] /= np.abs(q - q[0]).mean() + 1e-20
        lesson[self.outputs + actions[: len(columns)], columns] = 1
        return lesson

    def errors(self, outputs: Singles, lesson: Singles) -> Singles:
        """A logistic loss for each pair, weighted by what is at stake, so the mean value decides and not the mode."""
        gains, was_greedy = lesson[: self.outputs], lesson[self.outputs :]
        odds = np.tanh((outputs - (outputs * was_greedy).sum(axis=0)) / 2)
        errors: Singles = np.abs(gains) * odds - gains
        errors -= was_greedy * errors.sum(axis=0)
        return errors


class Steering:
    def __init__(self, box: Box) -> None:
        self.outputs = len(box.names)
        self._levels = 3 if self.outputs <= 2 else 2
        self.kinds = self._levels**self.outputs
        self._low, self._span = np.array(box.low), np.subtract(box.high, box.low)

    def taken(self, records: Records) -> Actions:
        shares = (records["action_values"] - self._low) / self._span
        taken = np.ascontiguousarray(2 * shares.T - 1, np.float32)
        # Where the fallback takes over, it is part of the plant: the model learns that our action then does nothing.
        forced = records["chooser"] == Chooser.LIMIT
        taken[:, forced] = np.random.default_rng(0).uniform(-1, 1, (self.outputs, np.count_nonzero(forced)))
        return taken

    def codes(self, actions: Actions) -> Singles:
        return actions * np.float32(1.5)

    def kind_of(self, actions: Actions) -> Ints:
        """Actions of one kind are taken to be equally noisy."""
        levels = ((actions + 1) * (self._levels / 2)).astype(np.int64).clip(0, self._levels - 1)
        kinds: Ints = self._levels ** np.arange(self.outputs) @ levels
        return kinds

    def greedy(self, outputs: Singles, allowed: Flags | None) -> Actions:
        return outputs.clip(-1, 1)

    def candidates(self, outputs: Singles, allowed: Flags | None, rng: np.random.Generator) -> tuple[Actions, Ints]:
        """The greedy action, and one on each side of it."""
        greedy, count = self.greedy(outputs, allowed), outputs.shape[1]
        directions = rng.standard_normal(outputs.shape, np.float32)
        spreads = SPREADS[0] * (SPREADS[1] / SPREADS[0]) ** rng.random(count, np.float32)
        offsets = directions * (spreads / np.sqrt(np.square(directions).mean(axis=0) + 1e-12))
        return np.hstack([greedy, greedy + offsets, greedy - offsets]).clip(-1, 1), np.ones(count, np.int64)

    def lesson(self, outputs: Singles, actions: Actions, q: Singles) -> Singles:
        """The outputs, moved up the slope of Q."""
        _, one, other = np.split(actions, 3, axis=1)
        slopes = (one - other) * ((q[1] - q[2]) / (np.square(one - other).sum(axis=0) + 1e-6))
        is_stuck = (np.abs(outputs) > 1) & (slopes * outputs > 0)
        typical = np.sqrt(np.square(slopes[~is_stuck]).sum() / slopes.size) + 1e-20
        wanted: Singles = outputs + (STRIDE / typical) * slopes
        return np.where(is_stuck, wanted.clip(-OVERSHOOT, OVERSHOOT), wanted)

    def errors(self, outputs: Singles, lesson: Singles) -> Singles:
        return outputs - lesson


Acting = Choosing | Steering
