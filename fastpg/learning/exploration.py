"""Searching for a reward that ordinary noise would never find."""

import math

import numpy as np

from fastpg.data.actions import ActionFormat
from fastpg.data.batch import Batch
from fastpg.learning.linear_algebra import cross_products, solve_with_ridge
from fastpg.runtime.state import Stateful

_LONGEST_HOLD = 16
_SEARCH_STEPS = 100_000  # by then, the rewards may well depend on nothing but the action
_FADING_STEPS = 30_000  # one success is too few to learn from, so the search ends gradually
_UNEXPLAINED = 1e-4  # of the rewards' variance; any more is taken to come from the state


class RewardSearch(Stateful):
    """Holds each draw of the noise for several steps, for as long as the state earns nothing.

    Noise that is drawn afresh at every step averages out, and never takes a slow system far. Held
    noise does, but it biases the gradient, so it is kept for tasks that give no other lead.

    Attributes
    ----------
    ends_at : float
        The step at which the search ends, or ended. It is -inf if there has been none.
    """

    saved = ("ends_at",)

    def __init__(self, actions: ActionFormat) -> None:
        self._actions, self.ends_at = actions, -math.inf

    def noise_hold(self, steps: int) -> float:
        """How long to hold each draw, after this many steps."""
        faded = min(max(steps - self.ends_at, 0) / _FADING_STEPS, 1)
        return _LONGEST_HOLD - faded * (_LONGEST_HOLD - 1)

    def watch(self, batch: Batch, steps: int, *, may_begin: bool) -> None:
        """Begin or end the search, by a batch that was collected after this many steps."""
        if not may_begin and steps >= self.ends_at:
            return
        if not gives_a_lead(self._actions, batch):
            self.ends_at = _SEARCH_STEPS
        elif not may_begin:
            self.ends_at = steps


def gives_a_lead(actions: ActionFormat, batch: Batch) -> bool:
    """Whether an episode terminated, or the rewards are more than a charge for the actions."""
    rewards = batch.rewards.reshape(-1, 1) - batch.rewards.flat[0]
    if batch.terminated.any() or not rewards.any():
        return bool(batch.terminated.any())
    taken = batch.actions.reshape(len(batch), -1).clip(actions.low, actions.high).astype(np.float64)
    charges = np.hstack([taken, np.abs(taken), np.square(taken - taken.mean(axis=0))])
    charges, rewards = charges - charges.mean(axis=0), rewards - rewards.mean()
    moments = cross_products(charges, rewards)
    fit = solve_with_ridge(cross_products(charges, charges), moments, 1e-9)
    return bool((fit * moments).sum() < (1 - _UNEXPLAINED) * np.square(rewards).sum())
