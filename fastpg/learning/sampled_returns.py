"""The policy gradient from the returns of whole episodes."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from fastpg.data.batch import Batch
from fastpg.estimators.returns import discounted_returns
from fastpg.learning.gradients import weighted_scores
from fastpg.learning.staleness import episode_weights
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, ArrayLike, finite_array

type QEstimator = Callable[[Batch], ArrayLike]

Q_ESTIMATORS = ("reward-to-go", "whole-return")


@dataclasses.dataclass
class SampledReturns:
    """A batch of whole episodes, and the estimate Q_t of each step's return."""

    policy: Policy
    batch: Batch
    q_estimator: str | QEstimator
    gamma: float
    exact_discounting: bool

    @functools.cached_property
    def q_values(self) -> Array:
        batch = self.batch
        if callable(self.q_estimator):
            return finite_array("q_estimator's result", self.q_estimator(batch), (len(batch),))
        to_go: Array = discounted_returns(
            batch.rewards, gamma=self.gamma, terminated=batch.terminated, truncated=batch.truncated
        )
        if self.q_estimator == "whole-return":
            return to_go[np.arange(len(batch)) - batch.times]
        return to_go

    def gradient(self, baseline: Array | float = 0.0) -> Array:
        """The mean over episodes of sum_t (Q_t - baseline_t) grad log pi(a_t | s_t)."""
        return self.scores(self.q_values - baseline) / len(self.batch.episode_lengths)

    def scores(self, weights: Array, lengths: Array | None = None) -> Array:
        """The sum of the weighted scores, or one sum for each run of `lengths` steps."""
        taken = self.policy.decisions_in(self.batch)
        weights = self.discounted(weights) * self.relevance
        return weighted_scores(self.policy, taken, weights, lengths=lengths)

    @functools.cached_property
    def relevance(self) -> Array:
        """For each step, the weight of its episode, which earlier parameters may have run."""
        return np.repeat(episode_weights(self.batch), self.batch.episode_lengths)

    def discounted(self, per_step: Array) -> Array:
        """Times gamma^t, if the exact gradient is wanted. A whole return holds that already."""
        if self.exact_discounting and self.q_estimator != "whole-return":
            return np.asarray(per_step * self.gamma**self.batch.times)
        return per_step
