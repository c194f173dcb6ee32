"""Choosing which episodes to average, so that short ones do not crowd out long ones."""

import numpy as np

from fastpg.data.batch import Batch, Counted, Stretches
from fastpg.runtime.arrays import Array, finite_array
from fastpg.runtime.state import State, Stateful, conforming
from fastpg.sampling.running import EPISODE_CAP


class UncountedEpisodes(Stateful):
    """Holds an episode's return back until every episode that began no later has ended too.

    Where environments run side by side, the first episodes to end are the shortest. Episodes that
    are chosen by when they began are a fair sample. An age counts the steps since that beginning.
    """

    _ages: Array
    _returns: Array
    _lengths: Array
    _open_ages: Array  # of each environment's open episode
    _sums: dict[str, Array]  # by metric
    _open_sums: dict[str, Array]

    def __init__(self) -> None:
        self._forget()

    def release(self, batch: Batch) -> Counted:
        """The episodes that can be counted, now that this batch has been run."""
        if isinstance(batch, Stretches):
            return batch.counted
        if batch.lengths is not None:
            self._forget()
            sums = {name: batch.sum_by_episode(each) for name, each in batch.metrics.items()}
            return Counted(batch.episode_returns, batch.episode_lengths, sums)
        is_kept = self._ages.size or self._open_sums
        if is_kept and self._open_ages.tolist() != np.ravel(batch.first_times).tolist():
            self._forget()  # the episodes that these were waiting for have been dropped

        (steps, envs), ended, sums = batch.rewards.shape, batch.ended, self._add_up(batch)
        last_steps, env_numbers = np.divmod(ended.rows, envs)
        self._open_ages = batch.first_times + steps - np.bincount(env_numbers, ended.lengths, envs)
        ages = np.concatenate([self._ages + steps, ended.lengths + (steps - 1 - last_steps)])
        returns = np.concatenate([self._returns, ended.returns])
        lengths = np.concatenate([self._lengths, ended.lengths])
        held = ages <= min(self._open_ages.max(), EPISODE_CAP)  # an episode may never end
        self._ages, self._returns, self._lengths = ages[held], returns[held], lengths[held]
        self._sums = {name: each[held] for name, each in sums.items()}
        return Counted(returns[~held], lengths[~held], {k: v[~held] for k, v in sums.items()})

    def _add_up(self, batch: Batch) -> dict[str, Array]:
        """Each metric's sum in the held episodes and in those that ended. NaN if it joined late."""
        earlier, self._open_sums, sums = self._open_sums, {}, {}
        if not batch.metrics:
            return {}
        is_end = batch.terminated | batch.truncated
        # Number each environment's episodes in the batch, and then those of all of them.
        within: Array = np.cumsum(is_end, axis=0) - is_end
        lasts = np.cumsum(is_end.sum(axis=0) + 1) - 1
        firsts = np.append(0, lasts[:-1] + 1)
        episodes = (within + firsts).ravel()
        for name, values in batch.metrics.items():
            totals = np.bincount(episodes, values.ravel(), lasts[-1] + 1)
            totals[firsts] += np.where(batch.first_times, earlier.get(name, np.nan), 0)
            held = self._sums.get(name, np.nan * self._ages)
            self._open_sums[name] = totals[lasts]
            sums[name] = np.append(held, totals[episodes[batch.ended.rows]])
        return sums

    def state(self) -> State:
        return {
            "ages": self._ages,
            "returns": self._returns,
            "lengths": self._lengths,
            "open_ages": self._open_ages,
            "sums": list(self._sums.items()),
            "open_sums": list(self._open_sums.items()),
        }

    def restore(self, state: State) -> None:
        self._ages = finite_array("ages", state["ages"])
        self._returns = finite_array("returns", state["returns"], self._ages.shape)
        self._lengths = conforming("lengths", state["lengths"], self._returns)
        self._open_ages = finite_array("open_ages", state["open_ages"])
        self._sums, self._open_sums = dict(state["sums"]), dict(state["open_sums"])

    def _forget(self) -> None:
        self._ages = self._returns = self._lengths = self._open_ages = np.zeros(0)
        self._sums, self._open_sums = {}, {}
