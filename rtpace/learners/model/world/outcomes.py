"""What a step earns, and whether it ends the episode."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Flags, Floats, Singles
from rtpace.learners.model.network import Network, Trainer, chance
from rtpace.learners.model.world.dynamics import Dynamics
from rtpace.learners.model.world.evidence import BATCH, MIN_ERROR, PRIOR, Evidence, Stint

RUNNING, ENDING, FINAL = range(3)
"""The network's outputs: the reward of a step that goes on, the odds that it ends, and its reward if it does."""
MIN_ENDINGS = 8
"""In a batch, however rare they are. The odds are corrected for that afterwards."""
ENDING_WEIGHT = 10.0
MIN_REWARD_ERROR = 0.1
EXAMPLES = 4096
EXAMPLE_SPREAD = 0.7


class Examples(NamedTuple):
    given: Singles
    rewards: Floats


def examples_of(reward: Callable[[Floats, int, Floats], float], dynamics: Dynamics) -> Examples:
    """What the user's own function pays for imagined steps, around and beyond the real ones."""
    evidence = dynamics.evidence
    encoding, rng, own = evidence.encoding, evidence.rng, slice(evidence.layout.observations)
    states = evidence.states[:, evidence.drawn(EXAMPLES)]
    spreads = EXAMPLE_SPREAD * rng.random(EXAMPLES, np.float32) * np.where(encoding.wraps, 0.3, 1)[:, None]
    states = encoding.possible((states + spreads * rng.standard_normal(states.shape)).astype(np.float32))
    actions = rng.integers(evidence.acting.kinds, size=EXAMPLES)
    given = evidence.question(states, actions)
    reached = encoding.possible(states + dynamics.usual_moves(given))
    steps = zip(encoding.inputs(states)[:, own], actions.tolist(), encoding.inputs(reached)[:, own], strict=True)
    rewards = np.array([reward(*step) for step in steps])
    return Examples(given[:, np.isfinite(rewards)], rewards[np.isfinite(rewards)])


class Payoffs:
    """Rewards are in multiples of `unit`: about what is at stake in one step."""

    def __init__(self, evidence: Evidence, examples: Examples | None, earlier: "Payoffs | None") -> None:
        self.evidence = evidence
        self._given, rewards, self._ends = evidence.given, evidence.records["reward"], evidence.terminated
        if examples is not None:
            self._given, rewards = np.hstack([self._given, examples.given]), np.append(rewards, examples.rewards)
            self._ends = np.append(self._ends, np.zeros(len(examples.rewards), bool))
        self._scale(rewards, self._ends)
        self._endings = np.flatnonzero(self._ends)
        self.can_end = bool(len(self._endings))
        self._batched_endings, self._odds_shift = 0, -math.inf
        if self.can_end:
            share = min(float(evidence.shares[self._endings].sum()), 0.999)
            self._batched_endings = count = min(BATCH // 2, max(MIN_ENDINGS, round(share * BATCH)))
            self._odds_shift = math.log(share / (1 - share) * (BATCH - count) / count)
        self.error: float = 1.0 if earlier is None else earlier.error
        """Of the reward, on samples that were held out, as a share of its deviation."""
        self.network: Network = (
            Network.drawn(len(evidence.given), 3, evidence.rng)
            if earlier is None
            else earlier.network.converted(*evidence.converting(earlier.evidence))
        )

    def _scale(self, rewards: Floats, ends: Flags) -> None:
        running, final = rewards[~ends | ends.all()], rewards[ends | ~ends.any()]
        # Where episodes end, staying alive is worth the running reward, even if that never varies.
        at_stake = max(abs(running.mean()), 0.01 * np.abs(final).max()) if ends.any() else 0.0
        self.is_flat = not (np.ptp(running) or at_stake)
        self.unit = float(max(np.ptp(running), at_stake) or abs(running[0]) or 1.0)
        self.offset = 0.0 if ends.any() else float(running.max())
        """What is taken off every reward. It favours no action unless episodes end, and would swamp what does."""
        running, final, rewards = ((one - self.offset) / self.unit for one in (running, final, rewards))
        self.running_range, self.final_range = ((float(one.min()), float(one.max())) for one in (running, final))
        self._centres = np.array([[running.mean()], [0], [final.mean()]], np.float32)
        self._deviations = np.array([[running.std()], [1], [final.std()]], np.float32)
        head = np.where(ends, FINAL, RUNNING)
        targets = (rewards - self._centres[head, 0]) / np.maximum(self._deviations[head, 0], 1e-6)
        self._targets = targets.astype(np.float32)

    def fit(self, stint: Stint) -> Iterator[None]:
        evidence, network, trainer = self.evidence, self.network, Trainer(self.network)
        real, total, cut, rng = len(evidence.records), len(self._targets), self._batched_endings, evidence.rng
        for batches, rates in evidence.lessons(stint):
            if len(stint.held):
                misses = network(self._given[:, stint.held])[RUNNING] - self._targets[stint.held]
                self.error = float(misses.std()) + MIN_ERROR
            if total > real:
                batches[:, BATCH // 2 :] = rng.integers(real, total, (len(batches), BATCH // 2))
            if cut:
                shares = evidence.shares[self._endings]
                batches[:, :cut] = rng.choice(self._endings, (len(batches), cut), p=shares / shares.sum())
            for rows, rate in zip(batches, rates, strict=True):
                errors, targets = network(self._given.take(rows, axis=1), True), self._targets[rows]
                errors[RUNNING] = (errors[RUNNING] - targets) / max(self.error, MIN_REWARD_ERROR) ** 2
                errors[FINAL] -= targets
                errors[ENDING] = ENDING_WEIGHT * (chance(errors[ENDING]) - self._ends[rows]) * (rows < real) * bool(cut)
                errors[RUNNING, :cut] = errors[FINAL, cut:] = 0
                trainer.step(errors / BATCH, rate, PRIOR / total)
            yield

    def of(self, given: Singles) -> tuple[Singles, Singles]:
        """The mean reward, and the chance that the episode goes on."""
        outputs = self.network(given) * self._deviations + self._centres
        rewards = np.minimum(np.maximum(outputs[RUNNING], self.running_range[0]), self.running_range[1])
        if not self.can_end:
            return rewards, np.ones(len(rewards), np.float32)
        ends = chance(outputs[ENDING] + self._odds_shift)
        rewards += ends * (np.minimum(np.maximum(outputs[FINAL], self.final_range[0]), self.final_range[1]) - rewards)
        return rewards, 1 - ends

    def signals(self, given: Singles) -> Singles:
        """All that makes one step better than another, each on a scale of about 1."""
        outputs = self.network(given)
        ends = chance(outputs[ENDING]) * self.can_end
        is_varied = self._deviations[:, 0] > 1e-6
        return np.stack([outputs[RUNNING] * is_varied[RUNNING], 4 * ends, outputs[FINAL] * is_varied[FINAL] * ends])

    def misses(self, given: Singles, rewards: Floats) -> Floats:
        """As shares of the rewards' deviation."""
        gaps: Floats = np.abs((rewards - self.offset) / self.unit - self.of(given)[0])
        return gaps / max(float(self._deviations[RUNNING, 0]), 0.01)
