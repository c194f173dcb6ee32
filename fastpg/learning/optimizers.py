"""From a gradient to a change of parameters."""

import numpy as np
from numpy.typing import DTypeLike

from fastpg.compiler.cache import kernel
from fastpg.data.batch import Batch
from fastpg.learning.gradients import parameter_units
from fastpg.learning.moves import move_policy
from fastpg.policies.base import Policy
from fastpg.records import Moments
from fastpg.runtime._arrays import aligned_empty
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice
from fastpg.runtime.state import Stateful

OPTIMIZERS = ("adam", "sgd")


class Adam(Stateful):
    """Running averages of the gradient and of its square (Kingma and Ba, 2015)."""

    saved = ("first", "second", "weights")

    def __init__(
        self,
        size: int,
        dtype: DTypeLike = np.float32,
        second_decay: float = 0.999,
        epsilon: float = 1e-5,
    ) -> None:
        self.first, self.second = np.zeros((2, size), dtype)
        self.weights = np.zeros(2)
        self._second_decay, self._epsilon = second_decay, epsilon

    def moments(self, units: Array) -> Moments:
        """New arrays for the averages, which a kernel must then fill and update."""
        old = self.first, self.second
        self.first, self.second = (aligned_empty(each.shape, each.dtype) for each in old)
        self.weights = self.weights.copy()
        units = units.astype(self.first.dtype, copy=False)
        settings = self._second_decay, self._epsilon
        return Moments(self.first, self.second, old, self.weights, units, *settings)

    def step(self, gradient: Array, units: Array, rate: float) -> Array:
        """A step of about `rate` units in each parameter."""
        step = np.zeros_like(gradient)
        kernel("optimizers.adam")(
            1, 1, step, gradient.copy(), self.moments(units), step.size, float(rate)
        )
        return step


class Ascent(Stateful):
    """Moves a policy up its gradient, one step for each batch.

    Parameters
    ----------
    policy : Policy
    optimizer : {"adam", "sgd"}
        SGD takes the textbook step. Adam's is measured in the spread of the observations
        and in the action noise, so one learning rate suits any units.
    """

    saved = ("adam",)

    def __init__(self, policy: Policy, optimizer: str = "adam") -> None:
        self._policy, self._optimizer = policy, choice("optimizer", optimizer, OPTIMIZERS)
        # Updates are few and early gradients can be huge, so their size is soon forgotten.
        self.adam = Adam(policy.params.size, np.float64, second_decay=0.95, epsilon=1e-30)

    def step(self, gradient: Array, batch: Batch, learning_rate: float) -> float:
        """Follow a gradient that `batch` gave. Returns the KL divergence of the move."""
        policy = self._policy
        policy.observe_batch(batch)  # in a loop of the user's own, nothing else has
        if self._optimizer == "sgd":
            step = learning_rate * gradient
        else:
            units, coordinates = parameter_units(policy, batch.observations), policy.standardizer
            standard = self.adam.step(coordinates.standard_gradient(gradient), units, learning_rate)
            step = coordinates.raw_params(standard)
        return move_policy(policy, policy.params + step, batch)
