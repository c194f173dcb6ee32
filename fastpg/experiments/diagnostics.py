"""How good an agent's gradient estimator is."""

from typing import NamedTuple

import numpy as np

from fastpg.algorithms.advantage import AdvantagePG
from fastpg.algorithms.vanilla import VanillaPG
from fastpg.envs.solvable import Solvable
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.sampling.collector import Collector


class GradientStatistics(NamedTuple):
    """The result of `gradient_statistics`. Its arrays are shaped like `policy.params`.

    Attributes
    ----------
    mean : ndarray
        Of the estimates.
    variance : float
        Of one batch's estimate, summed over the parameters.
    standard_error : ndarray
        Of `mean`.
    exact : ndarray or None
        The true gradient of the discounted return, for a tabular MDP or an LQR.
    """

    mean: Array
    variance: float
    standard_error: Array
    exact: Array | None

    @property
    def bias(self) -> Array | None:
        """`mean` less `exact`, if that is known."""
        return None if self.exact is None else self.mean - self.exact


def gradient_statistics(
    agent: VanillaPG | AdvantagePG, *, batches: int = 200, seed: int | None = None
) -> GradientStatistics:
    """Estimate the gradient at the agent's policy on many fresh batches. Nothing is learnt.

    Parameters
    ----------
    agent : VanillaPG, BaselinePG or AdvantagePG
    batches : int
        How many estimates to make, each from `agent.episodes_per_update` episodes.
    seed : int, optional

    Returns
    -------
    GradientStatistics
    """
    if not hasattr(agent, "gradient"):
        raise ValueError(
            f"{agent!r} has no gradient estimator; use VanillaPG, BaselinePG or AdvantagePG"
        )
    batches = whole_number("batches", batches, least=2)
    mean, squares = np.zeros((2, agent.policy.params.size))
    with Collector(agent.simulator, seed=seed) as collector:
        for count in range(1, batches + 1):
            estimate = agent.gradient(
                collector.collect(agent.policy, episodes=agent.episodes_per_update)
            )
            surprise = estimate - mean
            mean += surprise / count
            squares += surprise * (estimate - mean)
    variances, exact = squares / (batches - 1), None
    if isinstance(agent.simulator, Solvable) and agent.simulator.can_solve(agent.policy):
        exact = exact_gradient(agent.simulator, agent.policy, agent.gamma)
    return GradientStatistics(mean, float(variances.sum()), np.sqrt(variances / batches), exact)


def exact_gradient(env: Solvable, policy: Policy, gamma: float) -> Array:
    """Central differences of the exact return, good to about eight digits."""
    probe, gradient = policy.copy(), np.zeros(policy.params.size)
    for index, sign in np.ndindex(gradient.size, 2):
        nudge = 1e-5 if sign else -1e-5
        probe.params = policy.params
        probe.params[index] += nudge
        gradient[index] += env.expected_return(probe, gamma) / (2 * nudge)
    return gradient
