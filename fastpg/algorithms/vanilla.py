"""Policy gradients from sampled returns."""

from fastpg.algorithms import shared_options
from fastpg.algorithms.agent import Agent
from fastpg.data.batch import Batch
from fastpg.learning.baselines import BASELINES, StateFunction, make_baseline
from fastpg.learning.optimizers import Ascent
from fastpg.learning.sampled_returns import Q_ESTIMATORS, QEstimator, SampledReturns
from fastpg.runtime.arrays import Array
from fastpg.training.algorithm import Quota, Report
from fastpg.training.options import Option, Real, one_of


class VanillaPG(Agent, name="vanilla"):
    """REINFORCE: ascends the mean over episodes of sum_t Q_t grad log pi(a_t | s_t).

    Q_t is a sampled return. See `Agent` for the methods.

    Examples
    --------
    >>> agent = fastpg.VanillaPG("CartPole-v1", seed=0)
    >>> agent.learn(episodes=100).episodes[-1].item()
    100
    """

    q_estimator: Option[str | QEstimator] = Option(
        "reward-to-go",
        "Or whole-return, or a function from a batch to one Q per step.",
        one_of(Q_ESTIMATORS, or_function=True),
    )
    exact_discounting: Option[bool] = shared_options.exact_discounting
    episodes_per_update: Option[int] = shared_options.episodes_per_update
    optimizer: Option[str] = shared_options.optimizer
    learning_rate: Real[float] = shared_options.learning_rate.with_default(0.02)

    bootstraps = False

    def set_up(self) -> None:
        self.ascent = Ascent(self.policy, self.optimizer)

    def quota(self) -> Quota:
        return Quota(episodes=self.episodes_per_update)

    def update(self, batch: Batch) -> Report:
        return self._ascend(self.gradient(batch), batch)

    def gradient(self, batch: Batch) -> Array:
        """The estimate that this batch gives, shaped like `policy.params`. Nothing is learnt."""
        return self.policy.standardizer.raw_gradient(self._returns(batch).gradient())

    def _ascend(self, gradient: Array, batch: Batch) -> Report:
        kl = self.ascent.step(gradient, batch, self.learning_rate)
        return {"kl": kl, "step_size": self.learning_rate}

    def _returns(self, batch: Batch) -> SampledReturns:
        return SampledReturns(
            self.policy, batch, self.q_estimator, self.gamma, self.exact_discounting
        )


class BaselinePG(VanillaPG, name="baseline"):
    """`VanillaPG` with Q_t - B_t in place of Q_t: the same expected gradient, with less variance.

    The choices of `baseline` are:

    - "time": the other episodes' mean Q at the same step.
    - "mean": the other episodes' mean Q over all steps.
    - "min-variance": for each parameter, the constant that gives the least variance.
    - "gpomdp": the same for each step's reward.
    - "value": a least-squares fit of Q to the state, made on earlier batches.

    Examples
    --------
    >>> agent = fastpg.BaselinePG("CartPole-v1", baseline="gpomdp", seed=0)
    >>> bool(agent.learn(episodes=400).returns[-1] > 100)
    True
    """

    learning_rate: Real[float] = shared_options.learning_rate
    baseline: Option[str | StateFunction] = Option(
        "time",
        "Or mean, min-variance, gpomdp, value, or a function of the observations.",
        one_of(BASELINES, or_function=True),
    )

    def set_up(self) -> None:
        super().set_up()
        if self.baseline == "gpomdp" and self.q_estimator != "reward-to-go":
            raise ValueError("the gpomdp baseline needs q_estimator='reward-to-go'")
        self.fitted_baseline = make_baseline(self.baseline, self.policy)

    def update(self, batch: Batch) -> Report:
        returns = self._returns(batch)
        report = self._ascend(self._gradient_of(returns), batch)
        self.fitted_baseline.fit(returns)
        return report

    def gradient(self, batch: Batch) -> Array:
        return self._gradient_of(self._returns(batch))

    def _gradient_of(self, returns: SampledReturns) -> Array:
        return self.policy.standardizer.raw_gradient(self.fitted_baseline.gradient(returns))
