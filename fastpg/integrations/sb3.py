"""Rollout buffers for Stable-Baselines3: pass one as `rollout_buffer_class`."""

from typing import Any

import numpy as np

from fastpg.estimators.returns import gae
from fastpg.runtime.extras import needing

with needing("sb3"):
    from stable_baselines3.common import buffers


class FastAdvantages:
    """Put it first among the bases of any buffer of this family, such as sb3-contrib's."""

    def compute_returns_and_advantage(self: Any, last_values: Any, dones: Any) -> None:
        # The collector has added each time limit's bootstrap to the reward, so all ends are final.
        self.advantages = gae(
            self.rewards,
            self.values,
            gamma=self.gamma,
            lam=self.gae_lambda,
            terminated=np.vstack([self.episode_starts[1:], dones]),
            last_value=last_values.numpy(force=True).ravel(),
        )
        self.returns = self.advantages + self.values


class RolloutBuffer(FastAdvantages, buffers.RolloutBuffer):  # type: ignore[misc]
    pass


class DictRolloutBuffer(FastAdvantages, buffers.DictRolloutBuffer):  # type: ignore[misc]
    pass
