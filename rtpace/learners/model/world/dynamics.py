"""Where a step usually leads."""

from collections.abc import Iterator

import numpy as np

from rtpace.core.arrays import Singles
from rtpace.learners.model.network import Network, Trainer
from rtpace.learners.model.world.evidence import BATCH, MIN_ERROR, PRIOR, Evidence, Stint

MAX_MOVE = 20
"""In typical ones."""


class Dynamics:
    def __init__(self, evidence: Evidence, earlier: "Dynamics | None") -> None:
        self.evidence = evidence
        self.units = np.sqrt(np.square(evidence.moves) @ evidence.shares)[:, None].astype(np.float32)
        """The typical move of each input."""
        self.errors: Singles = np.ones_like(self.units) if earlier is None else earlier.errors
        """On samples that were held out, as shares of those."""
        self.network: Network = Network.fitting(
            len(evidence.given), len(self.units), evidence.rng, earlier.network if earlier else None
        )

    def fit(self, stint: Stint) -> Iterator[None]:
        """The loss grows slowly for large errors, so a rare jump shows as noise and does not shift the rest."""
        evidence, network, trainer = self.evidence, self.network, Trainer(self.network)
        targets, decay = self.in_units(evidence.moves), PRIOR / len(evidence.records)
        is_switch = evidence.encoding.spacings[:, None] > 0
        softness = np.where(is_switch, 0, 0.25).astype(np.float32)  # a switch needs its mean
        for batches, rates in evidence.lessons(stint):
            if len(stint.held):
                misses = self.misses(evidence.given[:, stint.held], evidence.moves[:, stint.held])
                self.errors = misses.mean(axis=1, keepdims=True) + MIN_ERROR
            usual = np.where(softness, self.errors, 0.5)
            for rows, rate in zip(batches, rates, strict=True):
                misses = (network(evidence.given.take(rows, axis=1), True) - targets.take(rows, axis=1)) / usual
                trainer.step(misses / (np.sqrt(1 + softness * misses * misses) * usual * BATCH), rate, decay)
            yield

    def moves(self, given: Singles) -> Singles:
        return np.asarray(self.network(given).clip(-MAX_MOVE, MAX_MOVE) * self.units)

    def misses(self, given: Singles, moves: Singles) -> Singles:
        """As shares of a typical move."""
        return np.abs(self.in_units(moves - self.moves(given)))

    def in_units(self, moves: Singles) -> Singles:
        return moves / np.where(self.units > 0, self.units, 1)
