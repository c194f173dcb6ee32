"""From a gradient to a change of parameters."""

from typing import Any

import numpy as np

from fastpg.batch import Batch
from fastpg.gradients import parameter_units
from fastpg.layouts import Moments
from fastpg.normalization import RunningMoments
from fastpg.policies import Policy
from fastpg.runtime._arrays import aligned_empty
from fastpg.runtime.arrays import Array
from fastpg.runtime.cache import kernel
from fastpg.runtime.checks import choice, positive
from fastpg.runtime.state import Stateful


class Adam(Stateful):
    saved = ("first", "second", "weights")

    def __init__(
        self, size: int, dtype: Any = np.float32, second_decay: float = 0.999, epsilon: float = 1e-5
    ) -> None:
        self.first, self.second = np.zeros((2, size), dtype)
        self.weights = np.zeros(2)
        self._constants = second_decay, epsilon

    def moments(self) -> Moments:
        """New arrays for the averages, which a kernel must then fill and update."""
        old = self.first, self.second
        self.first, self.second = (aligned_empty(each.shape, each.dtype) for each in old)
        self.weights = self.weights.copy()
        return Moments(self.first, self.second, old, self.weights, *self._constants)

    def step(self, gradient: Array, rate: float) -> Array:
        """A step of about `rate` in each parameter."""
        step = np.zeros_like(gradient)
        kernel("optimizers.adam")(1, 1, step, gradient.copy(), self.moments(), step.size, rate)
        return step


class Ascent(Stateful):
    """SGD takes the textbook step. Adam's are in `parameter_units`, so one rate suits all."""

    saved = ("adam", "observed")

    def __init__(self, policy: Policy, optimizer: str, learning_rate: float) -> None:
        self._rate = positive("learning_rate", learning_rate)
        self._plain = choice("optimizer", optimizer, ("adam", "sgd")) == "sgd"
        # Updates are few and early gradients can be huge, so their size is soon forgotten.
        self.adam = Adam(policy.params.size, np.float64, second_decay=0.95, epsilon=1e-30)
        self.observed = RunningMoments(policy.model.inputs)

    def step(self, policy: Policy, gradient: Array, batch: Batch) -> Array:
        """The parameters after the step."""
        if self._plain:
            return policy.params + self._rate * gradient
        self.observed.add(batch.observations)
        units = parameter_units(policy, batch.observations, self.observed.root_mean_square)
        return np.asarray(policy.params + units * self.adam.step(gradient, self._rate))
