"""Policy gradients from sampled returns."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from fastpg.algorithms.base import Agent, Report, count_episodes
from fastpg.batch import Batch
from fastpg.estimators.returns import discounted_returns
from fastpg.gradients import parameter_units, policy_gradient
from fastpg.normalization import RunningMoments
from fastpg.optimizers import SGD, Adam
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice, positive, whole_number


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class VanillaPG(Agent):
    """REINFORCE: ascends the mean over episodes of sum_t G_t grad log pi(a_t | s_t)."""

    episodes_per_update: int = 10
    optimizer: str = "adam"
    learning_rate: float = 0.05

    saved: ClassVar[tuple[str, ...]] = ("policy", "stepper", "seen")

    def set_up(self) -> None:
        self.episodes_per_update = whole_number("episodes_per_update", self.episodes_per_update)
        self.learning_rate = positive("learning_rate", self.learning_rate)
        self.optimizer = choice("optimizer", self.optimizer, ("adam", "sgd"))
        self.stepper = Adam(self.policy.params.size) if self.optimizer == "adam" else SGD()
        self.seen = RunningMoments(self.policy.model.inputs)

    def episodes_wanted(self, waiting: list[Batch]) -> int:
        return max(self.episodes_per_update - count_episodes(waiting), 0)

    def weights(self, batch: Batch) -> Array:
        ends: Any = {"terminated": batch.terminated, "truncated": batch.truncated}
        return np.asarray(discounted_returns(batch.rewards, gamma=self.gamma, **ends))

    def update(self, batch: Batch) -> Report:
        gradient = policy_gradient(self.policy, batch, self.weights(batch)) / len(batch.ended.rows)
        self.seen.add(batch.observations)
        units = parameter_units(self.policy, self.seen.root_mean_square)
        self.move_policy(
            self.policy.params + self.stepper.step(gradient, self.learning_rate, units)
        )
        return {}


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class BaselinePG(VanillaPG):
    """REINFORCE with the other episodes' mean return from the same step as a baseline."""

    def weights(self, batch: Batch) -> Array:
        returns, times = super().weights(batch), batch.times
        others = np.bincount(times)[times] - 1
        return returns - (np.bincount(times, returns)[times] - returns) / np.maximum(others, 1)
