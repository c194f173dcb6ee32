"""Coordinates in which a step of 1 is a large change in any parameter, whatever its size."""

import numpy as np

from fastpg.runtime.arrays import Array

_NARROWEST_BOX = 2.5  # bounds that are closer than this set the scale themselves
_SHARE_OF_RANGE = 0.08  # stands in for the size of a parameter that starts near 0


class Coordinates:
    """Linear within a parameter's starting size and logarithmic beyond it. The start is at 0.

    Parameters
    ----------
    start, low, high : ndarray
    sizes : ndarray
        For parameters that start at 0 and have no range.
    """

    def __init__(self, start: Array, low: Array, high: Array, sizes: Array) -> None:
        self._start, self._limits, size = start, (low, high), np.abs(start)
        by_range = _SHARE_OF_RANGE * (high - low)
        has_range = np.isfinite(by_range) & (by_range > 0)
        sized = np.where(has_range, np.clip(by_range, size, 10 * size), size)
        self._size = np.where(size > 0, sized, np.where(has_range, by_range, sizes))
        self._origin = np.arcsinh(start / self._size)
        width = np.arcsinh(high / self._size) - np.arcsinh(low / self._size)
        self._unit = np.where(width > 0, np.minimum(width / _NARROWEST_BOX, 1), 1)
        self.low, self.high = self.of(low), self.of(high)

    def of(self, params: Array) -> Array:
        return np.asarray((np.arcsinh(params / self._size) - self._origin) / self._unit)

    def params_at(self, point: Array) -> Array:
        params = np.clip(self._size * np.sinh(self._origin + self._unit * point), *self._limits)
        return np.where(point == 0, self._start, params)


def is_start(points: Array) -> Array:
    """Or as near as firmware may have rounded it to."""
    return np.asarray(np.abs(points).max(axis=1) < 0.01)
