"""Taking the level out of rewards, so that a constant added to them all changes nothing.

Where the policy cannot change how long episodes last, any constant may be subtracted. Where it
can, a reward for each step is part of the task, and only a constant in the *values* is free.
"""

import math

import numpy as np

from fastpg.data.batch import Batch
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful

_NEWEST_SHARE = 0.25  # of the running means; more follows faster, and jolts the critic more


class RewardLevel(Stateful):
    """Splits each reward into a level, whose value is known, and the rest, which a critic learns.

    Attributes
    ----------
    usual, closing : float
        The running mean rewards of steps that do not terminate, and of those that do.
    horizon, survived : float
        The fewest steps in which an episode terminated, and the most that one went on after.
    offset : float
        Once lengths have been seen to vary, the value that the level had by then.
    """

    saved = ("usual", "closing", "horizon", "survived", "offset")

    def __init__(self) -> None:
        self.usual = self.closing = self.survived = self.offset = 0.0
        self.horizon = math.inf

    @property
    def lengths_vary(self) -> bool:
        return self.survived >= self.horizon

    def watch(self, batch: Batch, gamma: float) -> None:
        """See how a batch's episodes end, before it is judged."""
        if self.lengths_vary:
            return
        ages, ends = batch.times + 1, batch.terminated
        horizon = min(self.horizon, float(ages[ends].min())) if ends.any() else self.horizon
        survived = max(self.survived, float(ages.max(where=~ends, initial=0)))
        if survived >= horizon:
            self.offset = float(self.values(batch.times, gamma).mean())
        elif not self.survived and self.horizon == math.inf:
            self.usual = self.closing = float(batch.rewards.mean())
        self.horizon, self.survived = horizon, survived

    def follow(self, batch: Batch) -> None:
        """Move towards a batch's rewards, after it is judged: before, that would add a bias."""
        if self.lengths_vary:
            return
        self.usual = _towards(self.usual, batch.rewards[~batch.terminated])
        known = self.horizon < math.inf
        self.closing = (
            _towards(self.closing, batch.rewards[batch.terminated]) if known else self.usual
        )

    def rest(self, batch: Batch, gamma: float) -> Array:
        """The batch's rewards, less the level."""
        usual, closing = self.usual, self.closing
        if self.lengths_vary:
            usual, closing = (1 - gamma) * self.offset, self.offset
        if not (usual or closing):
            return batch.rewards
        return np.asarray(batch.rewards - np.where(batch.terminated, closing, usual))

    def values(self, times: Array, gamma: float) -> Array:
        """What the level is worth from these times on. Undiscounted and endless, it is left out."""
        if self.lengths_vary:
            return np.full(times.shape, self.offset)
        if self.horizon == math.inf:
            return np.full(times.shape, self.usual / (1 - gamma) if gamma < 1 else 0.0)
        before_last = np.maximum(self.horizon - 1 - times, 0)
        discount = gamma**before_last
        usual_steps = (1 - discount) / (1 - gamma) if gamma < 1 else before_last
        return np.asarray(self.usual * usual_steps + self.closing * discount)


def _towards(mean: float, rewards: Array) -> float:
    return mean + _NEWEST_SHARE * (float(rewards.mean()) - mean) if rewards.size else mean
