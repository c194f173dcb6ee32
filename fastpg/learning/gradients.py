"""Sums of weighted scores, by compiled backpropagation.

A step's score is the gradient of its action's log-probability with respect to the parameters.
Learners take scores and steps in the policy's standard coordinates (see `Standardizer`), and users
get them in the raw ones of `policy.params`.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastpg.compiler.cache import kernel
from fastpg.data.batch import Batch
from fastpg.estimators.importance import episode_bounds
from fastpg.policies.base import Policy
from fastpg.records import BLOCK, Decisions
from fastpg.runtime.arrays import Array, as_array, require_finite
from fastpg.runtime.checks import finite_number, require_memory
from fastpg.runtime.threads import threads_for

_MOST_PARTIAL_SUMS = 64
_SECONDS_PER_PARTIAL_SUM = 50e-6


def policy_gradient(
    policy: Policy,
    batch: Batch,
    weights: ArrayLike,
    *,
    entropy_weight: float = 0.0,
    per_episode: bool = False,
) -> Array:
    """The sum over the batch of `weights` * grad log pi(action | observation).

    Parameters
    ----------
    policy : Policy
    batch : Batch
    weights : array_like
        Shaped like `batch.rewards`: returns or advantages, for example.
    entropy_weight : float
        Adds this multiple of the gradient of the policy's entropy, at each step.
    per_episode : bool
        Sum each episode apart. The batch must have been collected with `episodes=`.

    Returns
    -------
    ndarray
        Shaped like `policy.params`, or with `per_episode`, one such row for each episode.

    Examples
    --------
    >>> policy = fastpg.CategoricalPolicy("CartPole-v1")
    >>> batch = fastpg.rollout("CartPole-v1", policy, episodes=10, seed=0)
    >>> fastpg.policy_gradient(policy, batch, batch.rewards, per_episode=True).shape
    (10, 10)
    """
    decisions, leading = policy.decisions(batch.observations, batch.actions, batch.action_masks)
    weights = as_array("weights", weights)
    if weights.shape != leading:
        raise ValueError(f"weights must have the batch's shape {leading}, not {weights.shape}")
    if per_episode and batch.lengths is None:
        raise ValueError("per_episode needs whole episodes: collect the batch with episodes=")

    lengths = batch.lengths if per_episode else None
    gradient = weighted_scores(
        policy,
        decisions,
        weights.ravel(),
        lengths=lengths,
        entropy_weight=finite_number("entropy_weight", entropy_weight),
    )
    if not np.isfinite(gradient).all():
        require_finite("weights", weights)
        policy.explain_failure(decisions)
    return policy.standardizer.raw_gradient(gradient)


def weighted_scores(
    policy: Policy,
    decisions: Decisions,
    weights: Array,
    *,
    lengths: Array | None = None,
    params: Array | None = None,
    direction: Array | None = None,
    entropy_weight: float = 0.0,
) -> Array:
    """One sum, or one for each run of `lengths` samples, at `params`, in standard coordinates.

    With a `direction`, each score gives way to the state's Fisher matrix times that.
    """
    rows, size = len(weights), policy.params.size
    seconds = 3 * rows * policy.model.sample_seconds
    if lengths is None:
        bounds = partial_sum_bounds(rows, seconds, size)
    else:
        bounds = episode_bounds(lengths, (rows,))
    segments, threads = len(bounds) - 1, threads_for(seconds)
    require_memory(f"a gradient for each of {segments:,} episodes", 8 * segments * size)

    dtype = decisions.observations.dtype
    largest = np.abs(weights).max(initial=abs(entropy_weight))
    unit = float(largest) if 0 < largest < 1e-12 or 1e12 < largest < np.inf else 1.0  # for float32
    sums = np.zeros((segments, size))
    kernel("batches.gradients")(
        min(segments, 16 * threads),
        threads,
        *policy.records(params, dtype, differentiable=True, tangent=direction is not None),
        policy.model.scratch(threads, dtype),
        decisions,
        np.ascontiguousarray(weights if unit == 1 else weights / unit, np.float64),
        None if direction is None else direction.astype(dtype),
        entropy_weight / unit if entropy_weight else None,
        bounds,
        segments,
        size,
        np.zeros((threads, size + BLOCK), dtype),
        sums,
    )
    return unit * (sums.sum(axis=0) if lengths is None else sums)


def partial_sum_bounds(rows: int, seconds: float, size: int) -> Array:
    """Where to cut a sum over samples. The thread count plays no part, so no bit depends on it."""
    worthwhile = min(int(seconds / _SECONDS_PER_PARTIAL_SUM), rows // 256, 2**22 // size)
    parts = min(max(worthwhile, 1), _MOST_PARTIAL_SUMS)
    part = BLOCK * max(math.ceil(rows / parts / BLOCK), 1)
    return np.append(np.arange(0, max(rows, 1), part), rows)


def parameter_units(
    policy: Policy,
    observations: Array,
    output_units: Array | None = None,
    *,
    by_fan_in: bool = True,
) -> Array:
    """How much of each standard parameter changes the policy noticeably, on these observations.

    Steps in these units do not depend on the units of the observations or of the actions.
    With `by_fan_in`, a unit is shared among a later layer's inputs, whose changes add up.
    """
    rows, distribution = observations.reshape(-1, policy.model.inputs), policy.distribution
    if output_units is None:
        output_units = distribution.output_units(policy.own_params(policy.params))
    units = policy.model.units(policy.params, rows, output_units, by_fan_in)
    return np.append(units, distribution.own_units()) if policy.learn_std else units
