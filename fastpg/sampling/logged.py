"""Episodes that someone else ran, as a batch."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastpg.data.batch import Batch, episodes_from_state, join_episodes, split_episodes
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, finite_array

type Logged = Batch | Mapping[str, Any]

_PER_STEP = ("observations", "actions", "rewards", "action_masks", "log_probs")
_NEEDED = ("observations", "actions", "rewards", "terminated")
_OPTIONAL = ("final_observation", "action_masks", "log_probs")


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


def as_sampled(episode: Batch, policy: Policy) -> Batch:
    """A told episode with the log-probabilities that its actions had when they were drawn.

    Draws that the policy has no record of are put down to it or to its last export, whichever
    explains them better.
    """
    taken, log = policy.decisions_in(episode), policy.draw_log
    log_probs, guess = log.recall(taken.observations, taken.actions), episode.log_probs
    if (is_unknown := np.isnan(log_probs)).any() and log.exported is not None:
        exported = policy.log_probs_of(taken, log.exported)
        guess = max(guess, exported, key=lambda each: each[is_unknown].sum())
    return dataclasses.replace(episode, log_probs=np.where(is_unknown, guess, log_probs))


def foreign_episodes(episodes: Logged | Iterable[Logged], checked: Callable[..., Batch]) -> Batch:
    """Other controllers' episodes, each `checked`. Unknown log-probabilities are infinite."""
    batches = []
    for number, episode in enumerate(_one_by_one(episodes)):
        names = set(episode) if isinstance(episode, Mapping) else set()
        if not set(_NEEDED) <= names <= {*_NEEDED, *_OPTIONAL}:
            raise ValueError(
                f"episode {number} must be a dict with the keys {', '.join(_NEEDED)}, and may have "
                f"{', '.join(_OPTIONAL)}; it has {sorted(map(str, names)) or type(episode)}"
            )
        try:
            batch = checked(**{name: episode[name] for name in names - {"log_probs"}})
            log_probs, given = np.full(len(batch), np.inf, np.float32), episode.get("log_probs")
            if given is not None:
                log_probs[:] = finite_array("log_probs", given, log_probs.shape)
                if batch.actions.dtype.kind == "i" and log_probs.max() > 0:
                    raise ValueError("log_probs of choices cannot be above 0; take their logarithm")
        except ValueError as error:
            raise ValueError(f"episode {number}: {error}") from None
        batches.append(dataclasses.replace(batch, log_probs=log_probs))
    if not batches:
        raise ValueError("there are no episodes to load")
    return join_episodes(batches)


def _one_by_one(episodes: Any) -> Iterator[Any]:
    is_several = isinstance(episodes, Iterable) and not isinstance(episodes, Mapping)
    for given in episodes if is_several else [episodes]:
        if not isinstance(given, Batch):
            yield given
            continue
        if given.lengths is None:
            raise ValueError("whole episodes are needed: collect the batch with episodes=")
        for episode in split_episodes(given):
            ending = episode.terminated[-1], episode.ended.final_observations[0]
            per_step = {name: getattr(episode, name) for name in _PER_STEP}
            yield per_step | dict(zip(("terminated", "final_observation"), ending, strict=True))
