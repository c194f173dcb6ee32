"""Returns on a scale where one disaster does not hide the differences between good trials."""

import numpy as np

from fastpg.runtime.arrays import Array

# The logarithm sets in at these multiples of how far the median and the start are below the best.
_KNEES = 2.5, 0.6
_SECOND_BEND = 2.0  # in e-folds; beyond it even the logarithm is compressed
_DISASTER = 0.8  # the depth at which one begins, on that scale


class Scores:
    """Linear in returns near the best, and logarithmic far below it.

    The given returns' scores have a mean of 0 and an s.d. of 1, but for disasters. A trial that
    failed has a return of -inf, and scores as the mildest disaster, which is no fluke.

    Attributes
    ----------
    unit : float
        The score that an e-fold is worth.
    """

    def __init__(self, returns: Array, start: float) -> None:
        finite = returns[np.isfinite(returns)] if np.isfinite(returns).any() else np.zeros(1)
        self._best, self._worst = finite.max(), finite.min()
        gaps = self._best - np.median(finite), self._best - max(start, self._worst)
        self._knee = max(np.multiply(_KNEES, gaps)) or np.ptp(finite) or 1.0
        self._mean, self.unit = 0.0, 1.0
        raw = self.of(returns)
        usual = np.maximum(raw, -_DISASTER)
        self._mean, self.unit = usual.mean(), 1 / (usual.std() or 1)

    def of(self, returns: Array) -> Array:
        folds = np.log1p((self._best - np.clip(returns, self._worst, self._best)) / self._knee)
        raw = np.where(
            np.isinf(returns), -_DISASTER, -_SECOND_BEND * np.log1p(folds / _SECOND_BEND)
        )
        return np.asarray((raw - self._mean) * self.unit)

    def flukes(self, scores: Array) -> Array:
        """How deep a disaster goes is mostly chance, so its score has this much more variance."""
        return np.asarray(np.square(np.maximum((-_DISASTER - self._mean) * self.unit - scores, 0)))

    def returns_at(self, scores: Array) -> Array:
        """The reverse, which goes on in a straight line above the best return."""
        raw = scores / self.unit + self._mean
        deepest = np.log1p((self._best - self._worst) / self._knee) + 1
        folds = np.minimum(_SECOND_BEND * np.expm1(np.clip(-raw / _SECOND_BEND, 0, 9)), deepest)
        return np.asarray(self._best + self._knee * (np.maximum(raw, 0) - np.expm1(folds)))
