"""The parts of a model, fitted together."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtpace.core.actions import allowed
from rtpace.core.arrays import Flags, Floats, Ids, Records, Singles
from rtpace.core.learner import Task
from rtpace.learners.model.actions import Acting, Actions
from rtpace.learners.model.network import Network, Trainer, chance
from rtpace.learners.model.world.dynamics import Dynamics
from rtpace.learners.model.world.encoding import Encoding
from rtpace.learners.model.world.evidence import BATCH, PRIOR, Evidence, Stint
from rtpace.learners.model.world.outcomes import Payoffs, examples_of
from rtpace.learners.model.world.relevance import relevant_inputs

RATE = 0.02
HELD_SHARE = 0.3
"""Of the fresh samples, in the first stint."""
HELD_RANGE = (4, 512)
SURPRISE = 8
"""An error of so many times the usual one."""
LEAST_SURPRISE = 0.1


class Sight(NamedTuple):
    """Imagined states, and what is known of them before acting."""

    states: Singles
    features: Singles
    cells: Ids
    gaps: Singles
    """From the cell's centre, in radii."""
    allowed: Flags | None


@dataclass(frozen=True)
class World:
    evidence: Evidence
    dynamics: Dynamics
    outcomes: Payoffs
    masks: Network | None
    """The odds that each action is allowed."""
    is_aimed: bool
    """Some state has been better than another."""

    def look(self, states: Singles, luck: Floats) -> Sight:
        features, flags = self.evidence.encoding.features(states), None
        if self.masks is not None:
            chances = chance(self.masks(features))
            flags = (chances > 0.1 + 0.8 * luck) | (chances == chances.max(axis=0))
        return Sight(states, features, *self.evidence.cells.locate(features), flags)

    def advance(self, sight: Sight, actions: Actions, luck: Floats) -> tuple[Singles, Singles, Singles]:
        """For one or more sets of actions: the states reached, the mean rewards, and the chances of going on."""
        given = self.evidence.question(sight.states, actions)
        return self.dynamics.reached(sight.states, given, sight.cells, actions, luck), *self.outcomes.of(given)

    def surprising_share(self, records: Records, errors: Floats) -> float:
        """Of these real steps: those that began where there is data, and that the model missed by far."""
        evidence, layout, encoding = self.evidence, self.evidence.layout, self.evidence.encoding
        states, reached = (encoding.states(layout.inputs(records, prefix)) for prefix in ("", "next_"))
        given = evidence.question(states, evidence.acting.taken(records))
        misses = np.vstack(
            [
                self.dynamics.misses(given, encoding.moves(states, reached)) * encoding.read[:, None],
                self.outcomes.misses(given, records["reward"]),
            ]
        )
        is_known = evidence.cells.locate(given[: len(encoding.table)])[1] <= 1
        return float(np.mean(is_known & (misses > np.maximum(SURPRISE * errors, LEAST_SURPRISE)).any(axis=0)))

    @property
    def errors(self) -> Floats:
        """The usual ones, of each input and then of the reward."""
        return np.vstack([self.dynamics.errors, [[self.outcomes.error]]])


def fitted(
    task: Task, acting: Acting, records: Records, is_fresh: Flags, earlier: World | None, steps: int, seed: int
) -> Generator[None, None, World]:
    """The first stint holds samples out, to measure errors and relevance. The second reads only what matters."""
    layout, rng = task.layout, np.random.default_rng(seed)
    encoding = Encoding.of(layout.inputs(records), layout.inputs(records, "next_"))
    evidence = Evidence(records, layout, encoding, acting, rng)
    held = rng.permutation(np.flatnonzero(is_fresh & ~evidence.terminated))
    held = held[: min(int(HELD_SHARE * len(held)), HELD_RANGE[1])]
    first = Stint(2 * steps // 3, (RATE, RATE / 3), held if len(held) >= HELD_RANGE[0] else held[:0])
    dynamics = Dynamics(evidence, earlier.dynamics if earlier else None)
    yield from dynamics.fit(first)
    outcomes = _outcomes(task, dynamics, earlier.outcomes if earlier else None)
    yield from outcomes.fit(first)

    relevant, is_aimed = relevant_inputs(dynamics, outcomes, _runs_away(evidence.states, is_fresh))
    if (encoding.read & ~relevant).any():
        evidence = Evidence(records, layout, encoding.reading(relevant), acting, rng)
        dynamics = Dynamics(evidence, dynamics)
        outcomes = _outcomes(task, dynamics, outcomes)
    second = Stint(steps // 3, (RATE / 3, 0.0), held[:0])
    yield from dynamics.fit(second)
    yield from outcomes.fit(second)
    dynamics.file_noise()
    masks = None
    if layout.mask_bytes and not task.spec.box:
        masks = Network.drawn(len(encoding.table), acting.outputs, rng)
        yield from _fit_masks(masks, evidence, Stint(steps, (RATE, 0.0), held[:0]))
    return World(evidence, dynamics, outcomes, masks, is_aimed)


def _outcomes(task: Task, dynamics: Dynamics, earlier: Payoffs | None) -> Payoffs:
    """From features, there is no way back to the observations that a reward function needs."""
    is_known = task.reward is not None and not task.layout.features and not task.spec.box
    examples = examples_of(task.reward, dynamics) if is_known and task.reward else None
    return Payoffs(dynamics.evidence, examples, earlier)


def _runs_away(states: Singles, is_fresh: Flags) -> Flags:
    """Nearly all the fresh values of such an input, an odometer's for one, lie beyond the older ones."""
    if is_fresh.all() or not is_fresh.any():
        return np.zeros(len(states), bool)
    older, fresh = states[:, ~is_fresh], states[:, is_fresh]
    is_beyond = (fresh < older.min(axis=1, keepdims=True)) | (fresh > older.max(axis=1, keepdims=True))
    return np.asarray(is_beyond.mean(axis=1) > 0.9)


def _fit_masks(network: Network, evidence: Evidence, stint: Stint) -> Iterator[None]:
    features, trainer = evidence.given[: len(evidence.encoding.table)], Trainer(network)
    flags = allowed(evidence.records["mask"], evidence.acting.outputs).T
    for batches, rates in evidence.lessons(stint):
        for rows, rate in zip(batches, rates, strict=True):
            errors = chance(network(features.take(rows, axis=1), True)) - flags[:, rows]
            trainer.step(errors / BATCH, rate, 0.01 * PRIOR / len(evidence.records))
        yield
