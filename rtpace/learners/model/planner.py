"""Value iteration on a model, at the states that imagined episodes pass through.

Each round backs up a few actions in each state. A critic is fitted to the values, and an actor to the best action, so
that a controller is greedy without a search.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Singles
from rtpace.core.spec import value_range
from rtpace.learners.model.actions import Actions
from rtpace.learners.model.network import Network, Trainer
from rtpace.learners.model.world.fitting import Sight, World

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
BATCH = 256
CRITIC_RATE = 0.01
ACTOR_RATE = 0.005
CAUTION = 0.1
"""What a step far from all data costs, in the model's units of reward."""


@dataclass
class Solution:
    actor: Network
    critic: Network
    centre: float = 0.0
    spread: float = 1.0
    """A value is the centre, plus the spread times the critic's output."""

    def converted(self, old: Singles, new: Singles) -> "Solution":
        return replace(self, actor=self.actor.converted(old, new), critic=self.critic.converted(old, new))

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
    return np.asarray(evidence.states.take(rows, axis=1))


def caution(sight: Sight) -> Singles:
    return np.asarray(CAUTION * np.minimum(np.maximum(sight.gaps - 1.5, 0) / 2, 1))


def lack(world: World, sight: Sight) -> Singles:
    """Near 0 where there is much data, and up to 1 far from any."""
    nearby = world.evidence.visits[sight.cells] * np.exp(-sight.gaps * sight.gaps)
    lacking: Singles = (1 / (1 + nearby) + np.minimum(np.maximum(sight.gaps - 1, 0) / 4, 1)) / 2
    return lacking


class Iteration:
    """With optimism, a lack of data is worth up to so many units of reward in each step. Without, it costs."""

    def __init__(self, plan: Solution, world: World, gamma: float, optimism: float) -> None:
        self._plan, self._world, self._gamma, self._optimism = plan, world, gamma, optimism
        self._rng, outcomes = world.evidence.rng, world.outcomes
        self._starts = starts(world, STARTS, FIRST_SHARE)
        self._states = self._restarted(EPISODES)
        # Until a goal is seen, what moving costs would only keep it from looking for one.
        self._ignores_rewards = optimism > 0 and not world.is_aimed
        lowest, highest = (0.0, 0.0) if self._ignores_rewards else outcomes.running_range
        self._lowest, self._highest = value_range((lowest - CAUTION, highest + optimism), gamma, False)
        if outcomes.can_end:
            self._lowest = min(self._lowest, outcomes.final_range[0] + min(lowest, 0) / (1 - gamma))
            self._highest = max(self._highest, outcomes.final_range[1] + max(highest, 0) / (1 - gamma))

    def improve(self, rounds: int) -> Iterator[None]:
        plan, acting = self._plan, self._world.evidence.acting
        actor, critic = Trainer(plan.actor), Trainer(plan.critic)
        for done in range(rounds):
            backups = [self._back_up() for _ in range(DEPTH)]
            targets = self._values(backups)
            plan.follow(targets)
            targets = (targets - plan.centre) / plan.spread
            features, outputs, actions, q = (
                np.concatenate(part, axis=-1) for part in list(zip(*backups, strict=True))[:4]
            )
            lesson = acting.lesson(outputs, actions.reshape(*actions.shape[:-2], -1), q)
            pace = min(1.0, 0.1 + 1.5 * (1 - (done + 1) / rounds))
            for rows in self._rng.permutation(len(targets)).reshape(-1, BATCH):
                given = features.take(rows, axis=1)
                critic.step((plan.critic(given, True) - targets[rows]) / BATCH, CRITIC_RATE * pace)
                errors = acting.errors(plan.actor(given, True), lesson.take(rows, axis=1))
                actor.step(errors / BATCH, ACTOR_RATE * pace)
            yield

    def _back_up(self) -> _Backup:
        plan, world, luck = self._plan, self._world, self._rng.random((4, EPISODES))
        sight = world.look(self._states, luck[0])
        outputs = plan.actor(sight.features)
        actions, followed = world.evidence.acting.candidates(outputs, sight.allowed, self._rng)
        reached, rewards, goes_on = world.advance(sight, actions, luck[1])
        values = plan.critic(world.evidence.encoding.features(reached))[0] * plan.spread + plan.centre
        values = np.minimum(np.maximum(values, self._lowest), self._highest)
        q = (self._gamma * goes_on * values + (0 if self._ignores_rewards else rewards)).reshape(-1, EPISODES)
        q += self._optimism * lack(world, sight) if self._optimism else -caution(sight)
        picks = followed * EPISODES + np.arange(EPISODES)
        restarts = (luck[2] > goes_on[picks]) | (luck[3] < RESTART)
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
