"""Coordinates in which a network's inputs are uncorrelated.

What decides whether a plant can be saved is often a small difference between large readings that
move together, and an action mostly follows its state. Adam finds such differences very slowly.
"""

import numpy as np

from fastpg.learning.linear_algebra import cross_products
from fastpg.policies.network import plain_layers
from fastpg.runtime import blas
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful

WIDEST = 256  # nothing that is cubic in the number of inputs is done beyond it
_LEAST_VARIANCE = 0.002  # of a direction, so that none is stretched beyond about 20 times
_FARTHEST = 100.0  # in spreads; an event too rare to be typical could otherwise overflow a network


class Whitening(Stateful):
    """Standardises rows, and then mixes their columns by the inverse root of their correlations.

    Each result is closest to the input in its place, and is multiplied by that one's `emphasis`.
    """

    saved = ("standardizer", "mixing")

    def __init__(self, inputs: int, mixes: bool = True) -> None:
        self._mixes, self.emphasis = mixes and inputs <= WIDEST, np.ones(inputs)
        self._layers = plain_layers(inputs, (), inputs if self._mixes else 1)
        self.standardizer = self._layers.standardizer
        # As the linear layer that applies it, with a bias of zeros.
        self.mixing = np.eye(inputs + 1, inputs * self._mixes, dtype=np.float32)

    def fit(self, typical: Array, steps: int) -> None:
        """The fewer `steps` lie behind the rows, the less is any direction stretched."""
        self.standardizer.observe(typical, forget=True)
        self.standardizer.limit = _FARTHEST
        if self._mixes:
            standard = self._standard(typical)
            variances, axes = blas.eigh(cross_products(standard, standard) / len(typical))
            stretches = (np.abs(variances) + _LEAST_VARIANCE + 1 / steps) ** -0.5
            self.mixing = np.zeros_like(self.mixing)
            self.mixing[:-1] = cross_products((axes * stretches).T, axes.T) * self.emphasis

    def __call__(self, rows: Array) -> Array:
        if self._mixes:
            return self._layers.evaluate(self.mixing.ravel(), rows)
        return self._standard(rows).astype(np.float32)

    def raw_layer(self, white: Array) -> Array:
        """A first layer for white inputs, with its bias as the last row, as one for raw ones."""
        weights = cross_products(self.mixing[:-1].T, white[:-1]) if self._mixes else white[:-1]
        weights = weights * self.standardizer.scale[:, None]
        return np.vstack([weights, white[-1] - self._shift_through(weights)])

    def white_layer(self, raw: Array) -> Array:
        """The inverse of `raw_layer`."""
        weights = raw[:-1] / self.standardizer.scale[:, None]
        unmixed = blas.solve(self.mixing[:-1], weights) if self._mixes else weights
        return np.vstack([unmixed, raw[-1] + self._shift_through(raw[:-1])])

    def _standard(self, rows: Array) -> Array:
        standard = (rows - self.standardizer.shift) * self.standardizer.scale
        return np.asarray(standard.clip(-_FARTHEST, _FARTHEST))

    def _shift_through(self, weights: Array) -> Array:
        return np.asarray((self.standardizer.shift[:, None] * weights).sum(axis=0))
