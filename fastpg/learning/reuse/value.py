"""The importance-sampled estimate of a policy's value, as a function of its parameters."""

from typing import NamedTuple

import numpy as np

from fastpg.data.batch import Batch
from fastpg.estimators.importance import effective_sample_size, weight_shares
from fastpg.estimators.returns import discounted_returns
from fastpg.learning.gradients import weighted_scores
from fastpg.learning.min_variance import min_variance_gradient
from fastpg.learning.reuse.episodes import EpisodeStore
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, ArrayLike, finite_array
from fastpg.runtime.checks import choice, fraction, non_negative
from fastpg.sampling.logged import logged_episode


class Estimate(NamedTuple):
    """`variance` is that of `value`, and `ess` that of the whole episodes' weights."""

    value: float
    variance: float
    ess: float


class _Terms(NamedTuple):
    estimate: Estimate
    slopes: Array  # of the value, with respect to each step's log weight
    log_weights: Array


class ImportanceSampledValue:
    """U(params), the expected discounted return, from episodes that other parameters ran.

    Every method's `params` is shaped like `policy.params`, and defaults to those.

    Parameters
    ----------
    policy : Policy
        Supplies only the form. It is never changed.
    gamma : float
    per_decision : bool
        Weight each reward by the actions up to it, not by the whole episode's.
    normalized : bool
        Divide by the sum of the weights. The estimate is then biased, but cannot be raised by
        moving away from the data.
    mixture : bool
        Take all the behaviour policies together as the source of every episode.

    Examples
    --------
    >>> policy = fastpg.GaussianPolicy("LQR", learn_std=False)
    >>> value = fastpg.ImportanceSampledValue(policy)
    >>> value.add(fastpg.rollout("LQR", policy, episodes=200, seed=0))
    >>> step = 1e-5 * value.gradient()
    >>> value.value(policy.params + step) > value.value()
    True
    """

    def __init__(
        self,
        policy: Policy,
        *,
        gamma: float = 1.0,
        per_decision: bool = True,
        normalized: bool = True,
        mixture: bool = True,
    ) -> None:
        self.policy, self.gamma = policy, fraction("gamma", gamma)
        self.per_decision, self.normalized = per_decision, normalized
        self.store = EpisodeStore(policy, mixture=mixture)

    def add(self, batch: Batch, params: ArrayLike | None = None) -> None:
        """Store a `batch` of whole episodes that were run with `params`."""
        self.store.add(batch, self._checked(params))

    def add_episode(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        *,
        params: ArrayLike | None = None,
        log_probs: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
    ) -> None:
        """Store one logged episode.

        Parameters
        ----------
        observations, actions, rewards : array_like
            One of each per step. Give the actions unclipped.
        params : array_like, optional
            Those that ran the episode.
        log_probs : array_like, optional
            Of the actions when they were taken. Without a mixture, they can stand in for `params`.
        action_masks : array_like, optional
            Shape (steps, choices).
        """
        if log_probs is not None and params is None and self.store.mixture:
            raise ValueError(
                "a mixture needs each episode's params; with log_probs use mixture=False"
            )
        params = self._checked(params)
        episode = logged_episode(
            self.policy,
            observations,
            actions,
            rewards,
            params=params,
            log_probs=log_probs,
            action_masks=action_masks,
        )
        self.store.add(episode, params)

    def estimate(self, params: ArrayLike | None = None) -> Estimate:
        """The `value` at `params`, its `variance`, and the effective sample size `ess`."""
        return self._terms(self._checked(params)).estimate

    def value(self, params: ArrayLike | None = None) -> float:
        """The estimated return at `params`."""
        return self.estimate(params).value

    def gradient(self, params: ArrayLike | None = None, *, baseline: str | None = None) -> Array:
        """The derivative of `value` at `params`, shaped like those.

        It is importance-sampled GPOMDP, or without `per_decision`, REINFORCE.
        With baseline="min-variance", each parameter's best baseline is subtracted instead.
        """
        params = self._checked(params)
        if baseline is None:
            return self._pull_back(params, self._terms(params).slopes)
        choice("baseline", baseline, ("min-variance",))
        batch, lengths, logs = self.store.batch, self.store.lengths, self.store.log_weights(params)
        pieces, payoffs = np.ones_like(logs), self._payoffs()
        if not self.per_decision:
            pieces, logs, payoffs = lengths, logs[batch.ended.rows], payoffs[batch.ended.rows]
            lengths = np.ones_like(lengths)
        scores = weighted_scores(
            self.policy, self.store.taken, np.ones(len(batch)), lengths=pieces, params=params
        )
        standard = min_variance_gradient(
            lengths, scores, payoffs, log_weights=logs, normalized=self.normalized
        )
        return self.policy.standardizer.raw_gradient(standard)

    def objective(self, params: ArrayLike | None = None, penalty: float = 0.0) -> float:
        """The value at `params`, less `penalty` times the returns' s.d. over sqrt(ESS)."""
        estimate = self.estimate(params)
        return estimate.value - self._penalty(penalty, estimate.ess)

    def loss(self, params: ArrayLike, penalty: float = 0.0) -> tuple[float, Array]:
        """Minus `objective(params, penalty)` and its gradient, for `minimize(jac=True)`."""
        params = self._checked(params)
        estimate, slopes, logs = self._terms(params)
        charge, last = self._penalty(penalty, estimate.ess), self.store.batch.ended.rows
        shares = weight_shares(logs[last])
        slopes[last] -= charge * (estimate.ess * shares**2 - shares)
        return charge - estimate.value, -self._pull_back(params, slopes)

    def _checked(self, params: ArrayLike | None) -> Array:
        current = self.policy.params
        return finite_array("params", current if params is None else params, current.shape)

    def _penalty(self, penalty: float, ess: float) -> float:
        returns = self.store.batch.sum_by_episode(self._payoffs())
        return float(non_negative("penalty", penalty) * returns.std() / np.sqrt(ess))

    def _payoffs(self) -> Array:
        """What each step's weight multiplies."""
        batch = self.store.batch
        rewards: Array = batch.rewards * self.gamma**batch.times
        if self.per_decision:
            return rewards
        payoffs = np.zeros(len(batch))
        payoffs[batch.ended.rows] = batch.sum_by_episode(rewards)
        return payoffs

    def _terms(self, params: Array) -> _Terms:
        batch, lengths, payoffs = self.store.batch, self.store.lengths, self._payoffs()
        logs, last = self.store.log_weights(params), batch.ended.rows
        if not self.normalized:
            used = np.where(payoffs == 0, 0, logs)
            slopes = payoffs * np.exp(used - np.log(len(lengths)))
            value = slopes.sum()
        elif self.per_decision:
            value, slopes = _normalized_per_step(logs, payoffs, batch.times, last)
        else:
            shares, slopes = weight_shares(logs[last]), np.zeros(len(logs))
            value = (shares * payoffs[last]).sum()
            slopes[last] = shares * (payoffs[last] - value)
        influences = batch.sum_by_episode(slopes)
        variance = len(lengths) * influences.var(ddof=1) if len(lengths) > 1 else np.inf
        estimate = Estimate(float(value), float(variance), effective_sample_size(logs[last]))
        return _Terms(estimate, slopes, logs)

    def _pull_back(self, params: Array, slopes: Array) -> Array:
        """From slopes in the log weights to slopes in the parameters."""
        batch = self.store.batch
        to_go = discounted_returns(slopes, gamma=1.0, terminated=batch.terminated | batch.truncated)
        standard = weighted_scores(self.policy, self.store.taken, to_go, params=params)
        return self.policy.standardizer.raw_gradient(standard)


def _normalized_per_step(
    logs: Array, payoffs: Array, times: Array, last: Array
) -> tuple[float, Array]:
    """Each time's weighted mean payoff, summed. An ended episode keeps its weight and earns 0."""
    horizon, ends = int(times.max()) + 1, times[last] + 1
    log_live, log_ended = np.full((2, horizon + 1), -np.inf)
    np.logaddexp.at(log_live, times, logs)
    np.logaddexp.at(log_ended, ends, logs[last])
    log_ended = np.logaddexp.accumulate(log_ended)
    log_totals = np.logaddexp(log_live, log_ended)
    shares = np.exp(logs - log_totals[times])
    means = np.bincount(times, shares * payoffs, horizon + 1)
    slopes = shares * (payoffs - means[times])

    # What the ended episodes take from all later means, per unit of their pooled weight.
    pool = log_ended[ends.min() :]
    lost = (np.exp(log_ended - log_totals) * means)[ends.min() :]
    drag = discounted_returns(lost, gamma=np.exp(np.append(pool[:-1] - pool[1:], 0)))
    slopes[last] -= np.exp(logs[last] - log_ended[ends]) * drag[ends - ends.min()]
    return float(means.sum()), slopes
