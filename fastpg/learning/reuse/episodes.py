"""Stored episodes, and how likely their beginnings are under any parameters."""

import math

import numpy as np

from fastpg.data.batch import (
    Batch,
    episodes_from_state,
    episodes_state,
    join_episodes,
    some_episodes,
)
from fastpg.estimators.importance import decayed_sums
from fastpg.policies.base import Policy
from fastpg.records import Decisions
from fastpg.runtime.arrays import Array, finite_array
from fastpg.runtime.state import State, Stateful

_FEWEST_KEPT = 3  # episodes, however long they are


class EpisodeStore(Stateful):
    """A step's trace is its log-probability plus `decay` times the previous step's trace.

    Weights compare traces with those of the `mixture` of all the policies that ran the episodes
    (Peshkin and Shelton), or else with each episode's own policy.
    """

    def __init__(self, policy: Policy, *, decay: float = 1.0, mixture: bool = True) -> None:
        self.policy, self.decay, self.mixture = policy, decay, mixture
        self.restore({"batch": None})

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def batch(self) -> Batch:
        if self._batch is None:
            raise ValueError("there are no episodes yet")
        return self._batch

    def add(self, batch: Batch, params: Array) -> None:
        """Whole episodes that were run with `params`. Old traces gain just one term."""
        if batch.lengths is None:
            raise ValueError("reuse needs whole episodes: collect the batch with episodes=")
        taken, count = self.policy.decisions_in(batch, np.float64), len(batch.lengths)
        old, runners, counts = self._reference, self._runners, self._counts
        if self.mixture:
            if len(self):
                old = np.logaddexp(old, math.log(count) + self.traces(params))
            runners, counts = np.vstack([runners, params]), np.append(counts, count)
            new = self._log_total(runners, counts, taken, batch.lengths)
        else:
            new = decayed_sums(batch.log_probs, batch.lengths, self.decay)
        joined = join_episodes([batch] if self._batch is None else [self._batch, batch])
        self._hold(joined, np.append(old, new), runners, counts)

    def keep_window(self, episodes: int | None, steps: int | None) -> None:
        """Keep the latest episodes within both limits, though `steps` always leaves a few."""
        fitting = np.searchsorted(np.cumsum(self.lengths[::-1]), steps or math.inf, "right")
        self.keep_latest(min(max(int(fitting), _FEWEST_KEPT), episodes or len(self)))

    def keep_latest(self, count: int) -> None:
        dropped = len(self) - count
        if dropped <= 0:
            return
        steps, kept = self.lengths[:dropped].sum(), some_episodes(self.batch, dropped, len(self))
        counts = np.diff(np.maximum(np.cumsum(self._counts) - dropped, 0), prepend=0)
        runners, counts = self._runners[counts > 0], counts[counts > 0]
        reference = self._reference[steps:]
        if self.mixture:  # taking terms out of a sum of exponentials would leave only rounding
            taken = self.policy.decisions_in(kept, np.float64)
            reference = self._log_total(runners, counts, taken, kept.episode_lengths)
        self._hold(kept, reference, runners, counts)

    def traces(self, params: Array) -> Array:
        lengths = self.batch.episode_lengths
        return self._traces(params, self.taken, lengths)

    def log_weights(self, params: Array, log_probs: Array | None = None) -> Array:
        """One per step. Pass the steps' `log_probs` under `params` if you have them."""
        traces = (
            self.traces(params)
            if log_probs is None
            else decayed_sums(log_probs, self.lengths, self.decay)
        )
        if (late := self.batch.log_weights) is not None:  # from those who really ran the episodes
            traces = traces + decayed_sums(late, self.lengths, self.decay)
        return np.asarray(traces - self._reference + self.mixture * math.log(len(self)))

    def _traces(self, params: Array, taken: Decisions, lengths: Array) -> Array:
        return decayed_sums(self.policy.log_probs_of(taken, params), lengths, self.decay)

    def _log_total(self, runners: Array, counts: Array, taken: Decisions, lengths: Array) -> Array:
        total = np.full(len(taken.observations), -np.inf)
        for params, count in zip(runners, counts, strict=True):
            total = np.logaddexp(total, math.log(count) + self._traces(params, taken, lengths))
        return total

    def _hold(self, batch: Batch | None, reference: Array, runners: Array, counts: Array) -> None:
        self._batch, self._reference, self._runners, self._counts = (
            batch,
            reference,
            runners,
            counts,
        )
        self.lengths = np.zeros(0, np.int64) if batch is None else batch.episode_lengths
        if batch is not None:
            self.taken = self.policy.decisions_in(batch, np.float64)

    def state(self) -> State:
        batch = None if self._batch is None else episodes_state(self._batch)
        return {
            "batch": batch,
            "reference": self._reference,
            "runners": self._runners,
            "counts": self._counts,
            "mixture": self.mixture,
        }

    def restore(self, state: State) -> None:
        size = self.policy.params.size
        if state["batch"] is None:
            self._hold(None, np.zeros(0), np.zeros((0, size)), np.zeros(0, np.int64))
            return
        batch, counts = episodes_from_state(state["batch"]), state["counts"]
        runners = finite_array("the stored policies", state["runners"], (len(counts), size))
        if state["mixture"] != self.mixture:
            raise ValueError("the stored episodes are weighted for another estimator")
        # Worked out again, since the decay may be new.
        own = decayed_sums(batch.log_probs, batch.episode_lengths, self.decay)
        self._hold(batch, state["reference"] if self.mixture else own, runners, counts)
