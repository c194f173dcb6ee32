"""Policy gradients from sampled returns."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fastpg import baselines
from fastpg.algorithms.base import Agent, Report, count_episodes
from fastpg.batch import Batch
from fastpg.critics import least_squares_critic
from fastpg.estimators.returns import discounted_returns
from fastpg.gradients import weighted_scores
from fastpg.optimizers import Ascent
from fastpg.runtime.arrays import Array, finite_array
from fastpg.runtime.checks import choice, whole_number

Q_ESTIMATORS = ("reward-to-go", "whole-return")
BASELINES = ("time", "mean", "min-variance", "gpomdp", "value")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class VanillaPG(Agent):
    """Ascends the mean over episodes of sum_t Q_t grad log pi(a_t | s_t).

    The objective is the return discounted by `gamma`, 0.99 by default. Its exact gradient weights
    step t by a further gamma^t, which `exact_discounting` applies. The default leaves that out, as
    is usual, so that late steps are still learnt. "whole-return" holds the factor already.
    `q_estimator` may also be a function from a batch to one Q per step.
    """

    q_estimator: str | Callable[[Batch], Any] = "reward-to-go"
    exact_discounting: bool = False
    episodes_per_update: int = 10
    optimizer: str = "adam"
    learning_rate: float = 0.02

    bootstraps = False
    saved: ClassVar[tuple[str, ...]] = ("policy", "ascent")

    def set_up(self) -> None:
        if not callable(self.q_estimator):
            self.q_estimator = choice("q_estimator", self.q_estimator, Q_ESTIMATORS)
        self.episodes_per_update = whole_number("episodes_per_update", self.episodes_per_update)
        self.ascent = Ascent(self.policy, self.optimizer, self.learning_rate)

    def episodes_wanted(self, waiting: list[Batch]) -> int:
        return max(self.episodes_per_update - count_episodes(waiting), 0)

    def update(self, batch: Batch) -> Report:
        return self.move_policy(self.ascent.step(self.policy, self.gradient(batch), batch), batch)

    def gradient(self, batch: Batch) -> Array:
        """The estimate that this batch gives. Nothing is learnt."""
        return self.scores(batch, self.q_values(batch)) / len(batch.episode_lengths)

    def q_values(self, batch: Batch) -> Array:
        if callable(self.q_estimator):
            return finite_array("q_estimator's result", self.q_estimator(batch), (len(batch),))
        ends: Any = {"terminated": batch.terminated, "truncated": batch.truncated}
        to_go: Array = discounted_returns(batch.rewards, gamma=self.gamma, **ends)
        if self.q_estimator == "whole-return":
            return to_go[np.arange(len(batch)) - batch.times]
        return to_go

    def scores(self, batch: Batch, weights: Array, lengths: Array | None = None) -> Array:
        if self.exact_discounting and self.q_estimator != "whole-return":
            weights = weights * self.gamma**batch.times
        return weighted_scores(
            self.policy, self.policy.decisions_in(batch), weights, lengths=lengths
        )


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class BaselinePG(VanillaPG):
    """`VanillaPG` with Q_t - B_t in place of Q_t: the same expected gradient, with less variance.

    time           the other episodes' mean Q at the same step
    mean           the other episodes' mean Q over all steps
    min-variance   the constant, for each parameter, that gives the least variance
    gpomdp         the same for each step's reward
    value          a least-squares fit of Q to the state, made on earlier batches
    a function     your u(observations)
    """

    learning_rate: float = 0.05
    baseline: str | Callable[[Array], Any] = "time"

    saved = (*VanillaPG.saved, "fitted")

    def set_up(self) -> None:
        super().set_up()
        if not callable(self.baseline):
            self.baseline = choice("baseline", self.baseline, BASELINES)
        if self.baseline == "gpomdp" and self.q_estimator != "reward-to-go":
            raise ValueError("the gpomdp baseline needs q_estimator='reward-to-go'")
        observations = self.simulator.observation_format
        self.fitted = least_squares_critic(observations) if self.baseline == "value" else None

    def update(self, batch: Batch) -> Report:
        report = super().update(batch)
        if self.fitted is not None:
            self.fitted.fit(batch, self.q_values(batch))
        return report

    def gradient(self, batch: Batch) -> Array:
        lengths, ones = batch.episode_lengths, np.ones(len(batch))
        if self.baseline == "gpomdp":
            decay = 1.0 if self.exact_discounting else self.gamma
            scores = weighted_scores(
                self.policy, self.policy.decisions_in(batch), ones, lengths=ones
            )
            rewards = batch.rewards * (self.gamma**batch.times if self.exact_discounting else 1)
            return baselines.min_variance_gradient(lengths, scores, rewards, decay=decay)
        q_values = self.q_values(batch)
        if self.baseline == "min-variance":
            scores, terms = (self.scores(batch, weights, lengths) for weights in (ones, q_values))
            mean_q = np.divide(terms, scores, out=np.zeros_like(terms), where=scores != 0)
            return baselines.min_variance_gradient(np.ones_like(lengths), scores, mean_q)
        return self.scores(batch, q_values - self.baseline_values(batch, q_values)) / len(lengths)

    def baseline_values(self, batch: Batch, q_values: Array) -> Array:
        if callable(self.baseline):
            return finite_array(
                "baseline's result", self.baseline(batch.observations), (len(batch),)
            )
        if self.fitted is not None:
            return self.fitted.values(batch)[0]
        average = baselines.time_baseline if self.baseline == "time" else baselines.mean_baseline
        return average(batch, q_values)
