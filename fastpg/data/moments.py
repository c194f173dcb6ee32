"""Running statistics of what an agent has seen."""

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful

ROUNDING = 2.0**-22  # relative; a smaller difference may be no more than float32's rounding


class RunningMoments(Stateful):
    """The mean, the variance and the extremes of each column of all rows so far."""

    saved = ("count", "mean", "variance", "lowest", "highest")

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean, self.variance, self.lowest, self.highest = np.zeros((4, size))

    def add(self, rows: Array) -> None:
        size = len(self.mean)
        rows = np.ascontiguousarray(rows, rows.dtype if rows.dtype.kind == "f" else np.float64)
        old = self.mean, self.variance, self.lowest, self.highest
        moments, added = np.array(old), rows.size // size
        kernel("statistics.absorb")(1, 1, rows, added, size, self.count, moments)
        self.mean, self.variance, self.lowest, self.highest = moments
        self.count += added

    @property
    def varies(self) -> Array:
        return self.highest - self.lowest > ROUNDING * np.abs(self.mean)

    @property
    def spread(self) -> Array:
        """The standard deviation, or for a column that has yet to vary, its size or else 1."""
        std, varies = np.sqrt(self.variance), self.varies
        if varies.all():
            return std
        return np.where(varies, std, np.where(self.mean == 0, 1, np.abs(self.mean)))
