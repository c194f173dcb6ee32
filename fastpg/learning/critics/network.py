"""A neural network as the critic."""

from collections.abc import Sequence

import numpy as np

from fastpg.data.batch import Batch
from fastpg.data.moments import RunningMoments
from fastpg.learning.critics.base import Critic
from fastpg.learning.minibatches import Lesson, Minibatches, train
from fastpg.learning.regressor import Regressor
from fastpg.policies.base import Policy
from fastpg.policies.network import Layers
from fastpg.runtime.arrays import Array

DEFAULT_HIDDEN = (64, 64)


class NetworkCritic(Critic, Regressor):
    """A network that is trained by minibatch Adam on the squared error.

    Parameters
    ----------
    policy : Policy
        Supplies the observation space and the activation.
    hidden : sequence of int, optional
        The layers' widths. By default they are the policy's, or (64, 64) if it has none.
    learning_rate : float, optional
        Adam's step size. By default it is 0.001, or that of an actor that trains alongside.
    normalize : bool
        Predict returns that are standardised by their running mean and s.d. As those move, the
        last layer is rescaled so that the values stay as they were (van Hasselt et al., 2016).
    seed : int
        For the initial weights and the order of the minibatches.
    """

    saved = ("returns",)
    keeps_shapes = True
    reads_time = False

    def __init__(
        self,
        policy: Policy,
        *,
        hidden: Sequence[int] | None = None,
        learning_rate: float | None = None,
        normalize: bool = True,
        seed: int = 0,
    ) -> None:
        hidden = (policy.model.hidden or DEFAULT_HIDDEN) if hidden is None else hidden
        super().__init__(
            Layers(policy.observation_format, hidden, 1, policy.model.activation), seed
        )
        self.returns = RunningMoments(1)
        self._normalize, self._learning_rate = normalize, learning_rate

    def observe(self, observations: Array) -> None:
        """Learn the observations' units. No value changes."""
        coordinates = self.layers.standardizer
        raw = self.layers.observe(coordinates.raw_params(self.params), self._rows(observations))
        self.params = coordinates.standard_params(raw, np.float32)

    def predict(self, observations: Array, times: Array) -> Array:
        return self.predictions(self._rows(observations))[:, 0]

    def fit(self, batch: Batch, targets: Array) -> None:
        train(*self.lessons(batch, targets, Minibatches()))

    def lessons(self, batch: Batch, targets: Array, minibatches: Minibatches) -> list[Lesson]:
        if self._learning_rate is not None:
            minibatches = minibatches._replace(learning_rate=self._learning_rate)
        if self._normalize:
            self.returns.add(targets)
            self.standardize_targets(float(self.returns.mean[0]), float(self.returns.spread[0]))
        return [self.lesson(self._rows(batch.observations), targets, minibatches)]

    def _rows(self, observations: Array) -> Array:
        return np.ascontiguousarray(observations, np.float32).reshape(-1, self.layers.inputs)
