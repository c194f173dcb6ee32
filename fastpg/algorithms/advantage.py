"""Policy gradients from advantages."""

from fastpg.algorithms import shared_options
from fastpg.algorithms.actor_critic import TextbookActorCritic
from fastpg.data.batch import Batch
from fastpg.learning.gradients import weighted_scores
from fastpg.learning.optimizers import Ascent
from fastpg.runtime.arrays import Array
from fastpg.training.algorithm import Report
from fastpg.training.options import Option, Real


class AdvantagePG(TextbookActorCritic, name="advantage"):
    """Ascends sum_t A_t grad log pi(a_t | s_t), where a critic gives the advantages A_t.

    With Monte Carlo advantages, the critic is fitted to each batch but the first only after it has
    judged that batch, so that it adds no bias. See `Agent` for the methods.

    Examples
    --------
    >>> agent = fastpg.AdvantagePG("CartPole-v1", advantage="td", n=20, seed=0)
    >>> bool(agent.learn(episodes=200).returns[-1] > 100)
    True
    """

    optimizer: Option[str] = shared_options.optimizer
    learning_rate: Real[float] = shared_options.learning_rate

    def set_up(self) -> None:
        super().set_up()
        self.ascent = Ascent(self.policy, self.optimizer)

    def update(self, batch: Batch) -> Report:
        gradient = self._mean_score(batch, self.judge_and_fit(batch))
        kl = self.ascent.step(gradient, batch, self.learning_rate)
        return {"kl": kl, "step_size": self.learning_rate}

    def gradient(self, batch: Batch) -> Array:
        """The estimate that this batch gives, shaped like `policy.params`. Nothing is learnt."""
        return self._mean_score(batch, self.judge(batch).advantages)

    def _mean_score(self, batch: Batch, advantages: Array) -> Array:
        """Per episode, or per step in a batch of steps."""
        total = weighted_scores(self.policy, self.policy.decisions_in(batch), advantages.ravel())
        count = len(batch if batch.lengths is None else batch.lengths)
        return self.policy.standardizer.raw_gradient(total / count)
