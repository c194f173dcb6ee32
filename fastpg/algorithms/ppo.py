"""Proximal policy optimisation."""

import dataclasses
import math

import numpy as np

from fastpg import minibatches
from fastpg.algorithms.actor_critic import ActorCritic
from fastpg.algorithms.base import Report
from fastpg.batch import Batch
from fastpg.critics import NetworkCritic
from fastpg.layouts import BLOCK, ClippedObjective
from fastpg.minibatches import Schedule
from fastpg.optimizers import Adam
from fastpg.runtime.checks import non_negative, positive, whole_number


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class PPO(ActorCritic):
    """Maximises mean min(ratio A, clip(ratio) A) + `ent_coef` entropy (Schulman et al., 2017).

    The return is discounted by `gamma`, 0.98 by default. Options mean what they do in
    Stable-Baselines3, except that the actor and the critic are trained apart, on a core each:
    `max_grad_norm` bounds each one's own gradient, and `target_kl` stops only the actor.
    """

    gamma: float = 0.98
    batch_size: int = 256
    n_epochs: int = 10
    learning_rate: float = 1e-3
    clip_range: float = 0.2
    ent_coef: float = 0.0
    max_grad_norm: float = 0.5
    target_kl: float | None = None

    default_hidden = (64, 64)
    saved = (*ActorCritic.saved, "adam")

    def set_up(self) -> None:
        self.schedule = Schedule(
            whole_number("n_epochs", self.n_epochs),
            whole_number("batch_size", self.batch_size),
            positive("learning_rate", self.learning_rate),
            positive("max_grad_norm", self.max_grad_norm, infinite=True),
        )
        self.clip_range = positive("clip_range", self.clip_range, infinite=True)
        self.ent_coef = non_negative("ent_coef", self.ent_coef)
        limited = self.target_kl is not None
        self.kl_limit = 1.5 * positive("target_kl", self.target_kl) if limited else math.inf
        self.adam = Adam(self.policy.params.size)
        super().set_up()

    def make_critic(self) -> NetworkCritic:
        self.network = self.network_critic(self.schedule)
        return self.network

    def update(self, batch: Batch) -> Report:
        self.observe(batch)
        advantages, targets = self.advantages(batch)
        policy, taken = self.policy, self.policy.decisions_in(batch)

        critic = self.network.learner(targets)
        actor = minibatches.learner(
            policy.model, policy.params, self.adam, self.schedule, advantages
        )
        objective = ClippedObjective(
            policy.head(actor.model.params),
            taken,
            np.ascontiguousarray(batch.log_probs, np.float32),
            self.clip_range,
            self.ent_coef,
            self.kl_limit,
            divergence=np.zeros(1),
            masks=np.empty((BLOCK, taken.mask_size), np.bool_),
            actions=np.empty((BLOCK, policy.action_format.size), taken.actions.dtype),
        )
        data = (self.network.layers, taken.observations, self.schedule, self.network.key)
        minibatches.train(*data, critic, actor, objective)

        self.require_finite(self.network.params, "critic")
        self.move_policy(actor.model.params)
        return {"kl": float(objective.divergence[0])}
