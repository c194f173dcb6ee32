"""The true values, for environments that can be solved."""

from fastpg.data.batch import Batch
from fastpg.envs.simulator import Simulator
from fastpg.envs.solvable import Solvable
from fastpg.learning.critics.base import Critic
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array


class ExactCritic(Critic):
    """Works the values out from the environment's own model, so it has nothing to learn."""

    def __init__(self, policy: Policy, simulator: Simulator, gamma: float) -> None:
        if not isinstance(simulator, Solvable):
            raise ValueError(f"an exact critic needs a tabular MDP or an LQR, not {simulator.name}")
        self._env, self._policy, self._gamma = simulator, policy, gamma

    def predict(self, observations: Array, times: Array) -> Array:
        return self._env.values(self._policy, self._gamma, observations, times)

    def q_values(self, batch: Batch) -> Array:
        return self._env.q_values(
            self._policy, self._gamma, batch.observations, batch.actions, batch.times
        )

    def fit(self, batch: Batch, targets: Array) -> None:
        pass
