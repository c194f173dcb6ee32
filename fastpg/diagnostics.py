"""How good an agent's gradient estimator is."""

from typing import Any, NamedTuple

import numpy as np

from fastpg.envs.solvable import Solvable
from fastpg.policies import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.sampling.collector import Collector


class GradientStatistics(NamedTuple):
    """`variance` is one batch's, summed over the parameters. `standard_error` is that of `mean`."""

    mean: Array
    variance: float
    standard_error: Array
    exact: Array | None

    @property
    def bias(self) -> Array | None:
        return None if self.exact is None else self.mean - self.exact


def gradient_statistics(
    agent: Any, *, batches: int = 200, seed: int | None = None
) -> GradientStatistics:
    """Estimate the gradient at the agent's policy on many fresh batches. Nothing is learnt.

    For a tabular MDP or an LQR, `exact` is the true gradient of the discounted return.
    """
    if not hasattr(agent, "gradient"):
        raise ValueError(
            f"{agent!r} has no gradient estimator; use VanillaPG, BaselinePG or AdvantagePG"
        )
    batches = whole_number("batches", batches, least=2)
    mean, squares = np.zeros((2, agent.policy.params.size))
    if agent.simulator.borrowed is not None:
        agent.collector.drop_open_episodes()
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
