"""Policy gradients from advantages."""

import dataclasses

from fastpg.algorithms.actor_critic import ChoosableCritic
from fastpg.algorithms.base import Report
from fastpg.batch import Batch
from fastpg.gradients import weighted_scores
from fastpg.optimizers import Ascent
from fastpg.runtime.arrays import Array


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AdvantagePG(ChoosableCritic):
    """Ascends sum_t A_t grad log pi(a_t | s_t), for the return discounted by `gamma` (0.99).

    `advantage` is "gae" with `lam`, "monte-carlo", "td" over `n` rewards, or the "exact" q - v.
    The lecture's TD-0 is n = 1, and its TD-n is n + 1. With Monte Carlo advantages the critic is
    fitted to a batch only after judging it, the first apart, so that it adds no bias.
    """

    optimizer: str = "adam"
    learning_rate: float = 0.05

    saved = (*ChoosableCritic.saved, "ascent")

    def set_up(self) -> None:
        super().set_up()
        self.ascent = Ascent(self.policy, self.optimizer, self.learning_rate)

    def update(self, batch: Batch) -> Report:
        gradient = self.mean_score(batch, self.criticize(batch))
        return self.move_policy(self.ascent.step(self.policy, gradient, batch), batch)

    def gradient(self, batch: Batch) -> Array:
        """The estimate that this batch gives. Nothing is learnt."""
        return self.mean_score(batch, self.advantages(batch)[0])

    def mean_score(self, batch: Batch, advantages: Array) -> Array:
        """Per episode, or per step in a batch of steps."""
        total = weighted_scores(self.policy, self.policy.decisions_in(batch), advantages.ravel())
        return total / len(batch if batch.lengths is None else batch.lengths)
