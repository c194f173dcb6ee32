"""Baselines that are estimated from a batch of whole episodes.

Each episode's baseline uses only the others. Its own return would bias the gradient, and would
cancel it altogether in a batch of one.
"""

import numpy as np

from fastpg.batch import Batch
from fastpg.gradients import weighted_scores
from fastpg.policies import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import require_memory


def others_mean(values: Array, weights: Array) -> Array:
    """For each row, the weighted mean of the other rows, or 0 if they weigh nothing."""
    total, weight = _others_sum(values * weights), _others_sum(weights)
    return np.divide(total, weight, out=np.zeros_like(total), where=weight > 0)


def _others_sum(rows: Array) -> Array:
    """Before plus after, since taking a heavy row from the total would leave only rounding."""
    sums = np.zeros(rows.shape)
    sums[1:] += np.cumsum(rows[:-1], axis=0)
    sums[:-1] += np.cumsum(rows[:0:-1], axis=0)[::-1]
    return sums


def mean_baseline(batch: Batch, q_values: Array) -> Array:
    lengths = batch.episode_lengths
    means = np.add.reduceat(q_values, batch.ended.rows + 1 - lengths) / lengths
    return np.repeat(others_mean(means, lengths), lengths)


def time_baseline(batch: Batch, q_values: Array) -> Array:
    others = np.bincount(batch.times)[batch.times] - 1
    totals: Array = np.bincount(batch.times, q_values)[batch.times]
    return np.asarray((totals - q_values) / np.maximum(others, 1))


def min_variance_terms(scores: Array, terms: Array, weights: Array | float = 1.0) -> Array:
    """Rows of `terms`, less `scores` times each parameter's baseline of least variance."""
    ratios = np.divide(terms, scores, out=np.zeros_like(terms), where=scores != 0)
    return np.asarray(terms - scores * others_mean(ratios, (weights * scores) ** 2))


def padded(lengths: Array, steps: Array) -> Array:
    """Episodes that lie end to end as [episodes, time, ...], with zeros after their ends."""
    shape = (len(lengths), int(lengths.max()), *steps.shape[1:])
    require_memory(
        "GPOMDP's baseline for every step and parameter", 64 * np.prod(shape, dtype=float)
    )
    result = np.zeros(shape)
    result[np.arange(shape[1]) < lengths[:, None]] = steps
    return result


def gpomdp_gradient(policy: Policy, batch: Batch, gamma: float, *, exact: bool) -> Array:
    """The sum over all steps of eligibility * (reward - a baseline per step and parameter).

    An episode that has ended goes on with rewards of 0, or its length would bias the result.
    """
    from scipy.signal import lfilter

    ones, lengths = np.ones(len(batch)), batch.episode_lengths
    scores = padded(
        lengths, weighted_scores(policy, policy.decisions_in(batch), ones, lengths=ones)
    )
    eligibilities = lfilter([1], [1, -1 if exact else -gamma], scores, axis=1)
    rewards = padded(lengths, batch.rewards * (gamma**batch.times if exact else 1))[..., None]
    return np.asarray(min_variance_terms(eligibilities, eligibilities * rewards).sum((0, 1)))
