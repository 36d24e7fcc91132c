"""Where a step leads: a network for the usual move, and real steps' departures from it for the noise."""

from collections.abc import Iterator

import numpy as np

from rtpace.core.arrays import Floats, Ids, Singles
from rtpace.learners.model.actions import Actions
from rtpace.learners.model.network import Network, Trainer
from rtpace.learners.model.world.evidence import BATCH, MIN_ERROR, PRIOR, Evidence, Stint, parts

MAX_MOVE = 20
"""In typical ones."""
MIN_RESIDUALS = 4


class Dynamics:
    def __init__(self, evidence: Evidence, earlier: "Dynamics | None") -> None:
        self.evidence = evidence
        self._units = np.sqrt(np.square(evidence.moves) @ evidence.shares)[:, None].astype(np.float32)
        self.errors: Singles = np.ones_like(self._units) if earlier is None else earlier.errors
        """For each input, on samples that were held out, as a share of its typical move."""
        self.network: Network = (
            Network.drawn(len(evidence.given), len(evidence.states), evidence.rng)
            if earlier is None
            else earlier.network.converted(*evidence.converting(earlier.evidence))
        )

    def fit(self, stint: Stint) -> Iterator[None]:
        """The loss grows slowly for large errors, so a rare jump shows as noise and does not shift the rest."""
        evidence, network, trainer = self.evidence, self.network, Trainer(self.network)
        targets, decay = self._in_units(evidence.moves), PRIOR / len(evidence.records)
        for batches, rates in evidence.lessons(stint):
            if len(stint.held):
                misses = network(evidence.given[:, stint.held]) - targets[:, stint.held]
                self.errors = np.abs(misses).mean(axis=1, keepdims=True) + MIN_ERROR
            for rows, rate in zip(batches, rates, strict=True):
                misses = (network(evidence.given.take(rows, axis=1), True) - targets.take(rows, axis=1)) / self.errors
                trainer.step(misses / (np.sqrt(1 + misses * misses / 4) * self.errors * BATCH), rate, decay)
            yield

    def usual_moves(self, given: Singles) -> Singles:
        return np.asarray(self.network(given).clip(-MAX_MOVE, MAX_MOVE) * self._units)

    def misses(self, given: Singles, moves: Singles) -> Singles:
        """As shares of a typical move."""
        return np.abs(self._in_units(moves - self.usual_moves(given)))

    def file_noise(self) -> None:
        """Sort what the network missed by cell and kind of action. Drawn from there, noise keeps its true shape."""
        evidence, kinds = self.evidence, self.evidence.acting.kinds
        rows = evidence.going_on
        keys = evidence.cell_of[rows] * kinds + evidence.acting.kind_of(evidence.actions[..., rows])
        rows = rows[np.argsort(keys, kind="stable")]
        usual = np.hstack([self.usual_moves(evidence.given[:, rows[part]]) for part in parts(len(rows))])
        self._residuals = np.ascontiguousarray(np.pad(evidence.moves[:, rows] - usual, ((0, 0), (0, 1))))
        counts = np.bincount(keys, minlength=len(evidence.visits) * kinds).reshape(-1, kinds)
        starts = (counts.cumsum() - counts.ravel()).reshape(-1, kinds)
        are_few = counts < MIN_RESIDUALS  # then those of the whole cell serve, and in an empty one the padding
        self._counts = np.where(are_few, counts.sum(axis=1, keepdims=True), counts).ravel()
        self._starts = np.where(self._counts > 0, np.where(are_few, starts[:, :1], starts).ravel(), len(rows))

    def reached(self, states: Singles, given: Singles, cells: Ids, actions: Actions, luck: Floats) -> Singles:
        """All sets of actions have the same luck, so that they are compared fairly."""
        acting, count = self.evidence.acting, states.shape[1]
        keys = acting.kind_of(actions).reshape(-1, count) + cells * acting.kinds
        drawn = self._starts[keys] + (luck * self._counts[keys]).astype(np.int64)
        reached = self.usual_moves(given) + self._residuals.take(drawn.ravel(), axis=1)
        reached.reshape(len(states), -1, count)[:] += states[:, None]
        return self.evidence.encoding.possible(reached)

    def _in_units(self, moves: Singles) -> Singles:
        return moves / np.where(self._units > 0, self._units, 1)
