"""Keeping networks' inputs near a mean of 0 and an s.d. of 1."""

from fastpg.data.batch import Batch
from fastpg.learning.critics.base import Critic
from fastpg.learning.critics.network import NetworkCritic
from fastpg.learning.normalization import RunningMoments
from fastpg.policies.base import Policy
from fastpg.runtime.state import Stateful


class ObservationScaler(Stateful):
    """Standardises the inputs of a network critic, and of a policy with hidden layers beside it."""

    saved = ("observed",)

    def __init__(self, policy: Policy, critic: Critic) -> None:
        self._policy, self._critic = policy, critic
        self.observed = RunningMoments(policy.model.inputs)

    def update(self, batch: Batch, *, keep_behavior: bool) -> None:
        """With `keep_behavior`, the policy's weights make up for the change in its inputs."""
        if not isinstance(self._critic, NetworkCritic) or self._critic.layers.table:
            return
        self.observed.add(batch.observations)
        shift, scale = self.observed.mean, 1 / self.observed.spread
        self._critic.layers.rescale(shift, scale)
        if self._policy.model.hidden:
            self._policy.rescale_inputs(shift, scale, keep_behavior=keep_behavior)
