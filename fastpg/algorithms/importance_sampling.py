"""Learning from past episodes by importance sampling (Tang and Abbeel)."""

import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from fastpg.algorithms.base import Agent, Report, count_episodes
from fastpg.batch import Batch
from fastpg.estimators.weights import weight_shares
from fastpg.fisher import natural_direction, scaled_to_divergence
from fastpg.gradients import parameter_units
from fastpg.policies import Policy
from fastpg.reuse.episodes import EpisodeStore
from fastpg.reuse.surrogate import Surrogate
from fastpg.reuse.trials import STARTING_TRIALS, Trials
from fastpg.reuse.value import ImportanceSampledValue
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice, fraction, non_negative, positive, whole_number
from fastpg.runtime.state import State

_FEWEST_KEPT = 3  # episodes, however long they are

Score = Callable[[Array], tuple[float, float]]  # from parameters to the objective and the ESS


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ImportanceSamplingPG(Agent):
    """After every episode, climbs an importance-sampled estimate of the return, by line search.

    The return is discounted by `gamma`, 0.99 by default. `estimator` chooses the estimate:

    critic      weighted TD errors of a least-squares critic, which looks less far ahead in short
                or unstable tasks. Weights forget earlier actions at the rate `trace_decay`.
    reinforce   the paper's: whole-trajectory weights against the mixture of past policies
    gpomdp      the same with per-decision weights

    The search keeps the effective sample size above `min_ess` times its present value, and is
    charged `penalty` standard errors. It reuses the last `window` episodes, as far as they fit in
    `window_steps` steps; None lifts either limit.
    """

    estimator: str = "critic"
    direction: str = "natural"
    baseline: str | None = None
    normalized: bool = True
    min_ess: float = 0.55
    penalty: float = 0.0
    max_kl: float = 0.08
    trace_decay: float = 0.68
    lam: float = 0.0
    window: int | None = 30
    window_steps: int | None = 3000
    episodes_per_update: int = 1
    iterations: int = 1

    saved: ClassVar[tuple[str, ...]] = ("policy", "store", "trials")

    def set_up(self) -> None:
        self.estimator = choice("estimator", self.estimator, ("critic", "reinforce", "gpomdp"))
        self.direction = choice("direction", self.direction, ("natural", "gradient"))
        self.baseline = self.baseline and choice("baseline", self.baseline, ("min-variance",))
        for name in ("min_ess", "trace_decay", "lam"):
            setattr(self, name, fraction(name, getattr(self, name)))
        for name in ("window", "window_steps", "episodes_per_update", "iterations"):
            if getattr(self, name) is not None or not name.startswith("window"):
                setattr(self, name, whole_number(name, getattr(self, name)))
        self.penalty = non_negative("penalty", self.penalty)
        self.max_kl = positive("max_kl", self.max_kl, infinite=True)

        if self.estimator != "critic":
            self.value = ImportanceSampledValue(
                self.policy,
                gamma=self.gamma,
                per_decision=self.estimator == "gpomdp",
                normalized=self.normalized,
            )
            self.store = self.value.store
        elif self.baseline or not self.normalized:
            raise ValueError(
                "baseline and normalized are for the estimators 'reinforce' and 'gpomdp'"
            )
        else:
            self.store = EpisodeStore(self.policy, decay=self.trace_decay, mixture=False)
        self.trials = Trials(self.policy.params)

    @property
    def best_policy(self) -> Policy:
        """A copy of the policy whose return has the best lower confidence bound. See `Trials`."""
        best = self.policy.copy()
        best.params = best.within_bounds(self.trials.best_params if self.trials else best.params)
        return best

    def episodes_wanted(self, waiting: list[Batch]) -> int:
        # The user's own controller is measured before it is changed, so that it can be compared.
        own = self.policy_was_supplied and self.policy.params[: self.policy.model.size].any()
        measuring = bool(own) and not self.trials
        wanted = max(self.episodes_per_update, STARTING_TRIALS * measuring)
        return max(wanted - count_episodes(waiting), 0)

    def update(self, batch: Batch) -> Report:
        policy, store = self.policy, self.store
        for earned, length in zip(batch.episode_returns, batch.episode_lengths, strict=True):
            self.trials.add(earned, length, policy.params)
        store.add(batch, policy.params)
        fitting = np.searchsorted(
            np.cumsum(store.lengths[::-1]), self.window_steps or math.inf, "right"
        )
        store.keep_latest(min(max(int(fitting), _FEWEST_KEPT), self.window or len(store)))

        start, units = policy.params, parameter_units(policy, store.taken.observations)
        for _ in range(self.iterations):
            step, score = (
                self.critics_proposal(units)
                if self.estimator == "critic"
                else self.papers_proposal(units)
            )
            ess = self.line_search(step, score)
        return {"ess": ess, "kl": float(policy.compare(store.taken, start)[1].mean())}

    def critics_proposal(self, units: Array) -> tuple[Array, Score]:
        surrogate = Surrogate(self.store, units, self.gamma, self.lam)
        per_episode, spread = len(self.store) / len(self.store.batch), surrogate.errors.std()

        def score(params: Array) -> tuple[float, float]:
            shares = surrogate.weights(self.store.log_weights(params))
            steps = 1 / np.square(shares).sum()
            gain = (shares * surrogate.errors).sum() - self.penalty * spread / np.sqrt(steps)
            return float(gain), float(steps * per_episode)

        if not surrogate.has_signal:
            return np.zeros_like(units), score
        return surrogate.step(self.max_kl, natural=self.direction == "natural"), score

    def papers_proposal(self, units: Array) -> tuple[Array, Score]:
        policy, taken = self.policy, self.policy.decisions_in(self.store.batch)
        if self.baseline:
            gradient = self.value.gradient(baseline=self.baseline)
        else:
            gradient = -self.value.loss(policy.params, self.penalty)[1]
        step = gradient
        if self.direction == "natural":
            logs = self.store.log_weights(policy.params)
            shares = weight_shares(logs)
            step = natural_direction(policy, taken, gradient, units, 0.01, 10, shares)

        def score(params: Array) -> tuple[float, float]:
            return self.value.objective(params, self.penalty), self.value.estimate(params).ess

        return scaled_to_divergence(policy, taken, step, min(self.max_kl, 8.0)), score

    def line_search(self, step: Array, score: Score) -> float:
        """Move to the best point on the way to `step` that the data support; return its ESS."""
        self.require_finite(step)
        start = best = self.policy.params
        best_score, best_ess = score(start)
        floor, tries = self.min_ess * best_ess, 10 if self.estimator == "critic" else 24
        for size in 0.7 ** np.arange(tries * step.any()):
            candidate = self.policy.within_bounds(start + size * step)
            objective, ess = score(candidate)
            if objective > best_score and ess >= floor:
                best, best_score, best_ess = candidate, objective, ess
            elif best is not start:
                break  # past the peak
        self.move_policy(best)
        return best_ess

    def logs(self) -> State:
        return super().logs() | {"trials": self.trials.table()}

    def restore_logs(self, logs: State) -> None:
        super().restore_logs(logs)
        self.trials.load_table(logs["trials"])
