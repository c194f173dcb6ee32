"""Steps as the critics and the model take them.

A *state* is an observation, then a countdown, then the latest actions if those have yet to take
effect. The countdown is the number of steps left if the task terminates by the clock, and else 0.
Without it, whatever is typical of late steps would seem to be a way to end the episode.
"""

from typing import NamedTuple

import numpy as np

from fastpg.data.batch import Batch
from fastpg.policies.base import Policy
from fastpg.records import Decisions
from fastpg.runtime.arrays import Array

_LONGEST_CODE = 64  # numbers that stand for a Discrete observation
_SURE_OF_CLOCK = 4  # episodes of the greatest length, when others are shorter


class Steps(NamedTuple):
    """Each array has a row for each step. `masks` have no columns if the task has none."""

    states: Array
    masks: Array
    actions: Array
    log_probs: Array  # infinite where the controller is unknown, which gives a ratio of 0
    rewards: Array
    terminated: Array
    next_states: Array
    next_masks: Array

    def at(self, rows: Array) -> "Steps":
        return Steps._make(array.take(rows, axis=0) for array in self)

    def decisions(self, observations: Array) -> Decisions:
        return Decisions(observations, self.masks, self.masks.shape[1], self.actions)


class Paths(NamedTuple):
    """Steps with the leading shape [time, paths]. A path is `live` until it ends."""

    steps: Steps
    live: Array

    def live_steps(self) -> Steps:
        flat = Steps._make(array.reshape(self.live.size, *array.shape[2:]) for array in self.steps)
        return flat.at(np.flatnonzero(self.live))


class Encoding:
    """Turns states and actions into a network's inputs. Choices become one-hot."""

    def __init__(self, policy: Policy) -> None:
        self._policy, actions = policy, policy.action_format
        self.action_format, self.options = actions, actions.options
        self.observed = policy.observation_format.size
        widths = np.maximum(actions.choices, 1)
        self._sources = np.repeat(np.arange(actions.size), widths)
        self.is_amount = actions.choices[self._sources] == 0
        self._low, self._high = actions.low[self._sources], actions.high[self._sources]
        self._values = self._low + np.concatenate([np.arange(width) for width in widths])
        self.action_width = len(self._sources)

        states = policy.observation_format.states
        random_codes = np.random.default_rng(0).normal(size=(states, _LONGEST_CODE))
        codes = random_codes if states > _LONGEST_CODE else np.eye(states)
        self._codes = codes.astype(np.float32)

    def width(self, lags: int) -> int:
        """Of the inputs, when a state holds this many past actions."""
        return (self._codes.shape[1] or self.observed) + 1 + (lags + 1) * self.action_width

    def actions(self, rows: Array) -> Array:
        """As the environment got them."""
        spread = rows[:, self._sources]
        amounts = np.minimum(np.maximum(spread, self._low), self._high)
        return np.where(self.is_amount, amounts, spread == self._values).astype(np.float32)

    def inputs(self, states: Array, actions: Array) -> Array:
        columns = [states, self.actions(actions)]
        if self._codes.size:
            numbers = states[:, 0].astype(np.int64) - int(self._policy.observation_format.low)
            columns[:1] = self._codes[numbers], states[:, 1:]
        return np.concatenate(columns, axis=1)

    def observations(self, states: Array) -> Array:
        return np.ascontiguousarray(states[:, : self.observed])

    def following(self, states: Array, actions: Array, observations: Array) -> Array:
        """The states that are reached: a new observation, and one more action in the past."""
        countdown, past = np.split(states[:, self.observed :], [1], axis=1)
        columns = [observations, np.maximum(countdown - 1, 0)]
        if past.size:
            columns += [self.actions(actions), past[:, : -self.action_width]]
        return np.concatenate(columns, axis=1)

    def time_is_up(self, states: Array) -> Array:
        """Whether the clock ends the episode after a step from each state."""
        return np.asarray(states[:, self.observed] == 1)

    def past_action(self, lag: int) -> slice:
        """Its columns in a state."""
        stop = self.observed + 1 + lag * self.action_width
        return slice(stop - self.action_width, stop)

    def steps(self, batch: Batch, rows: Array, lags: int) -> Steps:
        """These rows of whole episodes. Before an episode began, the actions count as zeros."""
        policy, times = self._policy, batch.times[rows]
        all_masks = np.empty((len(batch), 0), np.bool_)
        all_masks = all_masks if batch.action_masks is None else batch.action_masks
        taken, _ = policy.decisions(batch.observations[rows], batch.actions[rows], None)
        all_actions = batch.actions.reshape(len(batch), -1)
        past = [
            self.actions(all_actions[np.maximum(rows - lag, 0)]) * (times >= lag)[:, None]
            for lag in range(1, lags + 1)
        ]
        countdown = np.maximum(_clock_length(batch) - times, 0)[:, None]
        states = np.concatenate([taken.observations, countdown, *past], axis=1, dtype=np.float32)
        reached, _ = policy.observation_format.rows(batch.next_observations[rows])
        # Nothing records the mask of an episode's final state, so its last step's stands in.
        goes_on = ~(batch.terminated[rows] | batch.truncated[rows])
        return Steps(
            states,
            all_masks[rows],
            taken.actions,
            batch.sampled_log_probs[rows],
            batch.rewards[rows],
            batch.terminated[rows],
            self.following(states, taken.actions, reached),
            all_masks[rows + goes_on],
        )


def _clock_length(batch: Batch) -> int:
    """The length that no episode exceeds, if several have terminated just then. Otherwise 0."""
    lengths = batch.episode_lengths
    on_time = batch.terminated[batch.ended.rows][lengths == lengths.max()]
    is_usual = len(on_time) >= (2 if len(on_time) == len(lengths) else _SURE_OF_CLOCK)
    return int(lengths.max()) if is_usual and on_time.all() else 0
