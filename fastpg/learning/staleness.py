"""Weights for steps that an earlier policy sampled."""

import dataclasses

import numpy as np

from fastpg.data.batch import Batch
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array

_ROUNDING = 1e-3  # in a log-probability; kernels differ in the last bits
_LARGEST_LOG_WEIGHT = np.log(2.0)  # a little bias, so that no lucky step rules an update


def reweighted(batch: Batch, policy: Policy) -> Batch:
    """The batch with the policy's present `log_probs`, and `log_weights` if those have moved."""
    now = policy.log_probs_of(policy.decisions_in(batch), policy.params).reshape(
        batch.rewards.shape
    )
    log_weights = now - batch.log_probs
    if np.abs(log_weights).max() < _ROUNDING:
        return batch
    return dataclasses.replace(batch, log_probs=now, log_weights=log_weights)


def episode_weights(batch: Batch) -> Array:
    """How much each whole episode counts: the product of its steps' ratios, truncated."""
    if batch.log_weights is None:
        return np.ones(len(batch.episode_lengths))
    totals = batch.sum_by_episode(batch.log_weights.astype(np.float64))
    return np.asarray(np.exp(np.minimum(totals, _LARGEST_LOG_WEIGHT)))


def traces(log_weights: Array) -> Array:
    """How much of each step's error is passed back, as in V-trace."""
    return np.asarray(np.exp(np.minimum(log_weights, 0, dtype=np.float64)))


def weighted_advantages(advantages: Array, log_weights: Array) -> Array:
    """They are centred first: a common level would pull towards the old policy, or away."""
    weights = np.exp(np.minimum(log_weights, _LARGEST_LOG_WEIGHT, dtype=np.float64))
    return np.asarray(weights * (advantages - (weights * advantages).sum() / (weights.sum() or 1)))
