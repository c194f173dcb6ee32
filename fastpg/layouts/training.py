"""Optimisers and minibatch training."""

from typing import Any, NamedTuple

from fastpg.layouts.launch import Buffer
from fastpg.layouts.policies import Decisions


class Moments(NamedTuple):
    """Adam's running averages of the gradient, of its square, and of 1.

    A kernel starts by copying the `old` ones, on the core that is to work on them.
    """

    first: Buffer
    second: Buffer
    old: tuple[Buffer, Buffer]
    weights: Buffer
    second_decay: float
    epsilon: float


class Learner(NamedTuple):
    """A model that is trained in place on one of `targets` per sample, and its working memory."""

    model: Any
    size: int
    gradient: Buffer
    moments: Moments
    rate: float
    max_norm: float
    targets: Buffer
    order: Buffer
    block: Buffer


class ClippedObjective(NamedTuple):
    """What PPO's actor needs besides. `divergence` receives the last minibatch's KL estimate."""

    head: Any
    taken: Decisions
    log_probs: Buffer
    clip_range: float
    entropy_weight: float
    divergence_limit: float
    divergence: Buffer
    masks: Buffer
    actions: Buffer
