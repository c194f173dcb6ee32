"""Running statistics of what an agent has seen."""

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful


class RunningMoments(Stateful):
    """The mean and variance of each column of all rows so far."""

    saved = ("count", "mean", "variance")

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean, self.variance = np.zeros(size), np.ones(size)

    def add(self, rows: Array) -> None:
        size = len(self.mean)
        rows = np.ascontiguousarray(rows, rows.dtype if rows.dtype.kind == "f" else np.float64)
        added, sums = rows.size // size, np.zeros((2, size))
        origin = self.mean if self.count else rows.reshape(-1, size)[0].astype(np.float64)
        kernel("statistics.centred_sums")(1, 1, rows, added, size, origin, sums)
        total = self.count + added
        shift = sums[0] / total
        self.variance = np.maximum((self.count * self.variance + sums[1]) / total - shift**2, 0)
        self.mean, self.count = origin + shift, total

    @property
    def root_mean_square(self) -> Array:
        return np.sqrt(self.variance + self.mean**2)

    @property
    def spread(self) -> Array:
        """The standard deviation, or for a column that has yet to vary, its size or else 1."""
        std, size = np.sqrt(self.variance), np.abs(self.mean)
        varies = std > 1e-6 * size
        return std if varies.all() else np.where(varies, std, np.where(size > 0, size, 1))
