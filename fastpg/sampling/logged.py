"""An episode that someone else ran, as a batch."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpg.data.batch import Batch, episodes_from_state
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, finite_array


def logged_episode(
    policy: Policy,
    observations: Any,
    actions: Any,
    rewards: ArrayLike,
    *,
    terminated: bool = True,
    final_observation: Any = None,
    params: Array | None = None,
    log_probs: ArrayLike | None = None,
    action_masks: Any = None,
) -> Batch:
    """Everything is checked and copied. `log_probs` default to the policy's, under `params`."""
    rewards, seen = finite_array("rewards", rewards), policy.observation_format
    if rewards.ndim != 1 or not rewards.size:
        raise ValueError(f"rewards must hold one number per step, not have shape {rewards.shape}")
    rows, shape = seen.rows(observations)
    if shape != rewards.shape:
        raise ValueError(
            f"there are {len(rewards)} rewards, so observations must have shape "
            f"{rewards.shape + seen.shape}, not {shape + seen.shape}: one per action, with the "
            "state after the last action as final_observation"
        )
    rows = finite_array("observations", rows).astype(np.float32)
    taken, _ = policy.decisions(seen.present(rows, shape), actions, action_masks)
    if log_probs is None:
        log_probs = policy.log_probs_of(
            taken, (policy.params if params is None else params).astype(np.float32)
        )
        if not np.isfinite(log_probs).all():
            step = np.isfinite(log_probs).argmin()
            raise ValueError(f"the policy could not have taken the action of step {step}")

    final, final_shape = (
        (rows[-1:], ()) if final_observation is None else seen.rows(final_observation)
    )
    if final_shape:
        raise ValueError(
            f"final_observation must have shape {seen.shape}, not {final_shape + seen.shape}"
        )
    is_last = np.arange(len(rewards)) == len(rewards) - 1
    return episodes_from_state(
        {
            "observations": seen.present(rows, shape),
            "actions": taken.actions.reshape(shape + policy.action_format.shape).copy(),
            "log_probs": finite_array("log_probs", log_probs, shape).astype(np.float32),
            "rewards": rewards,
            "terminated": is_last & bool(terminated),
            "truncated": is_last & (not terminated),
            "action_masks": None if action_masks is None else taken.masks.copy(),
            "lengths": np.array(shape),
            "returns": np.cumsum(rewards)[-1:],
            "final_observations": seen.present(
                finite_array("final_observation", final).astype(np.float32), (1,)
            ),
        }
    )
