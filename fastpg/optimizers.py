"""From a gradient to a change of parameters."""

from typing import Any

import numpy as np

from fastpg.layouts import Moments
from fastpg.runtime.arrays import Array
from fastpg.runtime.cache import kernel
from fastpg.runtime.state import Stateful


class SGD(Stateful):
    def step(self, gradient: Array, rate: float, units: Array) -> Array:
        """The textbook step, in the parameters' own units."""
        return rate * gradient


class Adam(Stateful):
    saved = ("first", "second", "weights")

    def __init__(self, size: int, dtype: Any = np.float64, epsilon: float = 1e-30) -> None:
        self.first, self.second = np.zeros((2, size), dtype)
        self.weights = np.zeros(2)
        self.epsilon = epsilon

    def moments(self) -> Moments:
        """Fresh copies of the averages, for a kernel to update in place."""
        self.first, self.second = self.first.copy(), self.second.copy()
        self.weights = self.weights.copy()
        return Moments(self.first, self.second, self.weights, self.epsilon)

    def step(self, gradient: Array, rate: float, units: Array) -> Array:
        """A step of about `rate` times `units` in each parameter."""
        step = np.zeros_like(gradient)
        kernel("optimizers.adam")(1, 1, step, gradient.copy(), self.moments(), step.size, rate)
        return step * units
