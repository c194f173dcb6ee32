"""Two ways to turn stored episodes into a step, and a judge of how far to take it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastpg.estimators.importance import weight_shares
from fastpg.learning.reuse.episodes import EpisodeStore
from fastpg.learning.reuse.surrogate import Surrogate
from fastpg.learning.reuse.value import ImportanceSampledValue
from fastpg.learning.trust_region import Fisher, Verdict
from fastpg.runtime.arrays import Array

_SHRINK = 0.7  # from one try of the line search to the next; nearer 1 is finer, and slower
# The critic's step is sized by its own error. The paper's may start far too long.
_CRITICS_FRACTIONS, _PAPERS_FRACTIONS = _SHRINK ** np.arange(10), _SHRINK ** np.arange(24)
_LARGEST_KL = 8.0  # where the paper's search starts if nothing else limits it


class Proposal(NamedTuple):
    """A step, the fractions of it to try, and a judge whose guard is the ESS in episodes.

    `clarity` is the step's gain over the gain that noise alone would seem to give, or else 0.
    """

    step: Array
    fractions: Array
    judge: Callable[[Array], Verdict]
    clarity: float = 0.0


class SearchSettings(NamedTuple):
    units: Array  # see `parameter_units`
    natural: bool
    max_kl: float
    penalty: float  # standard errors that are charged to the objective


def critics_proposal(
    store: EpisodeStore, search: SearchSettings, *, gamma: float, lam: float | None
) -> Proposal:
    """Climb the weighted mean TD error of a least-squares critic."""
    surrogate = Surrogate(store, search.units, gamma, lam)
    episodes_per_step, spread = len(store) / len(store.batch), surrogate.errors.std()

    def judge(params: Array) -> Verdict:
        shares = surrogate.weights(store.log_weights(params))
        steps = 1 / np.square(shares).sum()
        gain = (shares * surrogate.errors).sum() - search.penalty * spread / np.sqrt(steps)
        return Verdict(float(gain), float(steps * episodes_per_step))

    step, clarity = np.zeros_like(search.units), 0.0
    if surrogate.has_signal:
        step, clarity = surrogate.step(search.max_kl, natural=search.natural)
    return Proposal(step, _CRITICS_FRACTIONS, judge, clarity)


def papers_proposal(
    value: ImportanceSampledValue, search: SearchSettings, *, baseline: str | None
) -> Proposal:
    """Climb the importance-sampled return, as Tang and Abbeel do."""
    policy, store = value.policy, value.store
    if baseline:
        direction = value.gradient(baseline=baseline)
    else:
        direction = -value.loss(policy.params, search.penalty)[1]
    direction = policy.standardizer.standard_gradient(direction)
    fisher = Fisher(policy, policy.decisions_in(store.batch), search.units)
    if search.natural:
        shares = weight_shares(store.log_weights(policy.params))
        direction = fisher._replace(shares=shares).natural_direction(direction)
    else:
        direction *= search.units**2

    def judge(params: Array) -> Verdict:
        return Verdict(value.objective(params, search.penalty), value.estimate(params).ess)

    step = fisher.step_along(direction, min(search.max_kl, _LARGEST_KL))
    return Proposal(step, _PAPERS_FRACTIONS, judge)
