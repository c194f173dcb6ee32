"""The coordinates in which a model computes and learns, whatever the observations' units.

*Raw* parameters apply to observations as the user has them. *Standard* ones give the same outputs
from standardised observations, and differ only in the first layer. A policy keeps raw ones, so
standardising anew never changes what it does.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from fastpg.compiler.cache import kernel
from fastpg.data.moments import RunningMoments
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful

# A rare feature is many standard deviations out when it does occur, and would swamp the others.
_FARTHEST = 5.0
_SMALLEST_SPREAD = 1e-30  # so that float32 holds its reciprocal


class Standardizer(Stateful):
    """A model's inputs are clip((observation - shift) * scale, -limit, limit).

    Its conversions are linear, so they serve for steps as well as for parameters. They never edit
    their argument, but may return it. Gradients may come in rows.
    """

    saved = ("seen", "shift", "scale", "limit")

    def __init__(self, inputs: int, width: int) -> None:
        self.seen, self._shape = RunningMoments(inputs), (inputs + 1, width)
        self.shift, self.scale = np.zeros(inputs), np.ones(inputs)
        self.limit = math.inf  # finite only as loaded from checkpoint formats 1 and 2

    def observe(self, rows: Array, *, forget: bool = False, starts: Array | None = None) -> None:
        """Standardise by all the rows so far, or with `forget`, by these alone.

        Given `starts`, the rows that began episodes, the origin is their running mean, kept within
        an s.d. of that of all rows. That one follows a linear policy's drift, and so adds to it.
        """
        seen = self.seen = RunningMoments(len(self.shift)) if forget else self.seen
        seen.add(rows)
        shift, spread = seen.mean, seen.spread
        if starts is not None:
            latest = (starts if len(starts) else rows).mean(axis=0, dtype=np.float64)
            origin = self.shift + len(rows) / seen.count * (latest - self.shift)
            shift = np.clip(origin, shift - spread, shift + spread)
            spread = np.hypot(spread, shift - seen.mean)
        reach = np.maximum(seen.highest - seen.mean, seen.mean - seen.lowest) / _FARTHEST
        scale = 1 / np.maximum(np.maximum(spread, reach), _SMALLEST_SPREAD)
        # Rounded as the kernels will have them, so that the conversions make up for them exactly.
        self.shift, self.scale = np.array([shift, scale], np.float32).astype(np.float64)
        self.limit = math.inf

    def standard_params(self, raw: Array, dtype: DTypeLike = np.float64) -> Array:
        return self._converted(raw, raw.astype(dtype), to_standard=True)

    def raw_params(self, standard: Array) -> Array:
        raw = standard.astype(np.float64)
        return self._converted(raw, raw, to_standard=False)

    def raw_scales(self, standard: Array) -> Array:
        """How much of each raw parameter, changed alone, does what these standard amounts do."""
        raw = standard.copy()
        if self.seen.count:
            self._first_layer(raw)[:-1] /= np.hypot(1 / self.scale, self.shift)[:, None]
        return raw

    def standard_gradient(self, raw: Array) -> Array:
        standard = np.array(raw, np.float64)
        if self.seen.count:
            first = self._first_layer(standard)
            first[..., :-1, :] -= self.shift[:, None] * first[..., -1:, :]
            first[..., :-1, :] *= self.scale[:, None]
        return standard

    def raw_gradient(self, standard: Array) -> Array:
        if not self.seen.count:
            return standard
        raw = standard.copy()
        first = self._first_layer(raw)
        first[..., :-1, :] /= self.scale[:, None]
        first[..., :-1, :] += self.shift[:, None] * first[..., -1:, :]
        return raw

    def _converted(self, params: Array, out: Array, to_standard: bool) -> Array:
        if self.seen.count:
            layer = np.ascontiguousarray(params, np.float64), len(self.shift), self._shape[1]
            convert = kernel("statistics.rescale_layer")
            convert(1, 1, *layer, self.shift, self.scale, to_standard, out)
        return out

    def _first_layer(self, numbers: Array) -> Array:
        rows, width = self._shape
        return numbers[..., : rows * width].reshape(numbers.shape[:-1] + self._shape)
