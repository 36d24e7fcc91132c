"""A small neural network and its training. Arrays have a row for each quantity and a column for each sample."""

from itertools import pairwise

import numpy as np

from rtpace.core.arrays import Singles
from rtpace.cython_ext.networks import activate, descend, normalise

HIDDEN = 63
"""With the constant that carries the biases, a layer is 64 wide."""
MOMENTUM_SHARE = 0.2
SQUARES_SHARE = 0.02
REFRESH_STEPS = 64
MAX_BUFFERS = 4


class Network:
    """Two hidden layers. Each layer has a row for each of its inputs, and a last row of biases."""

    def __init__(self, layers: list[Singles]) -> None:
        self.layers = layers
        self._buffers: dict[int, tuple[list[Singles], list[Singles]]] = {}

    @classmethod
    def fitting(
        cls, inputs: int, outputs: int, rng: np.random.Generator, earlier: "Network | None" = None, hidden: int = HIDDEN
    ) -> "Network":
        """The earlier one if it has that shape, or else a random one.

        Its weights stay as they are when the inputs are scaled anew. Making up for that would soon saturate it.
        """
        if earlier is not None and len(earlier.layers[0]) == inputs + 1:
            return earlier.copy()
        shapes = pairwise((inputs, hidden, hidden, outputs))
        first, second, last = (rng.normal(0, (2 / (rows + 1)) ** 0.5, (rows + 1, width)) for rows, width in shapes)
        return cls([layer.astype(np.float32) for layer in (first, second, 0.01 * last)])

    def copy(self) -> "Network":
        return Network([layer.copy() for layer in self.layers])

    def __call__(self, inputs: Singles, keeps_slopes: bool = False) -> Singles:
        given, slopes = self.buffers(inputs.shape[1])
        given[0][:-1] = inputs
        for at, layer in enumerate(self.layers[:-1]):
            activate(np.matmul(layer.T, given[at], out=given[at + 1][:-1]), slopes[at] if keeps_slopes else None)
        return self.layers[-1].T @ given[-1]

    def buffers(self, columns: int) -> tuple[list[Singles], list[Singles]]:
        """What each layer was last given, and the slopes of the hidden layers."""
        if columns not in self._buffers:
            if len(self._buffers) == MAX_BUFFERS:
                self._buffers.clear()
            given = [np.ones((len(layer), columns), np.float32) for layer in self.layers]
            self._buffers[columns] = given, [np.empty_like(one[:-1]) for one in given[1:]]
        return self._buffers[columns]

    def converted(self, old: Singles, new: Singles) -> "Network":
        """A copy that reads other inputs, given both kinds for the same samples. A change of scale loses nothing."""
        old, new = (np.vstack([one, np.ones(one.shape[1], np.float32)]) for one in (old, new))
        first = np.linalg.lstsq(new.T.astype(float), old.T @ self.layers[0], rcond=1e-4)[0]
        return Network([np.ascontiguousarray(first, np.float32), *self.copy().layers[1:]])


class Trainer:
    """Adam's scaling, in the principal axes of each layer's inputs and errors, as in SOAP (Vyas et al. 2024).

    Networks this small are badly conditioned, and need many times fewer steps that way.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._steps = 0
        self._momenta, self._squares = ([np.zeros_like(layer) for layer in network.layers] for _ in range(2))
        self._axes: list[tuple[Singles, Singles]] = []

    def step(self, errors: Singles, rate: float, decay: float = 0.0) -> None:
        """`errors` is the loss's gradient for the outputs of the last call, which must have kept its slopes."""
        layers = self._network.layers
        given, slopes = self._network.buffers(errors.shape[1])
        chain: list[Singles] = [errors.astype(np.float32, copy=False)]
        for layer, slope in zip(layers[:0:-1], slopes[::-1], strict=True):
            chain.insert(0, layer[:-1].dot(chain[0]))  # `@` costs more for each call, and for one output is not BLAS
            chain[0] *= slope
        if self._steps % REFRESH_STEPS == 0:
            self._axes = [(_axes_of(one), _axes_of(other)) for one, other in zip(given, chain, strict=True)]
        self._steps += 1
        share, rate = max(SQUARES_SHARE, 1 / self._steps), rate * min(1, self._steps / 8)
        for at, (layer, (left, right)) in enumerate(zip(layers, self._axes, strict=True)):
            gradient = given[at].dot(chain[at].T)
            if decay:
                gradient += np.float32(decay) * layer
            turned = left.T.dot(gradient).dot(right)
            normalise(turned, self._squares[at], share)
            descend(layer, self._momenta[at], left.dot(turned).dot(right.T), MOMENTUM_SHARE, rate)


def _axes_of(values: Singles) -> Singles:
    return np.ascontiguousarray(np.linalg.eigh(values @ values.T)[1])


def chance(odds: Singles) -> Singles:
    """From their logarithm."""
    return 0.5 + 0.5 * np.tanh(odds / 2)
