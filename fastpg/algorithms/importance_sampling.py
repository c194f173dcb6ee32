"""Learning from past episodes by importance sampling (Tang and Abbeel, 2010)."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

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
from fastpg.learning.tuning.controller import ControllerTuning
from fastpg.learning.tuning.search import MOST_PARAMETERS, Gain
from fastpg.policies.base import Policy
from fastpg.policies.law import FunctionPolicy
from fastpg.runtime.checks import fraction, non_negative, positive, whole_number
from fastpg.runtime.files import PathLike
from fastpg.training.algorithm import Quota, Report
from fastpg.training.options import Option, Real, one_of, optional
from fastpg.training.plotting import plot_trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ImportanceSamplingPG(Agent, name="importance-sampling"):
    """For expensive trials: updates after every episode, reuses past ones, and has no step size.

    It climbs an importance-sampled estimate of the return by line search. `estimator` chooses it:

    - "critic": the weighted TD errors of a least-squares critic.
    - "reinforce": the paper's, with whole-trajectory weights against the mixture of past policies.
    - "gpomdp": the same, with per-decision weights.

    A law of yours, or a trained policy of up to 64 parameters, is also tuned by trials of other
    parameters, and changes only once they show a gain. See `Agent` for the other methods.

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
    lam: Real[float | None] = Real(
        None,
        "How much of later TD errors is added; by default the data decide.",
        optional(fraction),
    )
    window: Option[int | None] = Option(30, "Episodes that are kept.", optional(whole_number))
    window_steps: Option[int | None] = Option(
        3000, "Steps that are kept, though at least 3 episodes are.", optional(whole_number)
    )
    episodes_per_update: Option[int] = shared_options.episodes_per_update.with_default(1)
    iterations: Option[int] = Option(1, "Line searches in an update.")

    saved = ("stepped_to",)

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
        self.tuning = ControllerTuning(self.policy, self.key)
        self.stepped_to = np.zeros(0)  # where steps alone last took the policy

    @property
    def best_policy(self) -> Policy:
        """A copy of the policy that the trials vouch for. When tuning, that is `policy` itself."""
        best = self.policy.copy()
        if self.trials and not self.tuning.is_active:
            best.params = best.within_bounds(self.trials.best_params)
        return best

    def gain(self, confidence: float = 0.95) -> Gain:
        """How much more `policy` earns in an episode than the controller that it was tuned from.

        Returns
        -------
        Gain
            Its `value`, and an interval from `low` to `high`. All are 0 while it is unchanged.
        """
        if not self.tuning.is_current and (self.steps or not self._tunes()):
            raise ValueError("a gain is known once learn has tuned a controller of yours")
        confidence = fraction("confidence", confidence)
        return self.tuning.search.gain(confidence) if self.tuning.is_active else Gain(0.0, 0.0, 0.0)

    def plot_trials(self, path: PathLike | None = None) -> "Figure":
        """Draw each trial's return and parameters, into `path` or else with pyplot."""
        params = self.trials.params
        labels = list(getattr(self.policy, "named_params", ()))
        return plot_trials(self.trials.returns, params, labels, path)

    def tell(self, *episode: Any, **ending: Any) -> None:
        """See `Agent.tell`. Your loop runs `policy` itself, so each update's step goes into it."""
        self.policy.require_scores()
        before, waiting = self.state(), self.waiting
        try:
            if self.tuning.is_active:
                self._stop_tuning()
            super().tell(*episode, **ending)
        except Exception:
            self.restore(before)
            self.waiting = waiting
            raise

    def require_learnable(self) -> None:
        if not self._could_tune():
            super().require_learnable()

    def forget_experience(self) -> None:
        super().forget_experience()
        self.store.restore({"batch": None})
        self.trials.start_again(self.policy.params)
        if self.tuning.is_active:
            self.tuning.begin()

    def quota(self) -> Quota:
        # The user's own policy is measured before it is changed, so that it can be compared.
        is_measured = self.trials or self.policy.is_untrained or self.tuning.is_active
        return Quota(episodes=max(self.episodes_per_update, 1 if is_measured else STARTING_TRIALS))

    def run_episodes(self, count: int, absorb: Callable[[Batch], None]) -> None:
        if not self._tunes():
            if self.tuning.is_active:
                self._stop_tuning()
            return super().run_episodes(count, absorb)
        tuning = self.tuning
        if not tuning.is_current:
            if np.array_equal(self.policy.params, self.stepped_to):  # which nothing vouches for
                self.policy.params = self.best_policy.params
            self.waiting, self.stepped_to = [], np.zeros(0)
            tuning.begin()
        waiting = sum(len(batch.episode_lengths) for batch in self.waiting)
        tuning.ran = tuning.ran[:waiting]  # a failed update's episodes are dropped
        # A vector environment runs all its members anyway, so they repeat one trial.
        repeats = min(self.simulator.fixed_count or 1, count)
        wanted = max((self.episodes_per_update - waiting) // repeats, 1)
        trials = tuning.plan(wanted)[: min(count // repeats, wanted)]
        results = self.collector.collect_trials(self.policy, trials, repeats)
        for trial in trials:
            try:
                result = next(results)
            except Exception:
                tuning.planned = tuning.planned[1:]  # it may be those parameters that raised
                raise
            if isinstance(result, Batch):
                tuning.mark_run(repeats)
                absorb(result)
            elif not np.isfinite(tuning.search.returns).any():
                raise result  # not even the start works
            else:
                tuning.mark_failed()
                self.trials.add(-math.inf, 0, trial.params)
                self.episodes += repeats

    def observe(self, batch: Batch) -> None:
        """That is left to `_climb`, which does not see every batch."""

    def update(self, batch: Batch) -> Report:
        tuning, count = self.tuning, len(batch.episode_lengths)
        ran = (
            [each.params for each in tuning.ran]
            if tuning.is_active
            else [self.policy.params] * count
        )
        for trial in zip(batch.episode_returns, batch.episode_lengths, ran, strict=True):
            self.trials.add(*trial)
        report: dict[str, float] = {}
        if tuning.is_active:
            tuning.learn(batch, functools.partial(self._climb, report=report))
        else:
            self._climb(batch, report)
            self.stepped_to = self.policy.params.copy()
        return report

    def _climb(self, batch: Batch, report: dict[str, float]) -> float:
        """Learn from the steps that the policy took. Returns how clear the gradient was."""
        policy, store = self.policy, self.store
        # Only the kept episodes count: the first ones may have strayed orders of magnitude.
        kept = [store.batch.observations] if store else []
        policy.observe(np.concatenate([*kept, batch.observations]), forget=True)
        start = policy.params
        store.add(batch, start)
        store.keep_window(self.window, self.window_steps)

        units = parameter_units(policy, store.taken.observations)
        search = SearchSettings(units, self.direction == "natural", self.max_kl, self.penalty)
        for _ in range(self.iterations):
            step, fractions, judge, clarity = self.propose(search)
            here = judge(policy.params)
            enough_ess = self.min_ess * here.guard, math.inf
            share, (_, ess) = line_search(
                policy, step, fractions, judge, start=here, allowed=enough_ess, to_peak=True
            )
        kl = float(policy.compare(store.taken, start)[1].mean())
        report |= {"ess": ess, "kl": kl, "step_size": share}
        return clarity

    def _could_tune(self) -> bool:
        return self.estimator == "critic" and self.policy.model.size <= MOST_PARAMETERS

    def _tunes(self) -> bool:
        """A policy that this agent began from nothing has no start to protect."""
        is_users = isinstance(self.policy, FunctionPolicy) or not (
            self.steps or self.policy.is_untrained
        )
        return self._could_tune() and (self.tuning.is_active or is_users)

    def _stop_tuning(self) -> None:
        self.tuning.is_active, self.waiting = False, []
        self.trials.start_again(self.policy.params)
