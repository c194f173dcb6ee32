"""How much better each step of a batch went than its critic expected."""

from collections.abc import Callable
from typing import NamedTuple

from fastpg.data.batch import Batch
from fastpg.estimators.returns import gae, td_advantages
from fastpg.learning.critics.base import Critic
from fastpg.learning.critics.exact import ExactCritic
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice

ADVANTAGES = ("gae", "monte-carlo", "td", "exact")


class Advantages(NamedTuple):
    """What the policy and the critic learn from. Both are shaped like the batch's rewards."""

    advantages: Array
    targets: Array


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
    values, reached = critic.values(batch)

    def applied(estimator: Callable[..., Array], **options: float) -> Array:
        ends = {"terminated": batch.terminated, "truncated": batch.truncated}
        return estimator(batch.rewards, values, gamma=gamma, next_values=reached, **ends, **options)

    generalized = applied(gae, lam=lam)
    match kind if kind in ADVANTAGES else choice("advantage", kind, ADVANTAGES):
        case "gae":
            advantages = generalized
        case "monte-carlo":
            advantages = applied(gae, lam=1.0)
        case "td":
            advantages = applied(td_advantages, n=n)
        case "exact" if isinstance(critic, ExactCritic):
            advantages = critic.q_values(batch) - values
        case _:
            raise ValueError("exact advantages need the exact critic")
    return Advantages(advantages, generalized + values)
