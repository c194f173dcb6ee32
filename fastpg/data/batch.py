"""Recorded experience."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State


class EndedEpisodes(NamedTuple):
    """The episodes that ended in a batch, in order. `rows` index its flattened steps."""

    rows: Array
    returns: Array
    lengths: Array
    final_observations: Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Steps as `[steps, num_envs, ...]`, or whole episodes end to end if `lengths` is set.

    `terminated` and `truncated` belong to the step that ended an episode. `actions` are unclipped.
    `action_masks` is None unless the environment has invalid actions. `last_observations` are what
    each environment sees after a batch of `steps=`.
    """

    observations: Array
    actions: Array
    log_probs: Array
    rewards: Array
    terminated: Array
    truncated: Array
    action_masks: Array | None
    lengths: Array | None
    last_observations: Array | None
    find_ended: Callable[[], EndedEpisodes]  # put off, since sorting them can outlast the rollout
    first_times: Array | int = 0

    def __len__(self) -> int:
        return self.rewards.size

    def __repr__(self) -> str:
        if self.lengths is None:
            return "<Batch of {} steps x {} environments>".format(*self.rewards.shape)
        return f"<Batch of {len(self.lengths)} episodes, {len(self)} steps>"

    @functools.cached_property
    def ended(self) -> EndedEpisodes:
        return self.find_ended()

    @property
    def episode_returns(self) -> Array:
        """The whole undiscounted return of each episode that ended in the batch.

        It is for reporting: where the environment records returns, these are the recorded ones,
        and need not be sums of `rewards`.
        """
        return self.ended.returns

    @property
    def episode_lengths(self) -> Array:
        return self.ended.lengths

    @functools.cached_property
    def next_observations(self) -> Array:
        """The state that each step really reached, before any reset."""
        return self.following(
            self.observations, self.last_observations, self.ended.final_observations
        )

    def sum_by_episode(self, per_step: Array) -> Array:
        """One total per episode, in a batch of whole episodes."""
        return np.add.reduceat(per_step, self.ended.rows + 1 - self.ended.lengths)

    def following(self, per_step: Array, last: Array | None, final: Array) -> Array:
        """Given f of the observations, the last and the final ones: f of `next_observations`."""
        result = np.empty_like(per_step, order="C")
        result[:-1] = per_step[1:]
        if last is not None:
            result[-1] = last
        result.reshape(len(self), *per_step.shape[self.rewards.ndim :])[self.ended.rows] = final
        return result

    @functools.cached_property
    def times(self) -> Array:
        """How many steps of its episode came before each step."""
        index = np.arange(len(self.rewards)).reshape(-1, *[1] * (self.rewards.ndim - 1))
        starts = np.empty(self.rewards.shape, np.int64)
        starts[:1] = -self.first_times
        starts[1:] = np.where((self.terminated | self.truncated)[:-1], index[1:], starts[:1])
        return np.asarray(index - np.maximum.accumulate(starts))


_PER_STEP = ("observations", "actions", "log_probs", "rewards", "terminated", "truncated")


def episodes_state(batch: Batch) -> State:
    """Whole episodes as arrays that can be joined along their first axis."""
    names = (*_PER_STEP, "action_masks", "lengths")
    ended = {"returns": batch.ended.returns, "final_observations": batch.ended.final_observations}
    return {name: getattr(batch, name) for name in names} | ended


def episodes_from_state(state: State) -> Batch:
    lengths = state["lengths"]
    if any(len(state[name]) != lengths.sum() for name in _PER_STEP) or state["log_probs"].ndim != 1:
        raise ValueError("the stored episodes' arrays do not match their lengths")
    ended = (np.cumsum(lengths) - 1, state["returns"], lengths, state["final_observations"])
    fields: list[Any] = [*(state[name] for name in _PER_STEP), state["action_masks"], lengths, None]
    fields.append(functools.partial(EndedEpisodes, *ended))
    return Batch(*fields)


def join_environments(batches: Sequence[Batch]) -> Batch:
    """Batches of steps, side by side."""

    def joined(arrays: list[Any], axis: int = 0) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays, axis)

    fields = [
        joined([getattr(batch, name) for batch in batches], 1)
        for name in (*_PER_STEP, "action_masks")
    ]
    order = np.argsort(
        joined([batch.ended.rows // batch.rewards.shape[1] for batch in batches]), kind="stable"
    )
    details = (
        joined(list(parts))[order]
        for parts in list(zip(*(b.ended for b in batches), strict=True))[1:]
    )
    ended = functools.partial(EndedEpisodes, np.flatnonzero(fields[4] | fields[5]), *details)
    last, first_times = (
        joined([getattr(b, name) for b in batches]) for name in ("last_observations", "first_times")
    )
    fields += [None, last, ended, first_times]
    return Batch(*fields)


def join_episodes(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    states = [episodes_state(batch) for batch in batches]
    masks = [batch.action_masks for batch in batches if batch.action_masks is not None]
    for state in states:
        if masks and state["action_masks"] is None:
            state["action_masks"] = np.ones((len(state["rewards"]), masks[0].shape[1]), np.bool_)
    return episodes_from_state(
        {
            name: None if first is None else np.concatenate([state[name] for state in states])
            for name, first in states[0].items()
        }
    )
