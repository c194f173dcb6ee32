"""Learning from past episodes by importance sampling (Tang and Abbeel, 2010)."""

import functools
import math

import numpy as np

from fastpg.algorithms import shared_options
from fastpg.algorithms.agent import Agent
from fastpg.data.batch import Batch
from fastpg.learning.gradients import parameter_units
from fastpg.learning.reuse.episodes import EpisodeStore
from fastpg.learning.reuse.proposals import SearchSettings, critics_proposal, papers_proposal
from fastpg.learning.reuse.trials import STARTING_TRIALS, Trials
from fastpg.learning.reuse.value import ImportanceSampledValue
from fastpg.learning.trust_region import line_search
from fastpg.policies.base import Policy
from fastpg.runtime.checks import fraction, non_negative, positive, whole_number
from fastpg.training.algorithm import Quota, Report
from fastpg.training.options import Option, Real, one_of, optional


class ImportanceSamplingPG(Agent, name="importance-sampling"):
    """For expensive trials: updates after every episode, reuses past ones, and has no step size.

    It climbs an importance-sampled estimate of the return by line search. `estimator` chooses it:

    - "critic": the weighted TD errors of a least-squares critic.
    - "reinforce": the paper's, with whole-trajectory weights against the mixture of past policies.
    - "gpomdp": the same, with per-decision weights.

    See `Agent` for the methods.

    Attributes
    ----------
    trials
        The `returns`, `lengths` and, for up to 256 of them, the `params` of every episode.

    Examples
    --------
    >>> agent = fastpg.ImportanceSamplingPG("CartPole-v1", seed=0)
    >>> _ = agent.learn(episodes=30)
    >>> bool(agent.evaluate(seed=0).mean() > 400)
    True
    """

    estimator: Option[str] = Option(
        "critic", "Or reinforce, or gpomdp.", one_of(("critic", "reinforce", "gpomdp"))
    )
    direction: Option[str] = Option("natural", "Or gradient.", one_of(("natural", "gradient")))
    baseline: Option[str | None] = Option(
        None, "min-variance, for the paper's estimators.", optional(one_of(("min-variance",)))
    )
    normalized: Option[bool] = Option(True, "Self-normalise the paper's estimators' weights.")
    min_ess: Real[float] = Real(
        0.55, "The share of the effective sample size that a step must keep.", fraction
    )
    penalty: Real[float] = Real(0.0, "Standard errors charged to the objective.", non_negative)
    max_kl: Real[float] = Real(
        0.08, shared_options.max_kl.help, functools.partial(positive, infinite=True)
    )
    trace_decay: Real[float] = Real(
        0.68, "How much of earlier actions' weight the critic keeps at each step.", fraction
    )
    lam: Real[float] = Real(0.0, "How much of later TD errors the critic adds.", fraction)
    window: Option[int | None] = Option(30, "Episodes that are kept.", optional(whole_number))
    window_steps: Option[int | None] = Option(
        3000, "Steps that are kept, though at least 3 episodes are.", optional(whole_number)
    )
    episodes_per_update: Option[int] = shared_options.episodes_per_update.with_default(1)
    iterations: Option[int] = Option(1, "Line searches in an update.")

    def set_up(self) -> None:
        if self.estimator == "critic":
            if self.baseline or not self.normalized:
                raise ValueError("baseline and normalized are for 'reinforce' and 'gpomdp'")
            self.store = EpisodeStore(self.policy, decay=self.trace_decay, mixture=False)
            self.propose = functools.partial(
                critics_proposal, self.store, gamma=self.gamma, lam=self.lam
            )
        else:
            value = ImportanceSampledValue(
                self.policy,
                gamma=self.gamma,
                per_decision=self.estimator == "gpomdp",
                normalized=self.normalized,
            )
            self.store = value.store
            self.propose = functools.partial(papers_proposal, value, baseline=self.baseline)
        self.trials = Trials(self.policy.params)

    @property
    def best_policy(self) -> Policy:
        """A copy of the policy whose return has the highest lower confidence bound so far."""
        best = self.policy.copy()
        best.params = best.within_bounds(self.trials.best_params if self.trials else best.params)
        return best

    def forget_experience(self) -> None:
        super().forget_experience()
        self.store.restore({"batch": None})
        self.trials.start_again(self.policy.params)

    def quota(self) -> Quota:
        # The user's own controller is measured before it is changed, so that it can be compared.
        fewest = 1 if self.trials or self.policy.is_untrained else STARTING_TRIALS
        return Quota(episodes=max(self.episodes_per_update, fewest))

    def observe(self, batch: Batch) -> None:
        """Only the kept episodes count: the first ones may have strayed orders of magnitude."""
        kept = [self.store.batch.observations] if self.store else []
        self.policy.observe(np.concatenate([*kept, batch.observations]), forget=True)

    def update(self, batch: Batch) -> Report:
        policy, store, start = self.policy, self.store, self.policy.params
        for earned, length in zip(batch.episode_returns, batch.episode_lengths, strict=True):
            self.trials.add(earned, length, start)
        store.add(batch, start)
        store.keep_window(self.window, self.window_steps)

        units = parameter_units(policy, store.taken.observations)
        search = SearchSettings(units, self.direction == "natural", self.max_kl, self.penalty)
        for _ in range(self.iterations):
            step, fractions, judge = self.propose(search)
            here = judge(policy.params)
            enough_ess = self.min_ess * here.guard, math.inf
            share, (_, ess) = line_search(
                policy, step, fractions, judge, start=here, allowed=enough_ess, to_peak=True
            )
        kl = float(policy.compare(store.taken, start)[1].mean())
        return {"ess": ess, "kl": kl, "step_size": share}
