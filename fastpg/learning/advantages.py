"""How much better each step of a batch went than its critic expected."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastpg.data.batch import Batch
from fastpg.estimators.returns import gae, td_advantages
from fastpg.learning.critics.base import Critic
from fastpg.learning.critics.exact import ExactCritic
from fastpg.learning.critics.levelled import LevelledCritic
from fastpg.learning.staleness import traces, weighted_advantages
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice

ADVANTAGES = ("gae", "monte-carlo", "td", "exact")


class Advantages(NamedTuple):
    """What the policy and the critic learn from. Both are shaped like the batch's rewards."""

    advantages: Array
    targets: Array


class Judgement(NamedTuple):
    """`Advantages`, and the critic's values that they came from."""

    advantages: Array
    targets: Array
    values: Array

    def critics_record(self) -> dict[str, float]:
        """How well the values foretold the targets, as columns of the history."""
        errors, spread = self.targets - self.values, _variance(self.targets)
        unexplained = _variance(errors)
        return {
            "value_loss": unexplained + (errors.sum() / errors.size) ** 2,
            "explained_variance": 1 - unexplained / spread if spread else math.nan,
        }


def _variance(numbers: Array) -> float:
    """A third of the time of `np.var`, which short updates would notice."""
    deviations = numbers.ravel() - numbers.sum() / numbers.size
    return float(np.einsum("i,i", deviations, deviations)) / numbers.size


def estimate_advantages(
    batch: Batch, critic: Critic, *, gamma: float, lam: float, kind: str = "gae", n: int = 1
) -> Advantages:
    """Judge a batch by a critic. Nothing is learnt.

    Parameters
    ----------
    batch : Batch
        Of steps or of whole episodes.
    critic : Critic
    gamma, lam : float
        The discount, and the lambda of GAE.
    kind : {"gae", "monte-carlo", "td", "exact"}
        "td" looks `n` rewards ahead. "exact" is q - v, and needs the exact critic.
    n : int

    Returns
    -------
    advantages, targets : ndarray
        Shaped like `batch.rewards`. The targets, for `critic.fit`, are always lambda returns.
    """
    return Advantages(*judgement(batch, critic, gamma, lam, kind, n)[:2])


def judgement(
    batch: Batch, critic: Critic, gamma: float, lam: float, kind: str = "gae", n: int = 1
) -> Judgement:
    """As `estimate_advantages`, with the critic's values too."""
    rewards, level = batch.rewards, np.zeros(())
    if isinstance(critic, LevelledCritic):  # leaving the level out keeps exact zeros exact
        rewards, level = critic.rest(batch, gamma), np.asarray(critic.worth_in(batch))
        critic = critic.inner
    values, reached = critic.values(batch)

    def applied(estimator: Callable[..., Array], **options: float | Array) -> Array:
        ends = {"terminated": batch.terminated, "truncated": batch.truncated}
        return estimator(rewards, values, gamma=gamma, next_values=reached, **ends, **options)

    own: Array | float = 1.0
    following: Array | float = 1.0
    if batch.log_weights is not None:
        own = traces(batch.log_weights)
        following = np.roll(own, -1, axis=0)
    generalized = applied(gae, lam=lam * following)
    match kind if kind in ADVANTAGES else choice("advantage", kind, ADVANTAGES):
        case "gae":
            advantages = generalized
        case "monte-carlo":
            advantages = applied(gae, lam=following)
        case "td":
            advantages = applied(td_advantages, n=n)
        case "exact" if isinstance(critic, ExactCritic):
            advantages = critic.q_values(batch) - values
        case _:
            raise ValueError("exact advantages need the exact critic")
    if batch.log_weights is not None:
        advantages, generalized = (
            weighted_advantages(advantages, batch.log_weights),
            own * generalized,
        )
    return Judgement(advantages, generalized + values + level, values + level)
