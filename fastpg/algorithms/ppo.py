"""Proximal policy optimisation."""

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fastpg.algorithms.actor_critic import DeepActorCritic
from fastpg.data.batch import Batch
from fastpg.learning.actor import MinibatchActor
from fastpg.learning.losses import Loss, clipped_surrogate
from fastpg.learning.minibatches import Minibatches
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import non_negative, positive, whole_number
from fastpg.training.algorithm import Report
from fastpg.training.options import Option, Real, optional
from fastpg.training.schedules import Linear

_TARGET_KL_MARGIN = 1.5  # as in Stable-Baselines3, so that the option means the same
# Long strides pay early on. Later they mostly shake a policy that is already good.
_KL_PER_UPDATE = Linear(0.015, 0.005, steps=1_000_000)


class _MinibatchSize(Option[int]):
    """Unless it is given, it grows as the default batch does."""

    def current(self, kept: Any, owner: Any) -> int:
        return int(kept or 256 * owner.batch_growth)


class PPO(DeepActorCritic, name="ppo"):
    """Proximal policy optimisation (Schulman et al., 2017).

    Options mean what they do in Stable-Baselines3, except that the actor and the critic are trained
    apart. See `Agent` for the methods.

    A subclass may replace `loss(log_ratio, advantage, ...)`, a NumPy function of one sample. Its
    further arguments are filled from the agent's attributes of the same names.

    Examples
    --------
    >>> agent = fastpg.PPO("CartPole-v1", hidden=(32, 32), seed=0)
    >>> _ = agent.learn(steps=100_000)
    >>> bool(agent.evaluate(deterministic=True, seed=0).mean() > 475)
    True
    """

    batch_size: Option[int] = _MinibatchSize(
        None,  # type: ignore[arg-type]
        "Steps in a minibatch; by default 256, or 2,048 for the average reward.",
        optional(whole_number),  # type: ignore[arg-type]
    )
    n_epochs: Option[int] = Option(10, "Passes over each batch.")
    learning_rate: Real[float] = Real(1e-3, "Adam's largest step size.", non_negative)
    kl_per_update: Real[float | None] = Real(
        _KL_PER_UPDATE,  # type: ignore[arg-type]
        "The actor's step size falls to keep updates near this KL; None keeps it fixed.",
        optional(positive),
    )
    clip_range: Real[float] = Real(
        0.2,
        "How far a probability ratio may move from 1 and still gain.",
        functools.partial(non_negative, infinite=True),
    )
    ent_coef: Real[float] = Real(0.0, "The weight of a bonus for entropy.", non_negative)
    max_grad_norm: Real[float] = Real(
        0.5,
        "Bounds the actor's gradient, and the critic's, each on its own.",
        functools.partial(positive, infinite=True),
    )
    target_kl: Real[float | None] = Real(
        None, "Stop the actor's epochs once its KL is 1.5 times this.", optional(positive)
    )

    loss: ClassVar[Callable[..., Array]] = staticmethod(clipped_surrogate)

    def set_up(self) -> None:
        super().set_up()
        loss = Loss(self.loss, leading=("log_ratio", "advantage"))
        self.actor = MinibatchActor(self.policy, loss, seed=self.key)

    def update(self, batch: Batch) -> Report:
        advantages, targets = self.advantages(batch)
        epochs = Minibatches(self.n_epochs, self.batch_size, self.learning_rate, self.max_grad_norm)
        # On the average reward's noisy advantages, a quick actor learns quirks of rare states.
        slowdown = self.batch_growth if self.kl_per_update else 1
        move = self.actor.train(
            batch,
            advantages,
            epochs._replace(learning_rate=self.learning_rate / slowdown),
            [getattr(self, name) for name in self.actor.loss.setting_names],
            entropy_weight=self.ent_coef,
            kl_aim=self.kl_per_update,
            kl_limit=_TARGET_KL_MARGIN * (self.target_kl or math.inf),
            beside=self.value_function.lessons(batch, targets, epochs),
        )
        clipped = np.abs(np.expm1(move.log_ratios)) > self.clip_range
        share = np.count_nonzero(clipped) / len(batch)
        return {"kl": move.kl, "step_size": move.rate, "clip_fraction": share}
