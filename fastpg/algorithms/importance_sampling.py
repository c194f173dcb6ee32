"""Learning from past episodes by importance sampling (Tang and Abbeel, 2010)."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastpg.algorithms import shared_options
from fastpg.algorithms.agent import Agent
from fastpg.data.batch import Batch
from fastpg.learning.replay.learner import ReplayLearner, ReplaySettings
from fastpg.learning.reuse.climb import ClimbSettings, climb
from fastpg.learning.reuse.episodes import EpisodeStore
from fastpg.learning.reuse.proposals import (
    Proposal,
    SearchSettings,
    critics_proposal,
    papers_proposal,
)
from fastpg.learning.reuse.trials import STARTING_TRIALS, Trials
from fastpg.learning.reuse.value import ImportanceSampledValue
from fastpg.learning.tuning.controller import ControllerTuning
from fastpg.learning.tuning.search import MOST_PARAMETERS, Gain
from fastpg.policies.base import Policy
from fastpg.policies.distributions.gaussian import UNBOUNDED
from fastpg.policies.law import FunctionPolicy
from fastpg.runtime.checks import fraction, non_negative, positive, whole_number
from fastpg.runtime.files import PathLike
from fastpg.sampling.logged import Logged, foreign_episodes
from fastpg.training.algorithm import Quota, Report
from fastpg.training.options import Option, Real, one_of, optional
from fastpg.training.plotting import plot_trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REPLAY_LAM = 0.9
_USED_BY = {  # the options that only some estimators have
    ("model", "effort", "capacity"): ("replay",),
    ("baseline", "normalized"): ("reinforce", "gpomdp"),
    (*ClimbSettings._fields, "trace_decay"): ("critic", "reinforce", "gpomdp"),
}


class ImportanceSamplingPG(Agent, name="importance-sampling"):
    """For expensive trials: updates after every episode, reuses past ones, and has no step size.

    `estimator` chooses how. By default it is "replay" for a network policy, and else "critic".

    - "replay": network critics learn from all past steps and from a learnt model, by Retrace.
    - "critic": a line search on the weighted TD errors of a least-squares critic.
    - "reinforce": the paper's line search, with whole-trajectory weights against past policies.
    - "gpomdp": the same, with per-decision weights.

    A law of yours, or a trained linear policy of up to 64 parameters, is also tuned by trials of
    other parameters, and changes only once they show a gain. See `Agent` for the other methods.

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

    estimator: Option[str | None] = Option(
        None,
        "replay, critic, reinforce or gpomdp; by default the policy decides.",
        optional(one_of(("replay", "critic", "reinforce", "gpomdp"))),
    )
    model: Option[bool] = Option(True, "Whether replay may learn a model of the dynamics.")
    effort: Real[float] = Real(1.0, "Multiplies the computing that replay does.", positive)
    capacity: Option[int] = Option(100_000, "Steps that replay keeps.")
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
        "How much of later TD errors is added; by default the data decide, or for replay 0.9.",
        optional(fraction),
    )
    window: Option[int | None] = Option(30, "Episodes that are kept.", optional(whole_number))
    window_steps: Option[int | None] = Option(
        3000, "Steps that are kept, though at least 3 episodes are.", optional(whole_number)
    )
    episodes_per_update: Option[int] = shared_options.episodes_per_update.with_default(1)
    iterations: Option[int] = Option(1, "Line searches in an update.")

    saved = ("stepped_to",)

    def default_activation(self) -> str:
        """ReLU forms sharp switches sooner, but would let unbounded actions run away."""
        actions = self.simulator.action_format
        is_bounded = np.abs([actions.low, actions.high]).max() < UNBOUNDED
        return "relu" if is_bounded and self.estimator in (None, "replay") else "tanh"

    def set_up(self) -> None:
        self._refuse_unused_options()
        self.trials = Trials(self.policy.params, averages=self._method != "replay")
        self.tuning = ControllerTuning(self.policy, self.key)
        self.stepped_to = np.zeros(0)  # where steps alone last took the policy
        self.replay: ReplayLearner | None = None
        self.store: EpisodeStore | None = None
        self.propose: Callable[[SearchSettings], Proposal] | None = None
        if self._method == "replay":
            if not self.policy.model.hidden:
                raise ValueError("replay needs a network policy: give hidden=(64, 64)")
            self.replay = ReplayLearner(self.policy, self.key)
        elif self._method == "critic":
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

    def option_changed(self, name: str, old: Any) -> None:
        super().option_changed(name, old)
        if name == "policy" and self.replay:
            self.trials.start_again(self.policy.params)
        self._refuse_unused_options()

    @property
    def has_experience(self) -> bool:
        return bool(self.steps or (self.replay and self.replay.memory))

    @property
    def best_policy(self) -> Policy:
        """A copy of the policy that the trials vouch for. When tuning, that is `policy` itself."""
        best, trials = self.policy.copy(), self.trials
        # Replay moves on before there are enough trials to vouch for anything it has learnt.
        if self.replay and (
            trials.best_bound == -np.inf or best.model.is_constant(trials.best_params)
        ):
            return best
        if trials and not self.tuning.is_active:
            best.params = best.within_bounds(trials.best_params)
        return best

    def preload(self, episodes: Logged | Iterable[Logged]) -> None:
        """Learn from episodes that any controller ran earlier. They do not count as trials.

        A policy that you trained is not changed until it has run its first five trials.

        Parameters
        ----------
        episodes : Batch, dict, or an iterable of them
            Whole episodes from `rollout`, or for each one the arguments of `tell` by name. Add its
            actions' `log_probs` if the controller was random and you know them.

        Examples
        --------
        >>> log = fastpg.rollout("Pendulum-v1", fastpg.GaussianPolicy("Pendulum-v1"), episodes=2)
        >>> agent = fastpg.ImportanceSamplingPG("Pendulum-v1", hidden=(32, 32), effort=0.1)
        >>> agent.preload(log)
        >>> agent.policy.is_untrained, agent.episodes
        (False, 0)
        """
        if self.replay is None:
            raise ValueError("only replay learns from other controllers: give hidden=(64, 64)")
        batch, before = foreign_episodes(episodes, self._told), self.state()
        try:
            if self._has_unmeasured_start():
                self.replay.remember(batch, self._replay_settings())
            else:
                self.replay.learn(batch, self._replay_settings(), is_own=False)
                self.trials.start_again(self.policy.params)
        except BaseException:
            self.restore(before)
            raise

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

    def ask(self, observations: Any, **named: Any) -> Any:
        """See `Agent.ask`. As with `tell`, each update's step goes into `policy`."""
        actions = super().ask(observations, **named)
        if self.tuning.is_active:
            self._stop_tuning()
        return actions

    def require_learnable(self) -> None:
        if not self._could_tune():
            super().require_learnable()

    def forget_experience(self) -> None:
        super().forget_experience()
        if self.replay:
            self.replay = ReplayLearner(self.policy, self.key)
        if self.store is not None:
            self.store.restore({"batch": None})
        self.trials.start_again(self.policy.params)
        if self.tuning.is_active:
            self.tuning.begin()

    def quota(self) -> Quota:
        is_known = not self._has_unmeasured_start()
        episodes = max(self.episodes_per_update, 1 if is_known else STARTING_TRIALS)
        return Quota(episodes=episodes, noise_hold=self.replay.noise_hold if self.replay else 1)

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
        """That is left to the learners, which go by the episodes that they keep."""

    def update(self, batch: Batch) -> Report:
        tuning, count = self.tuning, len(batch.episode_lengths)
        ran = (
            [each.params for each in tuning.ran]
            if tuning.is_active
            else [self.policy.params] * count
        )
        for trial in zip(batch.episode_returns, batch.episode_lengths, ran, strict=True):
            self.trials.add(*trial)
        if batch.log_weights is not None:  # other parameters earned those returns
            self.trials.start_again(self.policy.params)
        if self.replay:
            return self.replay.learn(batch, self._replay_settings())
        report: dict[str, float] = {}
        if tuning.is_active:
            tuning.learn(batch, functools.partial(self._climb, report=report))
        else:
            self._climb(batch, report)
            self.stepped_to = self.policy.params.copy()
        return report

    def _climb(self, batch: Batch, report: dict[str, float]) -> float:
        """Learn from the steps that the policy took. Returns how clear the gradient was."""
        assert self.store is not None
        assert self.propose is not None
        settings = ClimbSettings._make(getattr(self, name) for name in ClimbSettings._fields)
        measured, clarity = climb(self.store, self.propose, batch, settings)
        report |= measured
        return clarity

    def _has_unmeasured_start(self) -> bool:
        """The user's own policy is measured before it is changed, so that it can be compared."""
        is_ours = self.policy.is_untrained or (self.replay and self.replay.has_learnt)
        return not (is_ours or self.trials or self.tuning.is_active)

    def _replay_settings(self) -> ReplaySettings:
        lam = _REPLAY_LAM if self.lam is None else self.lam
        return ReplaySettings(self.gamma, lam, self.effort, self.capacity, self.model)

    def _refuse_unused_options(self) -> None:
        if self.given["limits"]:
            raise ValueError(
                "limits need many episodes to settle: use PPO, or charge in the reward"
            )
        for names, methods in _USED_BY.items():
            changed = [name for name in names if self.given[name] != self.options[name].default]
            if changed and self._method not in methods:
                wanted = " or ".join(map(repr, methods))
                raise ValueError(f"{changed[0]} is for estimator={wanted}, not {self._method!r}")

    @property
    def _method(self) -> str:
        return self.estimator or ("replay" if self.policy.model.hidden else "critic")

    def _could_tune(self) -> bool:
        return self._method == "critic" and self.policy.model.size <= MOST_PARAMETERS

    def _tunes(self) -> bool:
        """A policy that this agent began from nothing has no start to protect."""
        is_users = isinstance(self.policy, FunctionPolicy) or not (
            self.steps or self.policy.is_untrained
        )
        return self._could_tune() and (self.tuning.is_active or is_users)

    def _stop_tuning(self) -> None:
        self.tuning.is_active, self.waiting = False, []
        self.trials.start_again(self.policy.params)
