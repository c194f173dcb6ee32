"""What every critic does."""

import abc
from typing import ClassVar, NamedTuple

import numpy as np

from fastpg.data.batch import Batch
from fastpg.learning.minibatches import Lesson, Minibatches
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful


class Values(NamedTuple):
    """For each step of a batch, the value of the state acted in and of the state reached."""

    now: Array
    reached: Array


class Critic(Stateful, abc.ABC):
    """Estimates v(s), the discounted return that the policy can expect from a state.

    To write your own, define `predict` and `fit`, and list what it learns in `saved`. Then pass
    the class, or any function that makes one from the policy, as an agent's `critic`.
    """

    keeps_shapes = False
    reads_time: ClassVar[bool] = True  # if false, `predict` is given zeros, which is quicker

    @abc.abstractmethod
    def predict(self, observations: Array, times: Array) -> Array:
        """One value per row of `observations`, seen `times` steps into their episodes."""

    @abc.abstractmethod
    def fit(self, batch: Batch, targets: Array) -> None:
        """Move the batch's values towards `targets`, which are shaped like its rewards."""

    def lessons(self, batch: Batch, targets: Array, minibatches: Minibatches) -> list[Lesson]:
        """Fit now and return nothing, or return training for the caller to run beside its own."""
        self.fit(batch, targets)
        return []

    def values(self, batch: Batch) -> Values:
        """The values on either side of each step, both shaped like `batch.rewards`."""
        # A step reaches the next step's state, so only final and last states are extra work.
        final, last = batch.ended.final_observations, batch.last_observations
        acted_in = batch.observations.reshape(len(batch), *final.shape[1:])
        states = np.concatenate([acted_in, final] if last is None else [acted_in, final, last])
        times = _times_of(batch) if self.reads_time else np.zeros(len(states), np.int64)
        predicted = np.asarray(self.predict(states, times), np.float64)
        if predicted.shape != times.shape:
            raise ValueError(
                f"{type(self).__name__}.predict must return shape {times.shape}, "
                f"not {predicted.shape}"
            )
        steps, ended = len(batch), len(batch) + len(final)
        now = predicted[:steps].reshape(batch.rewards.shape)
        after_batch = None if last is None else predicted[ended:]
        return Values(now, batch.following(now, after_batch, predicted[steps:ended]))


def _times_of(batch: Batch) -> Array:
    after_batch = [] if batch.last_observations is None else [batch.times[-1] + 1]
    return np.concatenate([batch.times.ravel(), batch.ended.lengths, *after_batch])
