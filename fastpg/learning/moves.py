"""Changing a policy's parameters, unless they have diverged."""

import math

import numpy as np

from fastpg.data.batch import Batch
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class DivergenceError(FloatingPointError):
    """An update was not finite. The agent is as it was before that update."""


def require_not_diverged(numbers: Array | float, owner: str = "policy") -> None:
    """Raise a `DivergenceError` unless float32 can hold all the `owner`'s `numbers`."""
    if not np.abs(numbers).max() < _LARGEST_FLOAT32:
        raise _diverged(owner)


def _diverged(owner: str) -> DivergenceError:
    return DivergenceError(f"an update made the {owner}'s parameters non-finite")


def allowed_params(policy: Policy, params: Array) -> Array:
    """`params` within the policy's bounds, unless they have diverged."""
    require_not_diverged(params)
    if policy.distribution.has_diverged(policy.own_params(params)):
        raise _diverged("policy")
    return policy.within_bounds(params)


def move_policy(policy: Policy, params: Array, batch: Batch | None = None) -> float:
    """Give the policy new parameters, clipped to its bounds.

    Parameters
    ----------
    policy : Policy
    params : ndarray
        Shaped like `policy.params`.
    batch : Batch, optional
        The states on which to measure the move.

    Returns
    -------
    float
        The mean KL divergence of the new policy from the old, or NaN without a batch.

    Raises
    ------
    DivergenceError
        If the new policy would not be finite. The policy is then unchanged.
    """
    params, kl = allowed_params(policy, params), math.nan
    if batch is not None:
        kl = float(policy.compare(policy.decisions_in(batch), params)[1].mean())
        require_not_diverged(np.array(kl))
    policy.params = params
    return kl
