"""Keeping a policy's likeliest actions within reach of their bounds.

Far beyond a bound, every draw is clipped alike. The policy then never tries anything else there,
and stays stuck if the bound is the wrong thing to do.
"""

import numpy as np

from fastpg.data.batch import Batch
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array

_MARGIN = 0.5  # beyond a bound, in standard deviations of the noise
_PULL = 0.05  # in standard deviations of the advantages, for each one of the noise


def drawn_back(advantages: Array, policy: Policy, batch: Batch) -> Array:
    """The advantages, raised for draws that lead back towards a bound from far beyond it."""
    # A linear policy cannot level off, so a high gain has to overshoot its bounds.
    if policy.action_format.discrete or not policy.model.hidden:
        return advantages
    low, high = policy.action_format.low, policy.action_format.high
    modes = policy.modes(batch.observations, batch.action_masks)
    noise = batch.actions.reshape(modes.shape) - modes
    spread = np.sqrt(np.einsum("ij,ij->j", noise, noise, dtype=np.float64) / len(batch))
    reach = (_MARGIN * spread).astype(modes.dtype)
    inwards = (modes < low - reach).view(np.int8) - (modes > high + reach).view(np.int8)
    if not inwards.any():
        return advantages
    pulls = np.einsum("ij,j->i", inwards * noise, 1 / np.where(spread > 0, spread, 1))
    strength = _PULL * (advantages.std() or 1)
    return np.asarray(advantages + strength * pulls.reshape(advantages.shape))
