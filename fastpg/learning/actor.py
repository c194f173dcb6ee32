"""Training a policy by minibatches, on a loss of its probability ratios."""

import math
from collections.abc import Sequence

import numpy as np

from fastpg.data.batch import Batch
from fastpg.learning.losses import Loss
from fastpg.learning.minibatches import Lesson, Minibatches, make_trainee, train
from fastpg.learning.moves import move_policy
from fastpg.learning.optimizers import Adam
from fastpg.policies.base import Policy
from fastpg.records import BLOCK, Behavior
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful


class MinibatchActor(Stateful):
    """Minimises the mean `loss(log_ratio, advantage, *settings)`, less a bonus for entropy.

    The ratio is an action's probability now over its probability when it was taken. Advantages
    are standardised within each minibatch.
    """

    saved = ("adam", "key")

    def __init__(self, policy: Policy, loss: Loss, seed: int) -> None:
        self._policy, self.loss = policy, loss
        self.adam, self.key = Adam(policy.params.size), seed

    def train(
        self,
        batch: Batch,
        advantages: Array,
        minibatches: Minibatches,
        loss_settings: Sequence[float],
        *,
        entropy_weight: float = 0.0,
        kl_limit: float = math.inf,
        beside: Sequence[Lesson] = (),
    ) -> float:
        """Move the policy, stopping early if a minibatch's KL estimate passes `kl_limit`.

        A critic's lesson runs `beside` it on another core. Returns the last KL estimate.
        """
        policy, taken = self._policy, self._policy.decisions_in(batch)
        self.key = (self.key + 1) % 2**63
        trainee = make_trainee(
            policy.model,
            policy.params,
            self.adam,
            minibatches,
            self.key,
            taken.observations,
            advantages,
            loss_settings,
        )
        behavior = Behavior(
            head=policy.head(trainee.model.params),
            taken=taken,
            log_probs=np.ascontiguousarray(batch.log_probs, np.float32),
            entropy_weight=entropy_weight,
            kl_limit=kl_limit,
            kl=np.zeros(1),
            picked_masks=np.empty((BLOCK, taken.mask_size), np.bool_),
            picked_actions=np.empty((BLOCK, policy.action_format.size), taken.actions.dtype),
        )
        train(Lesson(trainee, self.loss, policy.model.sample_seconds, behavior), *beside)
        move_policy(policy, trainee.model.params)
        return float(behavior.kl[0])
