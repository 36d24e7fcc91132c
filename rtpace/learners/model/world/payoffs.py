"""What a step earns, and whether it ends the episode. The unit of reward is what is at stake in one step."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Floats, Singles
from rtpace.learners.model.network import Network, Trainer, chance
from rtpace.learners.model.world.coverage import Cells
from rtpace.learners.model.world.dynamics import Dynamics
from rtpace.learners.model.world.evidence import BATCH, MIN_ERROR, PRIOR, Stint

MIN_ENDINGS = 8
"""In a batch, however rare they are. The odds are corrected for that afterwards."""
ENDING_WEIGHT = 10.0
MIN_REWARD_ERROR = 0.1
GOAL_RADII = 2.5
MAX_JOLT = 10
POTENTIAL_SCALE = 5
EXAMPLES = 4096

RewardFunction = Callable[[Floats, int, Floats], float]


class _Spread(NamedTuple):
    """Between rewards and a network's output."""

    mean: float
    deviation: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, rewards: Floats) -> "_Spread":
        return cls(*(float(one) for one in (rewards.mean(), rewards.std(), rewards.min(), rewards.max())))

    def targets(self, rewards: Floats) -> Singles:
        return ((rewards - self.mean) / max(self.deviation, 1e-6)).astype(np.float32)

    def rewards(self, outputs: Singles) -> Singles:
        return np.minimum(np.maximum(outputs * self.deviation + self.mean, self.lowest), self.highest)


class Rewards:
    """Of steps that go on: one term for the state and the action, plus the rise of a potential from state to state.

    So an imagined step is paid for where it led, and errors in the potential cancel around any loop.
    """

    def __init__(self, dynamics: Dynamics, function: RewardFunction | None, earlier: "Rewards | None") -> None:
        self.evidence = evidence = dynamics.evidence
        encoding, rng, paid = evidence.encoding, evidence.rng, evidence.records["reward"]
        self._given, self._reached = evidence.given, encoding.features(evidence.states + evidence.moves)
        running, final = paid[evidence.going_on], paid[evidence.terminated]
        # A jolt comes with a reward that is hard to predict, and must not outweigh all the quiet steps.
        moves = dynamics.in_units(evidence.moves)[encoding.read]
        jolts = np.square(moves).sum(axis=0) / max(1, len(moves))
        self._weights = 1 / (0.3 + np.minimum(jolts, MAX_JOLT))
        if function is not None:
            given, reached, known = _examples(function, dynamics)
            self._given, self._reached = np.hstack([self._given, given]), np.hstack([self._reached, reached])
            self._weights = np.append(self._weights, np.ones(len(known), np.float32))
            paid, running = np.append(paid, known), np.append(running, known)
        span = np.ptp(running)
        at_stake = span and span * min(1, 4 * (running / span).std())  # the squares of tiny rewards would be 0
        if len(final):  # staying alive is then worth the running reward, even if that never varies
            at_stake = max(at_stake, abs(running.mean()), 0.01 * np.abs(final).max())
        self.is_flat, self.unit = not at_stake, float(at_stake or abs(running[0]) or 1.0)
        self.offset = 0.0 if len(final) else float(running.max())
        """What is taken off every reward. It favours no action unless episodes end, and would swamp what does."""
        self.spread = _Spread.of(self.in_units(running))
        self._targets = self.spread.targets(self.in_units(paid))
        drawn = evidence.records[evidence.drawn(1024)]
        self.poor = float(np.quantile(self.in_units(np.append(drawn["reward"][~drawn["terminated"]], running[0])), 0.1))
        self.error: float = 1.0 if earlier is None else earlier.error
        """On samples that were held out, as a share of the rewards' deviation."""
        self.network: Network = Network.fitting(len(self._given), 1, rng, earlier.network if earlier else None)
        self.potential: Network = Network.fitting(len(self._reached), 1, rng, earlier.potential if earlier else None)

    def fit(self, stint: Stint) -> Iterator[None]:
        evidence, trainers = self.evidence, (Trainer(self.network), Trainer(self.potential))
        real, total, held = len(evidence.records), len(self._targets), stint.held
        for batches, rates in evidence.lessons(stint, evidence.going_on) if self.spread.deviation else ():
            if len(held):
                misses = self._outputs(self._given[:, held], self._reached[:, held]) - self._targets[held]
                self.error = float(misses.std()) + MIN_ERROR
            if total > real:
                batches[:, BATCH // 2 :] = evidence.rng.integers(real, total, (len(batches), BATCH // 2))
            precision = 1 / (BATCH * max(self.error, MIN_REWARD_ERROR) ** 2)
            for rows, rate in zip(batches, rates, strict=True):
                outputs = self._outputs(self._given.take(rows, axis=1), self._reached.take(rows, axis=1), True)
                errors = precision * self._weights[rows] * (outputs - self._targets[rows])
                trainers[0].step(errors, rate, PRIOR / total)
                trainers[1].step(POTENTIAL_SCALE * np.hstack([-errors, errors]), rate, PRIOR / total)
            yield

    def of(self, given: Singles, reached: Singles) -> Singles:
        """`reached` holds features."""
        if not self.spread.deviation:
            return np.full(given.shape[1], self.spread.mean, np.float32)
        return self.spread.rewards(self._outputs(given, reached)[0])

    def in_units(self, rewards: Floats) -> Floats:
        return (rewards - self.offset) / self.unit

    def _outputs(self, given: Singles, reached: Singles, keeps_slopes: bool = False) -> Singles:
        potentials, count = self.potential(np.hstack([given[: len(reached)], reached]), keeps_slopes), given.shape[1]
        return self.network(given, keeps_slopes) + POTENTIAL_SCALE * (potentials[:, count:] - potentials[:, :count])


def _examples(function: RewardFunction, dynamics: Dynamics) -> tuple[Singles, Singles, Floats]:
    """Imagined steps, around and beyond the real ones, and what the user's own function pays for them."""
    evidence = dynamics.evidence
    encoding, rng = evidence.encoding, evidence.rng
    states = evidence.around(evidence.states[:, evidence.drawn(EXAMPLES)])
    actions = rng.integers(evidence.acting.kinds, size=EXAMPLES)
    given = evidence.question(states, actions)
    reached = encoding.possible(states + dynamics.moves(given))
    before, after = (evidence.observed(one) for one in (states, reached))
    paid = np.array([function(*step) for step in zip(before, actions.tolist(), after, strict=True)])
    is_known = np.isfinite(paid)
    return given[:, is_known], encoding.features(reached[:, is_known]), paid[is_known]


class Endings:
    """The odds that a step ends its episode, and its reward if it does.

    It does not read the move. A crash shows in the move, and the dynamics may not be able to imagine one.
    """

    def __init__(self, rewards: Rewards, gamma: float, earlier: "Endings | None") -> None:
        self.evidence = evidence = rewards.evidence
        self._rows, paid = np.flatnonzero(evidence.terminated), rewards.in_units(evidence.records["reward"])
        self.spread = _Spread.of(paid[self._rows])
        self._targets = self.spread.targets(paid) * evidence.terminated
        self._going_on = rewards.spread.mean / (1 - gamma)
        welcome = evidence.given[: len(evidence.encoding.table), evidence.terminated & (paid > self._going_on)]
        self._goals = Cells.over(welcome, evidence.rng, 1, evidence.cells.radius) if welcome.size else None
        share = min(float(evidence.shares[self._rows].sum()), 0.999)
        self._batched = count = min(BATCH // 2, max(MIN_ENDINGS, round(share * BATCH)))
        self._odds_shift = math.log(share / (1 - share) * (BATCH - count) / count)
        self.network: Network = Network.fitting(
            len(evidence.given), 2, evidence.rng, earlier.network if earlier else None
        )

    def fit(self, stint: Stint) -> Iterator[None]:
        evidence, network, trainer = self.evidence, self.network, Trainer(self.network)
        shares = evidence.shares[self._rows] / evidence.shares[self._rows].sum()
        for batches, rates in evidence.lessons(stint, evidence.going_on):
            batches[:, : self._batched] = evidence.rng.choice(self._rows, (len(batches), self._batched), p=shares)
            for rows, rate in zip(batches, rates, strict=True):
                (odds, paid), ends = network(evidence.given.take(rows, axis=1), True), evidence.terminated[rows]
                errors = np.stack([ENDING_WEIGHT * (chance(odds) - ends), (paid - self._targets[rows]) * ends])
                trainer.step(errors / BATCH, rate, PRIOR / len(evidence.records))
            yield

    def of(self, given: Singles, features: Singles) -> tuple[Singles, Singles]:
        """The chance of an end, and its reward. `given` holds one or more sets of actions for the same `features`.

        A welcome end is believed only near a real one, or a planner would find every place where the network errs.
        """
        odds, paid = self.network(given)
        ends, final = chance(odds + self._odds_shift), self.spread.rewards(paid)
        if self._goals is not None:
            is_far = np.tile(self._goals.locate(features)[1] > GOAL_RADII, len(ends) // features.shape[1])
            ends[is_far & (final > self._going_on)] = 0
        return ends, final
