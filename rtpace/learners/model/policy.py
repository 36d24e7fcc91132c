"""What the model learner publishes, and the policy that reads it."""

import copy
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rtpace.core.actions import MAX_ACTIONS, Action, Box
from rtpace.core.arrays import Arrays, Flags, Floats, Ids, Singles
from rtpace.core.policy import Outlook, Policy
from rtpace.cython_ext.networks import Actors, Perceptron

DITHER = 0.3
"""At full optimism: the share of choices that are random, or of half its range by which a value is varied."""
NETWORKS = ("actor", "critic", "explorer")
RANK_SHARE = 1e-3
MAX_GROUPS = 10_000
_GROUP = re.compile(r"0|[1-9][0-9]{0,3}")
"""A run has fewer groups than that, and each number is exact in an exported `int` or `float`."""


class Figures(NamedTuple):
    value_centre: float = 0.0
    value_spread: float = 0.0
    """A value is the centre, plus the spread times the critic's output."""
    radius: float = 0.0
    """Of a cell."""
    optimism: float = 1.0
    """0 once it has settled."""
    predicted_return: float = math.nan
    due: float = 0.0
    """The count of samples at which to plan again, or 0 before the first plan."""
    forgotten: float = 0.0
    exploring_from: float = 0.0
    planned: float = 0.0
    """These three count samples too. The last is the count at the last plan."""

    @property
    def are_sound(self) -> bool:
        is_finite = all(map(math.isfinite, self._replace(predicted_return=0.0)))
        return is_finite and 0 <= self.optimism <= 1 and min(self.radius, self.forgotten) >= 0


@dataclass(frozen=True)
class Strategy:
    """All that is published for one group of plants."""

    features: Floats
    actor: list[Singles]
    """The one to deploy."""
    critic: list[Singles]
    explorer: list[Singles]
    centres: Singles
    """Of the cells that hold data."""
    figures: Figures

    @classmethod
    def blank(cls, outputs: int) -> Self:
        actor, critic = (
            [np.zeros(shape, np.float32) for shape in ((1, 1), (2, 1), (2, last))] for last in (outputs, 1)
        )
        return cls(np.zeros((0, 5)), actor, critic, actor, np.zeros((0, 0), np.float32), Figures())

    @classmethod
    def read(cls, arrays: Arrays, group: int) -> Self:
        def part(name: str, kind: type, dimensions: int = 2) -> np.ndarray:
            if (array := arrays.get(f"{group}.{name}")) is None:
                raise ValueError(f"a snapshot without the array {name} of group {group}")
            is_shaped = array.dtype == kind and array.ndim == dimensions and array.size
            if not is_shaped or (dimensions > 1 and not np.isfinite(array).all()):
                raise ValueError(f"a snapshot whose array {name} is damaged")
            return np.array(array, order="C")

        if len(numbers := part("figures", np.float64, 1)) != len(Figures._fields):
            raise ValueError("a snapshot with other figures than this version has")
        if not (figures := Figures(*numbers.tolist())).are_sound:
            raise ValueError(f"a snapshot with impossible {figures}")
        actor, critic, explorer = ([part(f"{name}{at}", np.float32) for at in range(3)] for name in NETWORKS)
        features, centres = part("features", np.float64), part("centres", np.float32)
        return cls(features, actor, critic, explorer, centres, figures)

    def arrays(self, group: int) -> Arrays:
        layers = {f"{name}{at}": layer for name in NETWORKS for at, layer in enumerate(getattr(self, name))}
        own = {"features": self.features, **layers, "centres": self.centres, "figures": np.array(self.figures, float)}
        return {f"{group}.{name}": array for name, array in own.items()}


class _Reader(NamedTuple):
    strategy: Strategy
    actor: Perceptron
    critic: Perceptron
    dither: float


class NetworkPolicy(Policy):
    """With `is_grouped`, the last input says whose strategy to follow. A group without one acts at random."""

    def __init__(self, inputs: int, outputs: int, box: Box | None, is_grouped: bool, explores: bool) -> None:
        sides = zip(box.low, box.high, strict=True) if box else ()
        if not (0 < outputs <= MAX_ACTIONS and all(-math.inf < low <= high < math.inf for low, high in sides)):
            raise ValueError("a recipe with impossible actions")
        self.inputs, self.outputs, self.box, self.is_grouped, self.explores = inputs, outputs, box, is_grouped, explores
        self._blank = self._reader(Strategy.blank(outputs)).actor
        self._follow({})

    @property
    def strategies(self) -> dict[int, Strategy]:
        return {group: reader.strategy for group, reader in self._readers.items()}

    @property
    def size(self) -> int:
        return sum(len(strategy.centres) for strategy in self.strategies.values())

    @property
    def outlook(self) -> Outlook:
        figures = [strategy.figures for strategy in self.strategies.values()]
        returns = [one.predicted_return for one in figures if math.isfinite(one.predicted_return)]
        is_exploring = self.explores and (not figures or any(one.optimism for one in figures))
        return Outlook(is_exploring, sum(returns) / len(returns) if returns else None)

    @property
    def kernel(self) -> Actors:
        return self._actors

    def decide(self, inputs: Floats, mask: bytes, bound: float, key: int, sequence: int) -> Action:
        return self._actors.decide(inputs, mask, bound, key, sequence)

    def values(self, inputs: Floats) -> Floats:
        """Only the best action has a value of its own. The others lie just below it, in the actor's order."""
        q = np.zeros((len(inputs), 1 if self.box else self.outputs))
        for (strategy, actor, critic, _), rows, own in self._parts(inputs):
            outputs = critic.results(own).astype(float)
            if self.box is None:
                scores = actor.results(own).astype(float)
                outputs = outputs + RANK_SHARE * (scores - scores.max(axis=1, keepdims=True))
            q[rows] = strategy.figures.value_centre + strategy.figures.value_spread * outputs
        return q

    def has_data(self, inputs: Floats, actions: Ids, radii: float) -> Flags:
        flags = np.zeros(len(inputs), bool)
        for (strategy, actor, _, _), rows, own in self._parts(inputs):
            flags[rows] = actor.is_near(own, strategy.centres, radii * strategy.figures.radius)
        return flags

    def apply(self, arrays: Arrays) -> None:
        groups = {name.partition(".")[0] for name in arrays}
        if not all(_GROUP.fullmatch(group) and (self.is_grouped or group == "0") for group in groups):
            raise ValueError("a snapshot for a group of plants that cannot exist")
        strategies = {group: Strategy.read(arrays, group) for group in sorted(map(int, groups))}
        if len(arrays_of(strategies)) != len(arrays):
            raise ValueError("a snapshot with other arrays than this version has")
        if strategies:
            self._follow(strategies)

    def arrays(self) -> Arrays:
        return arrays_of(self.strategies)

    def copy(self) -> Self:
        """Nothing is ever changed in place."""
        return copy.copy(self)

    def _follow(self, strategies: dict[int, Strategy]) -> None:
        readers = {group: self._reader(strategy) for group, strategy in strategies.items()}
        by_group = {group: (reader.actor, reader.dither) for group, reader in readers.items()}
        self._readers, self._actors = readers, Actors(by_group, (self._blank, 1.0), self.is_grouped, self.box)

    def _reader(self, strategy: Strategy) -> _Reader:
        optimism = strategy.figures.optimism if self.explores else 0.0
        actor, critic, explorer = (Perceptron(self.inputs, strategy.features, *getattr(strategy, n)) for n in NETWORKS)
        widths = actor.outputs, critic.outputs, explorer.outputs, strategy.centres.shape[1]
        if widths != (self.outputs, 1, self.outputs, len(strategy.features)):
            raise ValueError("a snapshot whose networks do not fit the plant")
        return _Reader(strategy, explorer if optimism else actor, critic, DITHER * optimism)

    def _parts(self, inputs: Floats) -> Iterator[tuple[_Reader, Flags, Floats]]:
        for group, reader in self._readers.items():
            rows = inputs[:, -1] == group if self.is_grouped else np.ones(len(inputs), bool)
            yield reader, rows, np.ascontiguousarray(inputs[rows])


def arrays_of(strategies: dict[int, Strategy]) -> Arrays:
    return {name: array for group, one in strategies.items() for name, array in one.arrays(group).items()}
