"""Samples as the networks of a model read them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rtpace.core.arrays import Flags, Floats, Ints, Records, Singles
from rtpace.core.samples import Layout
from rtpace.learners.model.actions import Acting, Actions
from rtpace.learners.model.world.coverage import Cells
from rtpace.learners.model.world.encoding import Encoding

BATCH = 128
BATCHES_AT_ONCE = 50
PRIOR = 1.0
"""The precision of the prior on each weight."""
SPREAD = 1.0
"""The most by which `around` moves a state, as a standard deviation."""
MIN_ERROR = 0.003
"""As a share of the typical size of what is predicted."""


class Stint(NamedTuple):
    """A stretch of fitting."""

    steps: int
    rates: tuple[float, float]
    """At its start and its end."""
    held: Ints
    """Rows that it leaves out, and on which it measures its errors. With none, it goes by the last measure."""


class Evidence:
    def __init__(
        self, records: Records, layout: Layout, encoding: Encoding, acting: Acting, rng: np.random.Generator
    ) -> None:
        self.records, self.layout, self.encoding, self.acting, self.rng = records, layout, encoding, acting, rng
        self.inputs = layout.inputs(records)
        self.states = encoding.states(self.inputs)
        self.moves = encoding.moves(self.states, encoding.states(layout.inputs(records, "next_")))
        self.actions = acting.taken(records)
        self.given = self.question(self.states, self.actions)
        self.terminated: Flags = np.ascontiguousarray(records["terminated"])
        self.going_on = np.flatnonzero(~self.terminated | self.terminated.all())
        features = self.given[: len(encoding.table)]
        self.cells = Cells.over(features, rng)
        self.cell_of = np.concatenate([self.cells.locate(features[:, part])[0] for part in parts(len(records))])
        self.visits = np.bincount(self.cell_of, minlength=len(self.cells.centres)).astype(np.float32)
        weights = self.visits[self.cell_of].astype(float) ** -0.5
        self.shares: Floats = weights / weights.sum()
        """How often each sample is drawn. Crowded cells count for less than their number."""

    def question(self, states: Singles, actions: Actions) -> Singles:
        """What the model reads. `actions` holds one or more sets, each with an action for each state."""
        features, codes = self.encoding.features(states), self.acting.codes(actions)
        given = np.empty((len(features) + len(codes), codes.shape[1]), np.float32)
        given[: len(features)].reshape(len(features), -1, states.shape[1])[:] = features[:, None]
        given[len(features) :] = codes
        return given

    def observed(self, states: Singles) -> Floats:
        """As observations. A switch gets exactly one of its real values, since the user's code may compare them."""
        inputs = self.encoding.inputs(states)
        for row in np.flatnonzero(self.encoding.spacings):
            levels = np.union1d(self.inputs[:, row], self.layout.inputs(self.records, "next_")[:, row])
            inputs[:, row] = levels[np.abs(inputs[:, row, None] - levels).argmin(axis=1)]
        return inputs[:, : self.layout.observations]

    def drawn(self, count: int) -> Ints:
        return self.rng.choice(len(self.shares), count, p=self.shares)

    def around(self, states: Singles) -> Singles:
        """Each moved at random, some a little and some far."""
        spreads = SPREAD * self.rng.random(states.shape[1]) * np.where(self.encoding.wraps, 0.3, 1)[:, None]
        return self.encoding.possible((states + spreads * self.rng.standard_normal(states.shape)).astype(np.float32))

    def lessons(self, stint: Stint, among: Ints | None = None) -> Iterator[tuple[Ints, Floats]]:
        """Some batches of rows, and a learning rate for each."""
        shares, rows = self.shares.copy(), np.arange(len(self.shares)) if among is None else among
        shares[stint.held] = 0
        shares = shares[rows] / shares[rows].sum()
        rates = np.linspace(*stint.rates, stint.steps)
        for part in parts(stint.steps, BATCHES_AT_ONCE):
            yield self.rng.choice(rows, (len(rates[part]), BATCH), p=shares), rates[part]


def parts(count: int, size: int = 2048) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
