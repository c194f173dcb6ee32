"""TD errors for stored steps, from quadratic values that are solved for afresh each time.

`LeastSquaresCritic` fits the same features to returns, which only the current policy's own steps
supply. Solving the Bellman equation works on weighted steps from any policy.
"""

from typing import NamedTuple

import numpy as np

from fastpg.data.batch import Batch
from fastpg.data.moments import ROUNDING
from fastpg.data.observations import ObservationFormat
from fastpg.estimators.returns import discounted_returns
from fastpg.learning.critics.features import state_terms
from fastpg.learning.linear_algebra import cross_products, solve_with_ridge, spectral_radius
from fastpg.runtime.arrays import Array

_MOST_INDICATORS = 128  # discrete states with a value of their own; the solve is cubic in them
_MOST_READINGS = 64  # of an observation, for the same reason
_RELEVANCE_DISCOUNT = 0.95
# The rest were tuned together on LQR-4 and CartPole.
_RIDGE = 0.005  # higher is steadier on few episodes, but flattens the values
_INSTRUMENTED = 0.6  # 1 is least-squares TD, which is unbiased; 0 is the steadier Bellman residual
_HORIZONS_AHEAD = 1.5  # a task that ends by the clock is discounted by this many e-folds over it
_SMALLEST_DISCOUNT = 0.5  # so that a very short task still looks past the next reward
# A quadratic's errors grow with the distance from the data's centre, so a state at a mean squared
# distance d counts (_NEAR + d) ** -_FALLOFF. More falloff fits the centre better, on less data.
_NEAR, _FALLOFF = 0.2, 0.8


class StateTerms(NamedTuple):
    """Features of each step's state and of the one that it reached, and how much to trust it."""

    now: Array
    reached: Array
    reliability: Array


def terms_of(batch: Batch, observations: ObservationFormat) -> StateTerms:
    states, reached = batch.observations, batch.next_observations
    if observations.states:
        visited, visits = np.unique(states, return_counts=True)
        common = visited[np.argsort(-visits, kind="stable")[:_MOST_INDICATORS]]
        now, later = (1.0 * (each[:, None] == common) for each in (states, reached))
        return StateTerms(now, later, np.ones(len(batch)))
    states, reached = (
        each.reshape(len(batch), -1).astype(np.float64) for each in (states, reached)
    )
    mean, spread = states.mean(axis=0), states.std(axis=0)
    varying = np.ptp(states, axis=0) > ROUNDING * np.abs(mean)
    if varying.sum() > _MOST_READINGS:
        varying[varying] = _most_telling(batch, (states - mean)[:, varying] / spread[varying])
    now, later = (
        state_terms(each[:, varying], mean[varying], spread[varying]) for each in (states, reached)
    )
    distance = np.square(now[:, : varying.sum()]).sum(axis=1) / max(varying.sum(), 1)
    return StateTerms(now, later, (_NEAR + distance) ** -_FALLOFF)


def _most_telling(batch: Batch, standard: Array) -> Array:
    """Which readings, by themselves or by their squares, go best with the returns that follow."""
    ended = batch.terminated | batch.truncated
    returns = discounted_returns(batch.rewards, gamma=_RELEVANCE_DISCOUNT, terminated=ended)
    returns -= returns.mean()
    shown = [
        np.einsum("ij,i", terms, returns) ** 2 / np.maximum(terms.var(axis=0), ROUNDING)
        for terms in (standard, np.square(standard))
    ]
    chosen = np.argsort(-np.add(*shown), kind="stable")[:_MOST_READINGS]
    return np.isin(np.arange(standard.shape[1]), chosen)


class TDErrors(NamedTuple):
    errors: Array
    explained: Array  # the part that the nuisance regressors account for
    gamma: float


def td_errors(
    batch: Batch, terms: StateTerms, weights: Array, gamma: float, scores: Array, nuisance: Array
) -> TDErrors:
    """Solve r = v(s) - gamma v(s') + advantage, by weighted two-stage least squares.

    The advantage is linear in `scores` and `nuisance`. Fitting it alongside v takes the action's
    noise out of the residual, which is what lets a few episodes pin v down.
    """
    lengths, going = batch.episode_lengths, ~batch.terminated[:, None]
    by_clock = bool(lengths.min() == lengths.max() and batch.terminated[batch.ended.rows].all())
    if by_clock:
        gamma = min(gamma, max(1 - _HORIZONS_AHEAD / lengths[0], _SMALLEST_DISCOUNT))
    gamma = _stable_discount(terms, going, weights, gamma)

    def features(state: Array, times: Array) -> Array:
        if not by_clock:
            return np.column_stack([np.ones(len(state)), state])
        # The discounted time to go, so that a shift in the rewards is fitted exactly.
        left = np.append(0, np.cumsum(gamma ** np.arange(lengths[0])))
        clock = (left / left[-1])[lengths[0] - times, None]
        return np.column_stack([np.ones(len(state)), clock, state, state * clock])

    now, reached = features(terms.now, batch.times), features(terms.reached, batch.times + 1)
    differences = now - gamma * going * reached
    size, root = now.shape[1], np.sqrt(weights)[:, None]
    instruments = root * np.column_stack([now, scores, nuisance])
    equations = root * np.column_stack([differences, scores, nuisance, batch.rewards])

    direct, crossed = cross_products(equations, equations), cross_products(instruments, equations)
    projected = cross_products(
        crossed, solve_with_ridge(cross_products(instruments, instruments), crossed, 1e-8)
    )
    system = _INSTRUMENTED * projected + (1 - _INSTRUMENTED) * direct
    ridge = np.where(np.arange(len(system)) <= by_clock, 0, _RIDGE) * np.diag(direct)
    solution = solve_with_ridge((system + np.diag(ridge))[:-1, :-1], system[:-1, -1], 1e-13)

    errors = batch.rewards - np.einsum("ij,j", differences, solution[:size])
    return TDErrors(errors, np.einsum("ij,j", nuisance, solution[size + scores.shape[1] :]), gamma)


def _stable_discount(terms: StateTerms, going: Array, weights: Array, gamma: float) -> float:
    """Discount faster than the features grow.

    Otherwise the Bellman equation of an unstable system has a solution of the wrong sign, and the
    policy learns to make things worse.
    """
    now, reached = (np.column_stack([np.ones(len(weights)), each]) for each in terms[:2])
    weighted = weights[:, None] * now
    motion = solve_with_ridge(
        cross_products(weighted, now), cross_products(weighted, going * reached), 1e-3
    )
    growth = spectral_radius(motion) if np.isfinite(motion).all() else 1.0
    return gamma / growth**2 if gamma * growth > 1 else gamma
