"""The episodes that are kept, and the share of them that one update works on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastpg.data.batch import (
    Batch,
    chosen_steps,
    episodes_from_state,
    episodes_state,
    join_episodes,
)
from fastpg.runtime.arrays import Array, finite_array
from fastpg.runtime.state import State, Stateful

type Picker = Callable[[int], Array]

MOST_SAMPLED = 12_000  # steps, which bounds an update's cost however many are kept
_RUN = 64  # consecutive steps that are sampled together
_FOLD_RUN = 4  # and that are held out together, since neighbours are much alike
_MOST_TYPICAL = 4096
_FAR, _VERY_FAR = 1.0, 1e3  # times the range of the best episode and the starts
_OPENING, _LONG = 30, 200  # the first steps of an episode that is longer than that weigh more
_LEAST_AGE = 3.0  # in episodes


class Sample(NamedTuple):
    """Runs of consecutive steps, end to end.

    `rows` are their places in the memory's batch, and `last` is where each step's run ends in the
    sample. The `weights` sum to 1. `groups` are lasting numbers by which to hold steps out.
    """

    rows: Array
    last: Array
    weights: Array
    groups: Array

    def picker(self, rng: np.random.Generator, shares: Array | float = 1.0) -> Picker:
        """Draws a number of steps by these shares of their weights, evenly and in order."""
        edges = np.cumsum(self.weights * shares)

        def pick(count: int) -> Array:
            marks = (np.arange(count) + rng.random()) * (edges[-1] / max(count, 1))
            return np.asarray(np.searchsorted(edges[:-1], marks, side="right"))

        return pick

    def typical(self, rng: np.random.Generator) -> Array:
        """Enough steps to take units from."""
        return self.picker(rng)(min(4 * len(self.rows), _MOST_TYPICAL))


class Memory(Stateful):
    """Whole episodes. A step weighs one over the root of its episode's length times its age.

    By steps alone, a few long successes would drown the short failures that show the dangers.
    """

    _batch: Batch | None
    _numbers: Array  # of the episodes, in the order in which they came

    def __init__(self) -> None:
        self.restore({"batch": None, "numbers": np.zeros(0)})

    def __len__(self) -> int:
        return 0 if self._batch is None else len(self._batch)

    @property
    def batch(self) -> Batch:
        if self._batch is None:
            raise ValueError("there are no episodes yet")
        return self._batch

    @property
    def episodes_seen(self) -> int:
        """Those that were dropped count too."""
        return int(self._numbers.max(initial=-1)) + 1

    def add(self, batch: Batch, capacity: int, rng: np.random.Generator) -> None:
        """Beyond `capacity` steps, earlier episodes are dropped at random, long ones sooner."""
        new = self.episodes_seen + np.arange(len(batch.episode_lengths))
        self._numbers = np.append(self._numbers, new)
        self._batch = join_episodes([batch] if self._batch is None else [self._batch, batch])
        if len(self) <= capacity:
            return
        lengths = self._batch.episode_lengths
        lifetimes = np.append(rng.exponential(1 / lengths[:-1]), np.inf)
        order = np.argsort(-lifetimes)
        kept = np.zeros_like(lengths)
        kept[order] = np.where(np.cumsum(lengths[order]) <= capacity, lengths[order], 0)
        kept[-1] = min(lengths[-1], capacity)
        self._batch, self._numbers = chosen_steps(self._batch, kept), self._numbers[kept > 0]

    def sample(self, rng: np.random.Generator) -> Sample:
        """All the steps if they are few, and otherwise runs of them, chosen by their weights."""
        lengths, times = self.batch.episode_lengths, self.batch.times
        ages = self.episodes_seen - self._numbers + _LEAST_AGE
        weights = np.repeat((lengths * ages) ** -0.5, lengths)
        # A long success is mostly spent at rest, and the way there from the start must not be lost.
        boosts = np.repeat(np.maximum(lengths / _LONG, 1) ** 1.5, lengths)
        weights = np.where(times < _OPENING, boosts * weights, weights)
        chances = np.minimum(weights * (MOST_SAMPLED / weights.sum()), 1)
        if len(self) <= MOST_SAMPLED:
            chances[:] = 1
        runs = np.cumsum(times % _RUN == 0) - 1
        rows = np.flatnonzero(rng.random(runs[-1] + 1)[runs] < chances)
        rows = rows[~_is_runaway(self.batch, rows)]

        ends = np.flatnonzero(np.append((np.diff(rows) > 1) | (times[rows[1:]] == 0), True))
        weights = weights[rows] / chances[rows]
        groups = np.repeat(self._numbers, lengths)[rows] + times[rows] // _FOLD_RUN
        last = np.repeat(ends, np.diff(ends, prepend=-1))
        return Sample(rows, last, weights / weights.sum(), groups)

    def state(self) -> State:
        batch = None if self._batch is None else episodes_state(self._batch)
        return {"batch": batch, "numbers": self._numbers}

    def restore(self, state: State) -> None:
        batch = self._batch = state["batch"] and episodes_from_state(state["batch"])
        shape = (0,) if batch is None else batch.episode_lengths.shape
        self._numbers = finite_array("episode numbers", state["numbers"], shape).astype(np.int64)


def _is_runaway(batch: Batch, rows: Array) -> Array:
    """Whether each of these steps is part of a blow-up, which would swamp the others' scale.

    It is if it lies far beyond the starts and the best episode, and is punished for that or lies
    very far. An episode that ended early has shown where the task's limits are, and is kept whole.
    """
    lengths, is_first = batch.episode_lengths, batch.times == 0
    episodes = np.cumsum(is_first) - 1
    ran_on = batch.truncated[batch.ended.rows] | (lengths == lengths.max())
    is_usual = is_first | (episodes == np.where(ran_on, batch.episode_returns, -np.inf).argmax())
    usual = batch.observations[is_usual].reshape(is_usual.sum(), -1).astype(np.float64)
    if not (varies := np.ptp(usual, axis=0) > 0).any():
        return np.zeros(len(rows), np.bool_)
    reached, usual = (
        batch.next_observations[rows].reshape(len(rows), -1)[:, varies],
        usual[:, varies],
    )
    distances = np.median(np.abs(reached - usual.mean(axis=0)) / np.ptp(usual, axis=0), axis=1)
    earned = batch.rewards[is_usual]
    is_punished = batch.rewards[rows] < earned.min() - _FAR * np.ptp(earned)
    is_far = distances > np.where(is_punished, _FAR, _VERY_FAR)
    return np.asarray(is_far & ran_on[episodes[rows]] & ~is_first[rows])
