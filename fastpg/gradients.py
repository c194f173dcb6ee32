"""Sums of weighted scores, by compiled backpropagation."""

import math
from typing import Any

import numpy as np

from fastpg.batch import Batch
from fastpg.estimators.weights import episode_bounds
from fastpg.layouts import BLOCK, Decisions
from fastpg.policies import Policy
from fastpg.runtime.arrays import Array, as_array, require_finite
from fastpg.runtime.cache import kernel
from fastpg.runtime.checks import require_memory
from fastpg.runtime.threads import threads_for

_MOST_PARTIAL_SUMS = 64
_SECONDS_PER_PARTIAL_SUM = 50e-6


def policy_gradient(
    policy: Policy, batch: Batch, weights: Any, *, per_episode: bool = False
) -> Array:
    """The sum over the batch of `weights` * grad log pi(action | observation).

    `weights` is shaped like `batch.rewards`. The result is shaped like `policy.params`, or with
    `per_episode` has one such row for each episode of a batch collected with `episodes=`.
    """
    decisions, leading = policy.decisions(batch.observations, batch.actions, batch.action_masks)
    weights = as_array("weights", weights)
    if weights.shape != leading:
        raise ValueError(f"weights must have the batch's shape {leading}, not {weights.shape}")
    if per_episode and batch.lengths is None:
        raise ValueError("per_episode needs whole episodes: collect the batch with episodes=")

    lengths = batch.lengths if per_episode else None
    gradient = weighted_scores(policy, decisions, weights.ravel(), lengths=lengths)
    if not np.isfinite(gradient).all():
        require_finite("weights", weights)
        policy.explain_failure(decisions)
    return gradient


def weighted_scores(
    policy: Policy,
    decisions: Decisions,
    weights: Array,
    *,
    lengths: Array | None = None,
    params: Array | None = None,
) -> Array:
    """One sum, or one for each run of `lengths` samples, at `params` and in their precision."""
    rows, size = len(weights), policy.params.size
    seconds = 3 * rows * policy.model.sample_seconds
    if lengths is None:
        bounds = partial_sum_bounds(rows, seconds, size)
    else:
        bounds = episode_bounds(lengths, (rows,))
    segments, threads = len(bounds) - 1, threads_for(seconds)
    require_memory(f"a gradient for each of {segments:,} episodes", 8 * segments * size)

    dtype = np.float32 if params is None else params.dtype
    sums = np.zeros((segments, size))
    kernel("batches.gradients")(
        min(segments, 16 * threads),
        threads,
        *policy.records(params, differentiable=True),
        policy.model.scratch(threads, dtype),
        decisions,
        np.ascontiguousarray(weights, np.float64),
        bounds,
        segments,
        size,
        np.zeros((threads, size + BLOCK), dtype),
        sums,
    )
    return sums.sum(axis=0) if lengths is None else sums


def partial_sum_bounds(rows: int, seconds: float, size: int) -> Array:
    """Where to cut a sum over samples. The thread count plays no part, so no bit depends on it."""
    worthwhile = min(int(seconds / _SECONDS_PER_PARTIAL_SUM), rows // 256, 2**22 // size)
    parts = min(max(worthwhile, 1), _MOST_PARTIAL_SUMS)
    part = BLOCK * max(math.ceil(rows / parts / BLOCK), 1)
    return np.append(np.arange(0, max(rows, 1), part), rows)


def parameter_units(policy: Policy, observation_sizes: Array) -> Array:
    """How much of each parameter changes the policy noticeably, for observations of this size.

    Steps in these units do not depend on the units of the observations or of the actions.
    """
    units = np.ones(policy.params.size)
    model = policy.model
    matrices = model.matrices(units)
    if not model.table:
        matrices[0][:-1] /= np.maximum(observation_sizes.ravel() * model.scale, 1e-6)[:, None]
    matrices[-1] *= getattr(policy, "std", 1.0)
    for matrix in matrices[1:]:
        matrix /= math.sqrt(len(matrix))
    return units
