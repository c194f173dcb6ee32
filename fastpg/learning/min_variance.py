"""The baselines of least variance, one for each parameter (Peters and Schaal, 2008)."""

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import require_memory


def min_variance_gradient(
    lengths: Array,
    scores: Array,
    rewards: Array,
    *,
    decay: float = 1.0,
    log_weights: Array | None = None,
    normalized: bool = False,
) -> Array:
    """GPOMDP: the mean over episodes of sum_t eligibility_t (reward_t - baseline_t).

    Each step and parameter has its own baseline of least variance. With episodes of one step,
    holding whole scores and returns, this is REINFORCE. An episode that has ended goes on with
    rewards of 0 and its last weight, or its length would bias the result.
    """
    eligibilities = _padded(lengths, scores)
    for time in range(1, eligibilities.shape[1]):
        eligibilities[:, time] += decay * eligibilities[:, time - 1]
    logs: Array = np.zeros(eligibilities.shape[:2])
    if log_weights is not None:
        times = np.minimum(np.arange(logs.shape[1]), lengths[:, None] - 1)
        logs = log_weights[(np.cumsum(lengths) - lengths)[:, None] + times]
    eligibilities *= np.exp(
        logs - (np.logaddexp.reduce(logs) if normalized else np.log(len(logs)))
    )[..., None]
    paid = _padded(lengths, rewards.reshape(len(rewards), -1))
    return np.asarray((eligibilities * (paid - others_mean(paid, eligibilities**2))).sum((0, 1)))


def _padded(lengths: Array, steps: Array) -> Array:
    """Episodes that lie end to end as [episodes, time, ...], with zeros after their ends."""
    shape = (len(lengths), int(lengths.max()), *steps.shape[1:])
    require_memory("a baseline for every step and parameter", 64 * np.prod(shape, dtype=float))
    result = np.zeros(shape)
    result[np.arange(shape[1]) < lengths[:, None]] = steps
    return result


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
