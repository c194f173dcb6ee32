"""Steps measured by the change in the policy's distribution, not in its parameters."""

import dataclasses

import numpy as np

from fastpg.algorithms.actor_critic import ActorCritic, ChoosableCritic
from fastpg.algorithms.base import Report
from fastpg.batch import Batch
from fastpg.estimators.standardize import normalize_advantages
from fastpg.fisher import natural_direction, scaled_to_divergence
from fastpg.gradients import parameter_units, weighted_scores
from fastpg.layouts import Decisions
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice, positive, whole_number

_BACKTRACKS = 10


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class NaturalSteps(ActorCritic):
    max_kl: float = 0.01
    damping: float = 0.01
    cg_iterations: int = 10

    def set_up(self) -> None:
        self.max_kl, self.damping = (
            positive("max_kl", self.max_kl),
            positive("damping", self.damping),
        )
        self.cg_iterations = whole_number("cg_iterations", self.cg_iterations)
        super().set_up()

    def natural_step(self, taken: Decisions, advantages: Array, units: Array) -> Array:
        gradient = weighted_scores(self.policy, taken, advantages) / len(advantages)
        solver = (units, self.damping, self.cg_iterations)
        direction = natural_direction(self.policy, taken, gradient, *solver)
        return self.within_trust_region(taken, direction, units)

    def within_trust_region(self, taken: Decisions, direction: Array, units: Array) -> Array:
        step = scaled_to_divergence(self.policy, taken, direction, self.max_kl)
        # Where the policy is saturated, KL is flat and bounds nothing; the damping term still does.
        reach = np.sqrt(self.damping * np.square(step / units).sum() / (2 * self.max_kl))
        return np.asarray(step / max(reach, 1))


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class NaturalPG(NaturalSteps, ChoosableCritic):
    """Natural gradient steps of KL size `max_kl`, for the return discounted by `gamma` (0.99).

    `method` "fisher" solves F x = gradient by conjugate gradients. "enac" is the episodic natural
    actor-critic (Peters and Schaal), which regresses returns on episodes' scores and needs no
    critic, but does need more `episodes_per_update` than the policy has parameters.
    """

    method: str = "fisher"

    def set_up(self) -> None:
        self.method = choice("method", self.method, ("fisher", "enac"))
        if self.method == "enac" and self.n_steps is not None:
            raise ValueError("the episodic natural actor-critic takes whole episodes, not n_steps")
        super().set_up()

    @property
    def takes_whole_episodes(self) -> bool:
        return self.method == "enac" or super().takes_whole_episodes

    def update(self, batch: Batch) -> Report:
        advantages = self.criticize(batch) if self.method == "fisher" else None
        taken = self.policy.decisions_in(batch)
        units = parameter_units(self.policy, taken.observations)
        if advantages is None:
            step = self.within_trust_region(taken, self.regression(batch, taken, units), units)
        else:
            step = self.natural_step(taken, normalize_advantages(advantages).ravel(), units)
        return self.move_policy(self.policy.params + step, batch)

    def regression(self, batch: Batch, taken: Decisions, units: Array) -> Array:
        """The w in: return = w . (the episode's discounted score) + a constant."""
        lengths, discounts = batch.episode_lengths, self.gamma**batch.times
        scores = units * weighted_scores(self.policy, taken, discounts, lengths=lengths)
        returns = batch.sum_by_episode(discounts * batch.rewards)
        fit = np.linalg.lstsq(scores - scores.mean(axis=0), returns - returns.mean(), rcond=1e-3)
        return np.asarray(units * fit[0])


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class TRPO(NaturalSteps):
    """Trust-region policy optimisation (Schulman et al., 2015), with `gamma` 0.98 by default.

    It backtracks along the natural gradient until the importance-sampled advantage improves and
    the mean KL divergence is within `max_kl`.
    """

    gamma: float = 0.98

    default_hidden = (64, 64)

    def update(self, batch: Batch) -> Report:
        self.observe(batch)
        advantages, targets = self.advantages(batch)
        self.value_function.fit(batch, targets)
        advantages = normalize_advantages(advantages).ravel()

        policy, taken = self.policy, self.policy.decisions_in(batch)
        step = self.natural_step(taken, advantages, np.ones(policy.params.size))
        self.require_finite(step)
        before = policy.log_probs_of(taken, policy.params.astype(np.float32))
        for fraction in 0.8 ** np.arange(_BACKTRACKS):
            candidate = policy.within_bounds(policy.params + fraction * step)
            log_probs, divergences = policy.compare(taken, candidate)
            gain = (np.expm1(log_probs - before) * advantages).sum()
            if gain > 0 and divergences.mean() <= self.max_kl:
                self.move_policy(candidate)
                return {"kl": float(divergences.mean())}
        return {"kl": 0.0}
