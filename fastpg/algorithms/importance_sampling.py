"""Learning from past episodes by importance sampling (Tang and Abbeel)."""

import dataclasses

import numpy as np

from fastpg.algorithms.base import Agent, Report, count_episodes
from fastpg.batch import Batch
from fastpg.estimators.weights import trajectory_log_weights
from fastpg.gradients import parameter_units, policy_gradient
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import fraction, whole_number


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ImportanceSamplingPG(Agent):
    """Climbs the self-normalised importance-sampled return while enough episodes support it."""

    episodes_per_update: int = 20
    min_ess_fraction: float = 0.5

    def set_up(self) -> None:
        self.episodes_per_update = whole_number("episodes_per_update", self.episodes_per_update)
        self.min_ess_fraction = fraction("min_ess_fraction", self.min_ess_fraction)

    def episodes_wanted(self, waiting: list[Batch]) -> int:
        return max(self.episodes_per_update - count_episodes(waiting), 0)

    def update(self, batch: Batch) -> Report:
        returns, trial = batch.episode_returns, self.policy.copy()

        def weights(params: Array) -> Array:
            trial.params = params
            target = trial.log_prob(
                batch.observations, batch.actions, action_mask=batch.action_masks
            )
            logs = trajectory_log_weights(target - batch.log_probs, lengths=batch.lengths)
            scaled = np.exp(logs - logs.max())
            return np.asarray(scaled / scaled.sum())

        advantages = np.repeat(returns - returns.mean(), batch.episode_lengths)
        units = parameter_units(self.policy, np.sqrt(np.mean(batch.observations**2.0, axis=0)))
        direction = units * policy_gradient(self.policy, batch, advantages)
        direction *= units / max(float(np.linalg.norm(direction)), 1e-300)
        candidates = [self.policy.params + size * direction for size in (0, *0.5 ** np.arange(8))]
        supported = [
            (w @ returns, 1 / (w @ w), params)
            for params, w in zip(candidates, map(weights, candidates), strict=True)
            if params is candidates[0] or 1 / (w @ w) >= self.min_ess_fraction * len(returns)
        ]
        _, ess, best = max(supported, key=lambda candidate: candidate[0])
        self.move_policy(best)
        return {"ess": ess}
