"""A network that learns to predict numbers, whatever their units."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fastpg.learning.losses import SQUARED_ERROR, Loss
from fastpg.learning.minibatches import Lesson, Minibatches, make_trainee
from fastpg.learning.optimizers import Adam
from fastpg.policies.network import Layers
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful

_GAIN = 2**0.5  # values bend more sharply than a policy needs to


class Regressor(Stateful):
    """Its predictions are `offset + scale * outputs`, and its `params` are standard ones."""

    saved: ClassVar[tuple[str, ...]] = ("layers", "params", "adam", "offset", "scale", "key")

    def __init__(self, layers: Layers, seed: int) -> None:
        self.layers, self.adam, self.key = layers, Adam(layers.size), seed
        self.params = layers.initial_params(seed, gain=_GAIN).astype(np.float32)
        self.offset, self.scale = 0.0, 1.0
        self._units = np.ones_like(self.params)

    def standardize_targets(self, offset: float, scale: float) -> None:
        """Rescale the last layer, so that no prediction changes (van Hasselt et al., 2016)."""
        self.params = self.params.copy()
        self.layers.matrices(self.params)[-1][:] *= self.scale / scale
        self.layers.output_bias(self.params)[:] += (self.offset - offset) / scale
        self.offset, self.scale = offset, scale

    def predictions(self, rows: Array) -> Array:
        """In float64, [rows, outputs]."""
        values = self.layers.evaluate(self.params, rows).astype(np.float64)
        values *= self.scale
        values += self.offset
        return values

    def lesson(
        self,
        rows: Array,
        targets: Array,
        minibatches: Minibatches,
        loss: Loss = SQUARED_ERROR,
        loss_settings: Sequence[float] = (),
    ) -> Lesson:
        """Training that the caller must run before the next prediction."""
        self.key = (self.key + 1) % 2**63
        trainee = make_trainee(
            self.layers,
            self.params,
            self._units,
            self.adam,
            minibatches,
            self.key,
            rows,
            ((targets - self.offset) / self.scale).reshape(len(rows), self.layers.outputs).T,
            loss_settings,
        )
        self.params = trainee.model.params
        return Lesson(trainee, loss, self.layers)
