"""Taking the level out of rewards, so that a constant added to them all changes nothing.

Where the policy cannot change how long episodes last, any constant may be subtracted. Where it
can, a reward for each step is part of the task, and only a constant in the *values* is free.
"""

import math

import numpy as np

from fastpg.data.batch import Batch
from fastpg.learning.critics.base import Critic
from fastpg.learning.minibatches import Lesson, Minibatches
from fastpg.runtime.arrays import Array

_NEWEST_SHARE = 0.25  # of the running means; more follows faster, and jolts the critic more


class LevelledCritic(Critic):
    """Splits each reward into a level, whose value is known, and the rest, which `inner` learns.

    Attributes
    ----------
    usual, closing : float
        The running mean rewards of steps that do not terminate, and of those that do.
    horizon, survived : float
        The fewest steps in which an episode terminated, and the most that one went on after.
    offset : float
        Once lengths have been seen to vary, the value that the level had by then.
    """

    saved = ("inner", "gamma", "usual", "closing", "horizon", "survived", "offset")
    keeps_shapes = True

    def __init__(self, inner: Critic) -> None:
        self.inner, self.horizon = inner, math.inf
        self.gamma = self.usual = self.closing = self.survived = self.offset = 0.0

    def predict(self, observations: Array, times: Array) -> Array:
        return np.asarray(self.inner.predict(observations, times) + self._worth_from(times))

    def fit(self, batch: Batch, targets: Array) -> None:
        self.inner.fit(batch, targets - self.worth_in(batch))

    def lessons(self, batch: Batch, targets: Array, minibatches: Minibatches) -> list[Lesson]:
        return self.inner.lessons(batch, targets - self.worth_in(batch), minibatches)

    def watch(self, batch: Batch, gamma: float) -> None:
        """See how a batch's episodes end, before it is judged."""
        self.gamma = gamma
        if self._lengths_vary:
            return
        ages, ends = batch.times + 1, batch.terminated
        horizon = min(self.horizon, float(ages[ends].min())) if ends.any() else self.horizon
        survived = max(self.survived, float(ages.max(where=~ends, initial=0)))
        if survived >= horizon:
            self.offset = float(np.mean(self.worth_in(batch)))
        elif not self.survived and self.horizon == math.inf:
            self.usual = self.closing = float(batch.rewards.mean())
        self.horizon, self.survived = horizon, survived

    def follow(self, batch: Batch) -> None:
        """Move towards a batch's rewards, after it is judged: before, that would add a bias."""
        if self._lengths_vary:
            return
        self.usual = _towards(self.usual, batch.rewards[~batch.terminated])
        known = self.horizon < math.inf
        self.closing = (
            _towards(self.closing, batch.rewards[batch.terminated]) if known else self.usual
        )

    def rest(self, batch: Batch, gamma: float) -> Array:
        """The batch's rewards, less the level."""
        usual, closing = self.usual, self.closing
        if self._lengths_vary:
            usual, closing = (1 - gamma) * self.offset, self.offset
        if not (usual or closing):
            return batch.rewards
        return np.asarray(batch.rewards - np.where(batch.terminated, closing, usual))

    def worth_in(self, batch: Batch) -> Array | float:
        """What the level is worth from each step on."""
        return self.offset if self._lengths_vary else self._worth_from(batch.times)

    @property
    def _lengths_vary(self) -> bool:
        return self.survived >= self.horizon

    def _worth_from(self, times: Array) -> Array | float:
        """Undiscounted and endless, it would be infinite, and is left out."""
        gamma = self.gamma
        if self._lengths_vary:
            return self.offset
        if self.horizon == math.inf:
            return self.usual / (1 - gamma) if gamma < 1 else 0.0
        before_last = np.maximum(self.horizon - 1 - times, 0)
        discount = gamma**before_last
        usual_steps = (1 - discount) / (1 - gamma) if gamma < 1 else before_last
        return np.asarray(self.usual * usual_steps + self.closing * discount)


def _towards(mean: float, rewards: Array) -> float:
    return mean + _NEWEST_SHARE * (float(rewards.mean()) - mean) if rewards.size else mean
