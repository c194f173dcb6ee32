"""Keeping imagined observations like real ones, since a model is arbitrary anywhere else."""

import numpy as np

from fastpg.learning.linear_algebra import cross_products
from fastpg.learning.replay.whitening import WIDEST
from fastpg.runtime import blas
from fastpg.runtime.arrays import Array

_TAIL, _MARGIN = 0.1, 2.0  # numbers may go this many tails beyond those seen
_EXACT = 1e-8  # the variance of a relation that holds but for rounding
_LARGEST_COUNT = 2**20  # not far beyond it, every float32 is whole
_ROWS_PER_TERM = 4


def plausible_range(seen: Array) -> tuple[Array, Array]:
    """Each column's range, extended in proportion to its tails.

    Numbers that pile up at one end, as a cosine does, have a true limit there.
    """
    lowest, low, high, highest = np.quantile(seen, [0, _TAIL, 1 - _TAIL, 1], axis=0)
    return lowest - _MARGIN * (low - lowest), highest + _MARGIN * (highest - high)


class Plausible:
    """What all real observations had in common: ranges, whole numbers, and exact relations.

    A relation is a constant sum of multiples of the numbers and of their squares, such as that of a
    sine and a cosine. A model that drifts off one soon imagines forces that do not exist.
    """

    def __init__(self, seen: Array) -> None:
        self._is_whole = ((seen == np.round(seen)) & (np.abs(seen) < _LARGEST_COUNT)).all(axis=0)
        extremes = seen.min(axis=0), seen.max(axis=0)
        self._range = np.where(self._is_whole, extremes, plausible_range(seen))

        self._amounts = np.flatnonzero(~self._is_whole & (extremes[0] < extremes[1]))
        if len(self._amounts) > min(WIDEST, len(seen) // _ROWS_PER_TERM) // 2:
            self._amounts = self._amounts[:0]
        amounts = seen[:, self._amounts].astype(np.float64)
        self._mean, self._spread = amounts.mean(axis=0), amounts.std(axis=0)
        terms = _terms((amounts - self._mean) / self._spread)
        variances, axes = blas.eigh(cross_products(terms, terms) / len(seen))
        self._relations = axes[:, variances < _EXACT]

    def nearest(self, imagined: Array, rng: np.random.Generator) -> Array:
        """Edits `imagined`. Whole numbers are rounded at random, which keeps their mean."""
        if self._relations.size:
            standard = (imagined[:, self._amounts] - self._mean) / self._spread
            imagined[:, self._amounts] -= self._newton_step(standard) * self._spread
        if self._is_whole.any():
            counts = imagined[:, self._is_whole]
            imagined[:, self._is_whole] = np.floor(counts + rng.random((len(counts), 1)))
        return np.asarray(imagined.clip(*self._range), np.float32)

    def _newton_step(self, standard: Array) -> Array:
        """The shortest change that satisfies the relations, to first order."""
        linear, square = np.split(self._relations, 2)
        slopes = linear + 2 * standard[:, :, None] * square
        gram = slopes.transpose(0, 2, 1) @ slopes + 1e-6 * np.eye(slopes.shape[2])
        misses = cross_products(_terms(standard).T, self._relations)[:, :, None]
        return np.asarray((slopes @ blas.solve(gram, misses))[:, :, 0])


def _terms(standard: Array) -> Array:
    """Each has a mean of 0."""
    return np.hstack([standard, np.square(standard) - 1])
