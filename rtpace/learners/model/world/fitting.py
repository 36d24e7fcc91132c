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
from rtpace.learners.model.world.noise import Noise
from rtpace.learners.model.world.payoffs import Endings, Rewards
from rtpace.learners.model.world.relevance import relevant_inputs

RATE = 0.02
LEAST_REACH = 0.35
HELD_SHARE = 0.3
"""Of the fresh samples, in the first stint."""
HELD_RANGE = (4, 512)


class Sight(NamedTuple):
    """Imagined states, and what is known of them before acting."""

    states: Singles
    features: Singles
    cells: Ids
    gaps: Singles
    """From the cell's centre, in radii."""
    straying: Singles
    """The same in radii of at least `LEAST_REACH`, since a model reaches no less far as its data grows denser."""
    allowed: Flags | None


@dataclass(frozen=True)
class World:
    evidence: Evidence
    dynamics: Dynamics
    noise: Noise
    rewards: Rewards
    endings: Endings | None
    """None until an episode has terminated."""
    masks: Network | None
    """The odds that each action is allowed."""
    is_aimed: bool
    """Some state has been better than another."""

    def look(self, states: Singles, luck: Floats) -> Sight:
        features, flags = self.evidence.encoding.features(states), None
        if self.masks is not None:
            chances = chance(self.masks(features))
            flags = (chances > 0.1 + 0.8 * luck) | (chances == chances.max(axis=0))
        cells, gaps = self.evidence.cells.locate(features)
        return Sight(states, features, cells, gaps, gaps * min(1.0, self.evidence.cells.radius / LEAST_REACH), flags)

    def advance(self, sight: Sight, actions: Actions, luck: Floats) -> tuple[Singles, Singles, Singles]:
        """For one or more sets of actions: the states reached, the mean rewards, and the chances of going on."""
        given = self.evidence.question(sight.states, actions)
        reached, count = self.dynamics.moves(given) + self.noise.drawn(given, sight.cells, actions, luck), len(luck)
        reached.reshape(len(reached), -1, count)[:] += sight.states[:, None]
        rewards = self.rewards.of(given, self.evidence.encoding.features(self.evidence.encoding.possible(reached)))
        if self.endings is None:
            return reached, rewards, np.ones_like(rewards)
        ends, final = self.endings.of(given, sight.features)
        return reached, rewards + ends * (final - rewards), 1 - ends

    def misses(self, records: Records, predicting: "World") -> Floats:
        """How far a model is from these real steps, in each input and then the reward, on this one's scales."""
        evidence, paid = predicting.evidence, records["reward"]
        states, reached = (evidence.encoding.states(evidence.layout.inputs(records, at)) for at in ("", "next_"))
        given = evidence.question(states, evidence.acting.taken(records))
        encoding, rewards = self.evidence.encoding, predicting.rewards
        predicted = encoding.states(evidence.encoding.inputs(states + predicting.dynamics.moves(given)))
        in_moves = encoding.moves(predicted, encoding.states(evidence.layout.inputs(records, "next_")))
        in_reward = (rewards.in_units(paid) - rewards.of(given, evidence.encoding.features(reached))) * rewards.unit
        in_reward /= self.rewards.unit * max(self.rewards.spread.deviation, 0.01)
        is_judged = (encoding.read & (encoding.spacings == 0))[:, None]
        misses = np.abs(np.vstack([self.dynamics.in_units(in_moves) * is_judged, in_reward]))
        return np.where(records["terminated"], 0.0, misses)

    def usual_misses(self, records: Records) -> tuple[Floats, Flags]:
        """What they should be, and which of the steps began where there is data."""
        evidence = self.evidence
        states = evidence.encoding.states(evidence.layout.inputs(records))
        given = evidence.question(states, evidence.acting.taken(records))
        in_moves = np.maximum(self.dynamics.in_units(self.noise.sizes(given)), self.dynamics.errors)
        is_known = evidence.cells.locate(given[: len(evidence.encoding.table)])[1] <= 1
        return np.vstack([in_moves, np.full(len(records), self.rewards.error)]), is_known


def fitted(
    task: Task, acting: Acting, records: Records, is_fresh: Flags, earlier: World | None, steps: int, seed: list[int]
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
    # From features, there is no way back to the observations that a reward function needs.
    function = None if layout.features or task.spec.box else task.reward
    rewards = Rewards(dynamics, function, earlier.rewards if earlier else None)
    yield from rewards.fit(first)
    endings = (
        Endings(rewards, task.settings.gamma, earlier.endings if earlier else None)
        if evidence.terminated.any()
        else None
    )
    yield from endings.fit(first) if endings else ()

    runs_away = _runs_away(evidence.states, is_fresh)
    relevant, is_aimed = relevant_inputs(dynamics, rewards, endings, first.held, runs_away)
    if (encoding.read & ~relevant).any():
        evidence = Evidence(records, layout, encoding.reading(relevant), acting, rng)
        dynamics = Dynamics(evidence, dynamics)
        rewards = Rewards(dynamics, function, rewards)
        endings = endings and Endings(rewards, task.settings.gamma, endings)
    for part in (dynamics, rewards, endings):
        yield from part.fit(Stint(steps // 3, (RATE / 3, 0.0), held[:0])) if part else ()
    noise = Noise(dynamics)
    yield from noise.fit(Stint(steps // 3, (RATE, 0.0), held[:0]))
    masks = None
    if layout.mask_bytes and not task.spec.box:
        masks = Network.fitting(len(encoding.table), acting.outputs, rng)
        yield from _fit_masks(masks, evidence, Stint(steps, (RATE, 0.0), held[:0]))
    return World(evidence, dynamics, noise, rewards, endings, masks, is_aimed)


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
