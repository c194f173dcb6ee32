"""Natural policy gradients."""

import numpy as np

from fastpg.algorithms import shared_options
from fastpg.algorithms.actor_critic import TextbookActorCritic
from fastpg.data.batch import Batch
from fastpg.estimators.standardize import normalize_advantages
from fastpg.learning.gradients import parameter_units, weighted_scores
from fastpg.learning.moves import move_policy
from fastpg.learning.staleness import episode_weights
from fastpg.learning.trust_region import Fisher
from fastpg.runtime import blas
from fastpg.runtime.arrays import Array
from fastpg.training.algorithm import Quota, Report
from fastpg.training.options import Option, Real, one_of

_WEAKEST_DIRECTION = 1e-3  # relative; in weaker ones, a few episodes' scores fit only noise


class NaturalPG(TextbookActorCritic, name="natural"):
    """Takes natural gradient steps of a fixed size, measured as a KL divergence.

    `method="fisher"` solves F x = gradient, where F is the Fisher matrix. `method="enac"` is the
    episodic natural actor-critic (Peters and Schaal, 2008). It needs no critic, but does need more
    `episodes_per_update` than the policy has parameters. See `Agent` for the methods.

    Examples
    --------
    >>> agent = fastpg.NaturalPG("CartPole-v1", max_kl=0.02, seed=0)
    >>> bool(agent.learn(episodes=200).returns[-1] > 100)
    True
    """

    max_kl: Real[float] = shared_options.max_kl
    damping: Real[float] = shared_options.damping
    cg_iterations: Option[int] = shared_options.cg_iterations
    method: Option[str] = Option("fisher", "Or enac.", one_of(("fisher", "enac")))

    def set_up(self) -> None:
        if self.method == "enac" and self.n_steps is not None:
            raise ValueError("the episodic natural actor-critic takes whole episodes, not n_steps")
        super().set_up()

    def quota(self) -> Quota:
        return (
            Quota(episodes=self.episodes_per_update) if self.method == "enac" else super().quota()
        )

    def update(self, batch: Batch) -> Report:
        policy, taken = self.policy, self.policy.decisions_in(batch)
        if self.method == "enac":
            fisher = Fisher(policy, taken, parameter_units(policy, taken.observations))
            direction = self._regress_returns_on_scores(batch, fisher)
        else:
            advantages = normalize_advantages(self.judge_and_fit(batch)).ravel()
            gradient = weighted_scores(policy, taken, advantages) / len(batch)
            fisher = Fisher(policy, taken, parameter_units(policy, taken.observations))
            direction = fisher.natural_direction(gradient, self.damping, self.cg_iterations)
        step = fisher.step_along(direction, self.max_kl, self.damping)
        params = policy.params + policy.standardizer.raw_params(step)
        return {"kl": move_policy(policy, params, batch)}

    def _regress_returns_on_scores(self, batch: Batch, fisher: Fisher) -> Array:
        """The w in: return = w . (the episode's discounted score) + a constant."""
        discounts = self.gamma**batch.times
        scores = fisher.units * weighted_scores(
            self.policy, fisher.decisions, discounts, lengths=batch.episode_lengths
        )
        returns = batch.sum_by_episode(discounts * batch.rewards)
        weights = episode_weights(batch)
        shares = weights / (weights.sum() or 1)
        scores, returns = (
            scores - (shares[:, None] * scores).sum(0),
            returns - (shares * returns).sum(),
        )
        centred = np.sqrt(weights)[:, None] * scores, np.sqrt(weights) * returns
        return np.asarray(fisher.units * blas.lstsq(*centred, rcond=_WEAKEST_DIRECTION)[0])
