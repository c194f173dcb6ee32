"""Baselines, which lower a gradient's variance and leave its mean alone.

An episode's baseline comes from other episodes only. Its own return would bias the gradient, and
would cancel it altogether in a batch of one.
"""

import abc
from collections.abc import Callable

import numpy as np

from fastpg.learning.critics.least_squares import least_squares_critic
from fastpg.learning.gradients import weighted_scores
from fastpg.learning.min_variance import min_variance_gradient, others_mean
from fastpg.learning.sampled_returns import SampledReturns
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, ArrayLike, finite_array
from fastpg.runtime.state import Stateful

type StateFunction = Callable[[Array], ArrayLike]


class Baseline(Stateful, abc.ABC):
    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    @abc.abstractmethod
    def gradient(self, sample: SampledReturns) -> Array:
        """The policy gradient that the sample gives with this baseline."""

    def fit(self, sample: SampledReturns) -> None:
        """Learn from a sample, after its gradient has been taken."""


class MeanBaseline(Baseline):
    """The other episodes' mean Q over all their steps."""

    def gradient(self, sample: SampledReturns) -> Array:
        lengths = sample.batch.episode_lengths
        means = sample.batch.sum_by_episode(sample.q_values) / lengths
        return sample.gradient(np.repeat(others_mean(means, lengths), lengths))


class TimeBaseline(Baseline):
    """The other episodes' mean Q at the same step."""

    def gradient(self, sample: SampledReturns) -> Array:
        times, q_values = sample.batch.times, sample.q_values
        others, totals = np.bincount(times)[times] - 1, np.bincount(times, q_values)[times]
        return sample.gradient((totals - q_values) / np.maximum(others, 1))


class ValueBaseline(Baseline):
    """A least-squares fit of Q to the state, made on earlier batches."""

    saved = ("critic",)

    def __init__(self, policy: Policy) -> None:
        self.critic = least_squares_critic(policy.observation_format)

    def gradient(self, sample: SampledReturns) -> Array:
        return sample.gradient(self.critic.values(sample.batch).now)

    def fit(self, sample: SampledReturns) -> None:
        self.critic.fit(sample.batch, sample.q_values)


class FunctionBaseline(Baseline):
    """The user's u(observations)."""

    def __init__(self, function: StateFunction) -> None:
        self._function = function

    def gradient(self, sample: SampledReturns) -> Array:
        given = self._function(sample.batch.observations)
        return sample.gradient(finite_array("baseline's result", given, (len(sample.batch),)))


class MinVarianceBaseline(Baseline):
    """For each parameter, the constant that gives the least variance."""

    def gradient(self, sample: SampledReturns) -> Array:
        lengths = sample.batch.episode_lengths
        scores = sample.scores(np.ones(len(sample.batch)), lengths)
        terms = sample.scores(sample.q_values, lengths)
        mean_q = np.divide(terms, scores, out=np.zeros_like(terms), where=scores != 0)
        return min_variance_gradient(np.ones_like(lengths), scores, mean_q)


class GPOMDPBaseline(Baseline):
    """For each parameter and each step's reward, the constant that gives the least variance."""

    def gradient(self, sample: SampledReturns) -> Array:
        batch, ones = sample.batch, np.ones(len(sample.batch))
        taken = self._policy.decisions_in(batch)
        scores = weighted_scores(self._policy, taken, sample.relevance, lengths=ones)
        decay = 1.0 if sample.exact_discounting else sample.gamma
        rewards = sample.discounted(batch.rewards)
        return min_variance_gradient(batch.episode_lengths, scores, rewards, decay=decay)


BASELINES: dict[str, Callable[[Policy], Baseline]] = {
    "time": TimeBaseline,
    "mean": MeanBaseline,
    "min-variance": MinVarianceBaseline,
    "gpomdp": GPOMDPBaseline,
    "value": ValueBaseline,
}


def make_baseline(choice: str | StateFunction, policy: Policy) -> Baseline:
    return FunctionBaseline(choice) if callable(choice) else BASELINES[choice](policy)
