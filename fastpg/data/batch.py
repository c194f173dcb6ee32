"""Recorded experience."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastpg.data.metrics import Metrics
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State


class EndedEpisodes(NamedTuple):
    """The episodes that ended in a batch, in order. `rows` index its flattened steps."""

    rows: Array
    returns: Array
    lengths: Array
    final_observations: Array


class Counted(NamedTuple):
    """Episodes that can be averaged in the history, with each one's `sums` of the metrics."""

    returns: Array
    lengths: Array
    sums: Metrics


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Recorded steps, as `rollout` and `Collector.collect` return them.

    A batch of `steps=` has the leading shape (steps, num_envs). A batch of `episodes=` has the
    leading shape (total steps,), with its episodes end to end. Steps from a host, or from several
    agents, have the shape (total steps, 1): stretches of their episodes lie end to end, and one
    that stops in mid-episode is `truncated` there.

    Attributes
    ----------
    observations : ndarray
        What the policy saw: float32, or int64 for a Discrete space.
    actions : ndarray
        What it chose, before any clipping to the bounds.
    log_probs : ndarray
        Of those actions, under the policy that chose them.
    rewards : ndarray
        float64.
    terminated, truncated : ndarray
        True on the step that ended an episode.
    action_masks : ndarray or None
        True where an action was valid. None if the environment has no invalid actions.
    lengths : ndarray or None
        Of each episode, in a batch of `episodes=`.
    last_observations : ndarray or None
        What each environment sees after a batch of `steps=`.
    metrics : dict
        The metrics that were asked for, each shaped like `rewards`.
    log_weights : ndarray or None
        Only in an update, if earlier parameters sampled some steps. `log_probs` are then the
        present ones, and these are how much higher they are than they were.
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
    first_times: Array | int = 0  # how far each environment's episode had got before the batch
    metrics: Metrics = dataclasses.field(default_factory=dict)
    log_weights: Array | None = None

    def __len__(self) -> int:
        return self.rewards.size

    def __repr__(self) -> str:
        if self.lengths is None:
            return "<Batch of {} steps x {} environments>".format(*self.rewards.shape)
        return f"<Batch of {len(self.lengths)} episodes, {len(self)} steps>"

    @functools.cached_property
    def ended(self) -> EndedEpisodes:
        """The episodes that ended in the batch."""
        return self.find_ended()

    @property
    def sampled_log_probs(self) -> Array:
        """Of the actions, under the parameters that sampled them."""
        return self.log_probs if self.log_weights is None else self.log_probs - self.log_weights

    @property
    def episode_returns(self) -> Array:
        """The whole undiscounted return of each episode that ended in the batch.

        It is for reporting: where the environment records returns, these are the recorded ones,
        and need not be sums of `rewards`.
        """
        return self.ended.returns

    @property
    def episode_lengths(self) -> Array:
        """The whole length of each episode that ended in the batch."""
        return self.ended.lengths

    @functools.cached_property
    def next_observations(self) -> Array:
        """The state that each step really reached, before any reset."""
        return self.following(
            self.observations, self.last_observations, self.ended.final_observations
        )

    def sum_by_episode(self, per_step: Array) -> Array:
        """The sum of `per_step` over each episode, in a batch of whole episodes."""
        return np.add.reduceat(per_step, self.ended.rows + 1 - self.ended.lengths)

    def following(self, per_step: Array, last: Array | None, final: Array) -> Array:
        """Some function of `next_observations`, put together without computing it again.

        `per_step` is that function of `observations`, `last` of `last_observations`, and `final`
        of the states in which episodes ended.
        """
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


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stretches(Batch):
    """Parts of episodes, end to end. `ended` has the end of each, which `is_cut` if it goes on."""

    step_times: Array
    is_cut: Array
    counted: Counted

    @property
    def episode_returns(self) -> Array:
        return np.asarray(self.ended.returns[~self.is_cut])

    @property
    def episode_lengths(self) -> Array:
        return np.asarray(self.ended.lengths[~self.is_cut])

    @functools.cached_property
    def times(self) -> Array:
        return self.step_times


METRIC = "metric "  # begins the name of a metric's array, where it is kept among the others
PER_STEP = ("observations", "actions", "log_probs", "rewards", "terminated", "truncated")
_PER_EPISODE = ("lengths", "returns", "final_observations")


def episodes_state(batch: Batch) -> State:
    """Whole episodes as arrays that can be joined along their first axis."""
    names = (*PER_STEP, "action_masks", "lengths")
    ended = {"returns": batch.ended.returns, "final_observations": batch.ended.final_observations}
    weights = {} if batch.log_weights is None else {"log_weights": batch.log_weights}
    return {name: getattr(batch, name) for name in names} | ended | weights | metric_arrays(batch)


def metric_arrays(batch: Batch) -> dict[str, Array]:
    return {METRIC + name: values for name, values in batch.metrics.items()}


def metrics_in(arrays: Mapping[str, Array]) -> Metrics:
    return {k.removeprefix(METRIC): v for k, v in arrays.items() if k.startswith(METRIC)}


def episodes_from_state(state: State) -> Batch:
    lengths = state["lengths"]
    if any(len(state[name]) != lengths.sum() for name in PER_STEP) or state["log_probs"].ndim != 1:
        raise ValueError("the stored episodes' arrays do not match their lengths")
    last_rows, final = np.cumsum(lengths) - 1, state["final_observations"]
    return Batch(
        **{name: state[name] for name in PER_STEP},
        action_masks=state["action_masks"],
        lengths=lengths,
        last_observations=None,
        find_ended=functools.partial(EndedEpisodes, last_rows, state["returns"], lengths, final),
        metrics=metrics_in(state),
        log_weights=state.get("log_weights"),
    )


def join_environments(batches: Sequence[Batch]) -> Batch:
    """Batches of steps, side by side."""

    def joined(name: str, axis: int) -> Array:
        return np.concatenate([operator.attrgetter(name)(batch) for batch in batches], axis)

    per_step = {name: joined(name, 1) for name in PER_STEP}
    ending_times = [batch.ended.rows // batch.rewards.shape[1] for batch in batches]
    order = np.argsort(np.concatenate(ending_times), kind="stable")
    find_ended = functools.partial(
        EndedEpisodes,
        rows=np.flatnonzero(per_step["terminated"] | per_step["truncated"]),
        returns=joined("ended.returns", 0)[order],
        lengths=joined("ended.lengths", 0)[order],
        final_observations=joined("ended.final_observations", 0)[order],
    )
    return Batch(
        **per_step,
        action_masks=np.concatenate(masks, 1) if (masks := _masks_of(batches)) else None,
        lengths=None,
        last_observations=joined("last_observations", 0),
        find_ended=find_ended,
        first_times=joined("first_times", 0),
        metrics={k: np.hstack([each.metrics[k] for each in batches]) for k in batches[0].metrics},
    )


def _masks_of(batches: Sequence[Batch]) -> list[Array]:
    """Each one's, if any has them. The others allowed everything."""
    sizes = {each.action_masks.shape[-1] for each in batches if each.action_masks is not None}
    return [
        np.ones((*each.rewards.shape, size), np.bool_)
        if each.action_masks is None
        else each.action_masks
        for size in sizes
        for each in batches
    ]


def split_episodes(batch: Batch) -> list[Batch]:
    """A batch for each of a batch's whole episodes."""
    return [some_episodes(batch, first, first + 1) for first in range(len(batch.episode_lengths))]


def some_episodes(batch: Batch, first: int, stop: int) -> Batch:
    """A range of a batch's whole episodes."""
    steps = slice(*(int(batch.episode_lengths[:end].sum()) for end in (first, stop)))
    return _selected(episodes_state(batch), slice(first, stop), steps)


def chosen_steps(batch: Batch, kept: Array) -> Batch:
    """The last `kept[i]` steps of each whole episode. An episode with none is left out."""
    lengths = batch.episode_lengths
    steps = batch.times >= np.repeat(lengths - kept, lengths)
    return _selected(episodes_state(batch) | {"lengths": kept}, kept > 0, steps)


def _selected(state: State, episodes: Array | slice, steps: Array | slice) -> Batch:
    picks = dict.fromkeys(_PER_EPISODE, episodes)
    arrays = {k: v if v is None else v[picks.get(k, steps)] for k, v in state.items()}
    return episodes_from_state(arrays)


def join_episodes(batches: Sequence[Batch]) -> Batch:
    """Batches of whole episodes, end to end."""
    if len(batches) == 1:
        return batches[0]
    states = [episodes_state(batch) for batch in batches]
    for state, masks in zip(states, _masks_of(batches), strict=False):
        state["action_masks"] = masks
    is_weighted = any(batch.log_weights is not None for batch in batches)
    for state in states:
        if is_weighted:
            state.setdefault("log_weights", np.zeros_like(state["log_probs"]))
    return episodes_from_state(
        {
            name: None if first is None else np.concatenate([state[name] for state in states])
            for name, first in states[0].items()
            if all(name in state for state in states)
        }
    )
