"""Trust-region policy optimisation."""

import numpy as np

from fastpg.algorithms import shared_options
from fastpg.algorithms.actor_critic import DeepActorCritic
from fastpg.data.batch import Batch
from fastpg.estimators.standardize import normalize_advantages
from fastpg.learning.gradients import parameter_units, weighted_scores
from fastpg.learning.trust_region import Fisher, Verdict, line_search
from fastpg.runtime.arrays import Array
from fastpg.training.algorithm import Report
from fastpg.training.options import Option, Real

_BACKTRACKING = 0.8 ** np.arange(10)


class TRPO(DeepActorCritic, name="trpo"):
    """Trust-region policy optimisation (Schulman et al., 2015).

    It backtracks along the natural gradient until the importance-sampled advantage improves and
    the mean KL divergence is within `max_kl`. See `Agent` for the methods.

    Examples
    --------
    >>> history = fastpg.TRPO("CartPole-v1", max_kl=0.02, seed=0).learn(steps=20_000)
    >>> bool(history.kl.max() <= 0.02)
    True
    """

    max_kl: Real[float] = shared_options.max_kl
    damping: Real[float] = shared_options.damping
    cg_iterations: Option[int] = shared_options.cg_iterations

    def update(self, batch: Batch) -> Report:
        advantages, targets = self.advantages(batch)
        self.value_function.fit(batch, targets)
        advantages = normalize_advantages(advantages).ravel()

        policy, taken = self.policy, self.policy.decisions_in(batch)
        gradient = weighted_scores(policy, taken, advantages) / len(batch)
        fisher = Fisher(policy, taken, parameter_units(policy, taken.observations, by_fan_in=False))
        direction = fisher.natural_direction(gradient, self.damping, self.cg_iterations)
        step = fisher.step_along(direction, self.max_kl, self.damping)

        old_log_probs = policy.log_probs_of(taken, policy.params)

        def gain_and_kl(params: Array) -> Verdict:
            log_probs, kl = policy.compare(taken, params)
            return Verdict((np.expm1(log_probs - old_log_probs) * advantages).sum(), kl.mean())

        share, (_, kl) = line_search(
            policy,
            step,
            _BACKTRACKING,
            gain_and_kl,
            start=Verdict(0.0, 0.0),
            allowed=(-np.inf, self.max_kl),
            to_peak=False,
        )
        return {"kl": kl, "step_size": share}
