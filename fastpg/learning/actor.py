"""Training a policy by minibatches, on a loss of its probability ratios."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastpg.data.batch import Batch
from fastpg.learning.gradients import parameter_units
from fastpg.learning.losses import Loss
from fastpg.learning.minibatches import Lesson, Minibatches, make_behavior, make_trainee, train
from fastpg.learning.moves import allowed_params, require_not_diverged
from fastpg.learning.optimizers import Adam
from fastpg.policies.base import Policy
from fastpg.records import Decisions
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful

_TOLERANCE = 1.5  # the rate stays as it is while the KL is within this factor of its aim
_RATE_FACTOR = 1.3
_FARTHEST = 4.0  # times the aim; an update that goes beyond is cut short
_MOST_CUTS = 20


class Move(NamedTuple):
    """What an update did: the rate that it used, its mean KL, and each step's log ratio."""

    rate: float
    kl: float
    log_ratios: Array


class MinibatchActor(Stateful):
    """Minimises the mean `loss(log_ratio, advantage, *settings)`, less a bonus for entropy.

    The ratio is an action's probability now over its probability when it was taken. Advantages
    are standardised within each minibatch.
    """

    saved = ("adam", "key", "output_units", "safe_rate")
    keeps_shapes = False

    def __init__(self, policy: Policy, loss: Loss, seed: int) -> None:
        self._policy, self.loss = policy, loss
        self.adam, self.key = Adam(policy.params.size), seed
        # The largest so far: as the noise narrows, it is the rate that must fall, for all layers.
        self.output_units: Array | float = 0.0
        self.safe_rate = math.inf  # the most that past updates' KL divergences allow

    def train(
        self,
        batch: Batch,
        advantages: Array,
        minibatches: Minibatches,
        loss_settings: Sequence[float],
        *,
        entropy_weight: float = 0.0,
        kl_aim: float | None = None,
        kl_limit: float = math.inf,
        beside: Sequence[Lesson] = (),
    ) -> Move:
        """Move the policy, stopping early if a minibatch's KL estimate passes `kl_limit`.

        With a `kl_aim`, the rate is lowered as far as it takes to keep updates near that.
        A critic's lesson runs `beside` it.
        """
        policy, taken = self._policy, self._policy.decisions_in(batch)
        rate = min(minibatches.learning_rate, self.safe_rate if kl_aim else math.inf)
        self.key = (self.key + 1) % 2**63
        start = policy.standardizer.standard_params(policy.params, np.float32)
        trainee = make_trainee(
            policy.model,
            start,
            self._units(taken, minibatches.learning_rate / rate if rate else 1.0),
            self.adam,
            minibatches._replace(learning_rate=rate),
            self.key,
            taken.observations,
            advantages,
            loss_settings,
        )
        behavior = make_behavior(policy, trainee, taken, batch.log_probs, entropy_weight, kl_limit)
        train(Lesson(trainee, self.loss, policy.model, behavior), *beside)

        step = policy.standardizer.raw_params(trainee.model.params - start)
        share, kl, log_probs = self._take(step, taken, _FARTHEST * (kl_aim or math.inf))
        if kl_aim:
            self._adapt(share * rate, kl / kl_aim, minibatches.learning_rate)
        return Move(share * rate, kl, log_probs - batch.log_probs.ravel())

    def _units(self, taken: Decisions, slowdown: float) -> Array:
        policy = self._policy
        now = policy.distribution.output_units(policy.own_params(policy.params))
        self.output_units = np.maximum(now, self.output_units)
        units = parameter_units(policy, taken.observations, self.output_units, by_fan_in=False)
        # Slowed with the rest, the noise would narrow fastest where it does least harm.
        units[policy.model.size :] *= slowdown
        return units

    def _take(self, step: Array, taken: Decisions, farthest: float) -> tuple[float, float, Array]:
        """Take as much of the step as is safe: the share, its KL, and the new log-probabilities."""
        policy, share = self._policy, 1.0
        for cuts_left in reversed(range(_MOST_CUTS)):
            params = allowed_params(policy, policy.params + share * step)
            log_probs, divergences = policy.compare(taken, params)
            require_not_diverged(kl := divergences.mean())
            if kl <= farthest or not cuts_left:
                break
            share *= math.sqrt(farthest / 2 / kl)
        policy.params = params
        return share, float(kl), log_probs

    def _adapt(self, rate: float, kl_over_aim: float, ceiling: float) -> None:
        if kl_over_aim > _TOLERANCE:
            self.safe_rate = rate / _RATE_FACTOR
        elif kl_over_aim < 1 / _TOLERANCE and self.safe_rate <= ceiling:
            self.safe_rate *= _RATE_FACTOR
