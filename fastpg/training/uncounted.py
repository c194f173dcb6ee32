"""Choosing which episodes to average, so that short ones do not crowd out long ones."""

import numpy as np

from fastpg.data.batch import Batch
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

    def __init__(self) -> None:
        self._forget()

    def release(self, batch: Batch) -> tuple[Array, Array]:
        """The returns and lengths that can be counted, now that this batch has been run."""
        if batch.lengths is not None:
            self._forget()
            return batch.episode_returns, batch.episode_lengths
        if self._ages.size and self._open_ages.tolist() != np.ravel(batch.first_times).tolist():
            self._forget()  # the episodes that these were waiting for have been dropped

        (steps, envs), ended = batch.rewards.shape, batch.ended
        last_steps, env_numbers = np.divmod(ended.rows, envs)
        self._open_ages = batch.first_times + steps - np.bincount(env_numbers, ended.lengths, envs)
        ages = np.concatenate([self._ages + steps, ended.lengths + (steps - 1 - last_steps)])
        returns = np.concatenate([self._returns, ended.returns])
        lengths = np.concatenate([self._lengths, ended.lengths])
        held = ages <= min(self._open_ages.max(), EPISODE_CAP)  # an episode may never end
        self._ages, self._returns, self._lengths = ages[held], returns[held], lengths[held]
        return returns[~held], lengths[~held]

    def state(self) -> State:
        return {
            "ages": self._ages,
            "returns": self._returns,
            "lengths": self._lengths,
            "open_ages": self._open_ages,
        }

    def restore(self, state: State) -> None:
        self._ages = finite_array("ages", state["ages"])
        self._returns = finite_array("returns", state["returns"], self._ages.shape)
        self._lengths = conforming("lengths", state["lengths"], self._returns)
        self._open_ages = finite_array("open_ages", state["open_ages"])

    def _forget(self) -> None:
        self._ages = self._returns = self._lengths = self._open_ages = np.zeros(0)
