"""How far a step may stray from its usual move.

A network gives the size. The shape is that of what the dynamics missed in a real step nearby, so skew, rare jumps and
the ties between inputs are all imagined as they happened.
"""

from collections.abc import Iterator

import numpy as np

from rtpace.core.arrays import Floats, Ids, Singles
from rtpace.learners.model.actions import Actions
from rtpace.learners.model.network import Network, Trainer
from rtpace.learners.model.world.dynamics import Dynamics
from rtpace.learners.model.world.evidence import BATCH, PRIOR, Stint, parts

FLIP = 0.8
"""Below 1, so that a switch that is nearly sure to stay does not flicker."""
MAX_BOOST = 4
HIDDEN = 31
LOG_SIZES = (-4.0, 4.0)
"""Against the mean miss."""
STRONGER_PRIOR = 10
MIN_RESIDUALS = 4


class Noise:
    def __init__(self, dynamics: Dynamics) -> None:
        self._evidence = evidence = dynamics.evidence
        usual = np.hstack([dynamics.moves(evidence.given[:, part]) for part in parts(len(evidence.records))])
        self._residuals = evidence.moves - usual
        self._means = (np.abs(self._residuals) @ evidence.shares)[:, None].astype(np.float32) + 1e-20
        # The dynamics have partly memorised these steps, and miss new ones by more.
        self._boosts = (dynamics.errors * dynamics.units / self._means).clip(1, MAX_BOOST)
        self._network = Network.fitting(len(evidence.given), len(usual), evidence.rng, hidden=HIDDEN)
        self._switches = np.flatnonzero(evidence.encoding.spacings)

    def fit(self, stint: Stint) -> Iterator[None]:
        evidence, network, trainer = self._evidence, self._network, Trainer(self._network)
        misses = np.abs(self._residuals) / self._means + np.float32(np.exp(LOG_SIZES[0]))
        for batches, rates in evidence.lessons(stint):
            for rows, rate in zip(batches, rates, strict=True):
                outputs = network(evidence.given.take(rows, axis=1), True)
                errors = np.maximum(1 - misses.take(rows, axis=1) / _sizes(outputs), -30 * (outputs < LOG_SIZES[1]))
                trainer.step((errors / BATCH).astype(np.float32), rate, STRONGER_PRIOR * PRIOR / len(evidence.records))
            yield
        self._file()

    def _file(self) -> None:
        """Sort the shapes by cell and kind of action."""
        evidence, kinds = self._evidence, self._evidence.acting.kinds
        keys = evidence.cell_of * kinds + evidence.acting.kind_of(evidence.actions)
        sizes = np.hstack([self.sizes(evidence.given[:, part]) for part in parts(len(keys))])
        shapes = (self._boosts * self._residuals / sizes)[:, np.argsort(keys, kind="stable")]
        self._shapes = np.ascontiguousarray(np.pad(shapes, ((0, 0), (0, 1))))
        counts = np.bincount(keys, minlength=len(evidence.visits) * kinds).reshape(-1, kinds)
        starts = (counts.cumsum() - counts.ravel()).reshape(-1, kinds)
        are_few = counts < MIN_RESIDUALS  # then those of the whole cell serve, and in an empty one the last zero
        self._counts = np.where(are_few, counts.sum(axis=1, keepdims=True), counts).ravel()
        self._starts = np.where(self._counts > 0, np.where(are_few, starts[:, :1], starts).ravel(), len(keys))

    def sizes(self, given: Singles) -> Singles:
        """The mean miss in each input."""
        return np.asarray(_sizes(self._network(given)) * self._means)

    def drawn(self, given: Singles, cells: Ids, actions: Actions, luck: Floats) -> Singles:
        """All sets of actions have the same luck, so that they are compared fairly."""
        acting, spacings = self._evidence.acting, self._evidence.encoding.spacings
        keys = acting.kind_of(actions).reshape(-1, len(cells)) + cells * acting.kinds
        rows = self._starts[keys] + (luck * self._counts[keys]).astype(np.int64)
        noise: Singles = self._shapes.take(rows.ravel(), axis=1) * self.sizes(given)
        for row in self._switches:  # rounding then flips it about as often as its mean move says
            noise[row] = np.tile(FLIP * spacings[row] * (luck * 997 % 1 - 0.5), len(keys))
        return noise


def _sizes(outputs: Singles) -> Singles:
    return np.exp(np.minimum(np.maximum(outputs, LOG_SIZES[0]), LOG_SIZES[1]))
