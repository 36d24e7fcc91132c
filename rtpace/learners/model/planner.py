"""Value iteration on a model, at the states that imagined episodes pass through.

Each round backs up a few actions in each state. A critic is fitted to the values, and an actor to the best action, so
that a controller is greedy without a search.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Singles, State
from rtpace.core.spec import value_range
from rtpace.learners.model.actions import Actions
from rtpace.learners.model.network import HIDDEN, Network, Trainer
from rtpace.learners.model.world.fitting import Sight, World
from rtpace.learners.saved import Saved

EPISODES = 256
"""Imagined side by side."""
DEPTH = 16
"""Steps of each in a round."""
TRACE = 0.9
"""The share of a backup that is passed on to the step before."""
RESTART = 0.03
"""The chance in each step that an episode starts again from a real state."""
STARTS = 4096
FIRST_SHARE = 0.25
"""Of those, that began a real episode."""
SHAKEN_SHARE = 0.25
"""Of those, that lie only near a real state, since the next episode may start where none has been."""
BATCH = 256
CRITIC_RATE = 0.01
ACTOR_RATE = 0.005
DECAY = 1e-5
"""Slight, but enough to bring back units that have fallen silent."""
LOST = 5
"""Straying farther, the model is no guide."""
CAUTION = 0.1
"""What a step far from all data costs, in the model's units of reward."""


@dataclass
class Solution:
    actor: Network
    critic: Network
    centre: float = 0.0
    spread: float = 1.0
    """A value is the centre, plus the spread times the critic's output."""

    @classmethod
    def fitting(cls, world: World, earlier: "Solution | None") -> "Solution":
        width, rng = len(world.evidence.encoding.table), world.evidence.rng
        actor = Network.fitting(width, world.evidence.acting.outputs, rng, earlier.actor if earlier else None)
        critic = Network.fitting(width, 1, rng, earlier.critic if earlier else None)
        return replace(earlier, actor=actor, critic=critic) if earlier else cls(actor, critic)

    def state(self) -> State:
        actor, critic = ([{"weights": layer} for layer in one.copy().layers] for one in (self.actor, self.critic))
        return {"actor": actor, "critic": critic, "centre": self.centre, "spread": self.spread}

    @classmethod
    def restored(cls, saved: Saved, outputs: int) -> "Solution":
        def network(name: str, last: int) -> Network:
            shapes = (None, HIDDEN), (HIDDEN + 1, HIDDEN), (HIDDEN + 1, last)
            layers = zip(saved.parts(name), shapes, strict=True)
            return Network([layer.array("weights", np.float32, *shape) for layer, shape in layers])

        return cls(network("actor", outputs), network("critic", 1), saved.number("centre"), saved.number("spread"))

    def follow(self, values: Singles) -> None:
        """Move the scale towards that of these, and leave what the critic says as it is."""
        centre = self.centre + 0.3 * (float(values.mean()) - self.centre)
        spread = self.spread + 0.3 * (float(values.std()) + 0.1 - self.spread)
        last = self.critic.layers[-1]
        last *= self.spread / spread
        last[-1] += (self.centre - centre) / spread
        self.centre, self.spread = centre, spread


class _Backup(NamedTuple):
    """One step of every episode."""

    features: Singles
    outputs: Singles
    actions: Actions
    q: Singles
    """A row for each set of actions, the greedy one first."""
    value_reached: Singles
    passed_back: Singles


def starts(world: World, count: int, first_share: float) -> Singles:
    evidence = world.evidence
    rows, firsts = evidence.drawn(count), np.flatnonzero(evidence.records["step"] == 0)
    if len(firsts):
        rows[: int(first_share * count)] = evidence.rng.choice(firsts, int(first_share * count))
    states = evidence.states.take(rows, axis=1)
    states[:, -int(SHAKEN_SHARE * count) :] = evidence.around(states[:, -int(SHAKEN_SHARE * count) :])
    return np.asarray(states)


def caution(sight: Sight) -> Singles:
    return np.asarray(CAUTION * np.minimum(np.maximum(sight.straying - 1.5, 0) / 2, 1))


def lost_value(world: World, steps: float) -> float:
    """Of so many steps, for an episode that has left the data behind."""
    return min(world.rewards.poor * steps, world.endings.spread.lowest if world.endings else np.inf)


def lack(world: World, sight: Sight) -> Singles:
    """Near 0 where there is much data, and up to 1 far from any."""
    nearby = world.evidence.visits[sight.cells] * np.exp(-sight.gaps * sight.gaps)
    lacking: Singles = (1 / (1 + nearby) + np.minimum(np.maximum(sight.gaps - 1, 0) / 4, 1)) / 2
    return lacking


class Iteration:
    """With optimism, a lack of data is worth up to so many units of reward in each step. Without, it costs."""

    def __init__(self, solution: Solution, world: World, gamma: float, optimism: float) -> None:
        self._solution, self._world, self._gamma, self._optimism = solution, world, gamma, optimism
        self._rng, running = world.evidence.rng, world.rewards.spread
        self._starts = starts(world, STARTS, FIRST_SHARE)
        self._states = self._restarted(EPISODES)
        # Until a goal is seen, what moving costs would only keep it from looking for one.
        self._ignores_rewards = optimism > 0 and not world.is_aimed
        lowest, highest = (0.0, 0.0) if self._ignores_rewards else (running.lowest, running.highest)
        self._lowest, self._highest = value_range((lowest - CAUTION, highest + optimism), gamma, False)
        self._lost_value = lost_value(world, 1 / (1 - gamma))
        if world.endings:
            self._lowest = min(self._lowest, world.endings.spread.lowest + min(lowest, 0) / (1 - gamma))
            self._highest = max(self._highest, world.endings.spread.highest + max(highest, 0) / (1 - gamma))

    def improve(self, rounds: int) -> Iterator[None]:
        solution, acting = self._solution, self._world.evidence.acting
        actor, critic = Trainer(solution.actor), Trainer(solution.critic)
        for done in range(rounds):
            backups = [self._back_up() for _ in range(DEPTH)]
            targets = self._values(backups)
            solution.follow(targets)
            targets = (targets - solution.centre) / solution.spread
            features, outputs, actions, q = (
                np.concatenate(part, axis=-1) for part in list(zip(*backups, strict=True))[:4]
            )
            lesson = acting.lesson(outputs, actions.reshape(*actions.shape[:-2], -1), q)
            pace = min(1.0, 0.1 + 1.5 * (1 - (done + 1) / rounds))
            for rows in self._rng.permutation(len(targets)).reshape(-1, BATCH):
                given = features.take(rows, axis=1)
                critic.step((solution.critic(given, True) - targets[rows]) / BATCH, CRITIC_RATE * pace, DECAY)
                errors = acting.errors(solution.actor(given, True), lesson.take(rows, axis=1))
                actor.step(errors / BATCH, ACTOR_RATE * pace, DECAY)
            yield

    def _back_up(self) -> _Backup:
        solution, world, luck = self._solution, self._world, self._rng.random((4, EPISODES))
        sight = world.look(self._states, luck[0])
        outputs = solution.actor(sight.features)
        actions, followed = world.evidence.acting.candidates(outputs, sight.allowed, self._rng)
        reached, rewards, goes_on = world.advance(sight, actions, luck[1])
        values = solution.critic(world.evidence.encoding.features(reached))[0] * solution.spread + solution.centre
        values = np.minimum(np.maximum(values, self._lowest), self._highest)
        q = (self._gamma * goes_on * values + (0 if self._ignores_rewards else rewards)).reshape(-1, EPISODES)
        is_lost = sight.straying > LOST
        if self._optimism:
            q += self._optimism * lack(world, sight)
            q[:, is_lost] = q[0, is_lost]
        else:
            q -= caution(sight)
            q[:, is_lost] = self._lost_value
        picks = followed * EPISODES + np.arange(EPISODES)
        restarts = (luck[2] > goes_on[picks]) | (luck[3] < RESTART) | is_lost
        self._states = reached.take(picks, axis=1)
        self._states[:, restarts] = self._restarted(int(np.count_nonzero(restarts)))
        passed_back = np.float32(self._gamma * TRACE) * ~restarts
        by_set = actions.reshape(*actions.shape[:-1], -1, EPISODES)
        return _Backup(sight.features, outputs, by_set, q, values[picks], passed_back)

    def _values(self, backups: list[_Backup]) -> Singles:
        """The greedy Q, corrected by how far the critic was from the backup in the state that followed."""
        values = np.array([backup.q[0] for backup in backups])
        for step, backup in reversed(list(enumerate(backups[:-1]))):
            values[step] += backup.passed_back * (values[step + 1] - backup.value_reached)
        return values.ravel().clip(self._lowest, self._highest)

    def _restarted(self, count: int) -> Singles:
        return self._starts.take(self._rng.integers(STARTS, size=count), axis=1)
