"""The linear part of a model, which a few steps suffice to fit, and which extrapolates."""

import numpy as np

from fastpg.learning.linear_algebra import cross_products
from fastpg.learning.replay.whitening import WIDEST
from fastpg.runtime import blas
from fastpg.runtime.arrays import Array

_REWEIGHTINGS = 3


class Trend:
    """A ridge regression that is reweighted so that impacts do not bend it."""

    def __init__(self, inputs: Array, targets: Array, weights: Array) -> None:
        self._used = slice(None if inputs.shape[1] <= WIDEST else 0)
        inputs = inputs[:, self._used]
        self._origin = inputs.mean(axis=0, dtype=np.float64)
        spread = (inputs - self._origin).std(axis=0)
        spread = np.where(spread > 0, spread, np.inf)
        standard = np.column_stack([(inputs - self._origin) / spread, np.ones(len(inputs))])
        ridge = (0.1 / len(inputs) + 1e-4) * np.eye(standard.shape[1])
        trusted = weights
        for _ in range(_REWEIGHTINGS):
            weighted = standard * trusted[:, None]
            gram = cross_products(weighted, standard) + ridge
            slopes = blas.solve(gram, cross_products(weighted, targets))
            misses = np.linalg.norm(targets - cross_products(standard.T, slopes), axis=1)
            trusted = weights / np.maximum(misses / ((weights * misses).sum() or 1), 1) ** 2
        self._slopes, self._level = slopes[:-1] / spread[:, None], slopes[-1]

    def __call__(self, inputs: Array) -> Array:
        centred = inputs[:, self._used] - self._origin
        return np.asarray(cross_products(centred.T, self._slopes) + self._level)
