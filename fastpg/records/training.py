"""Optimisers and minibatch training."""

from typing import NamedTuple

from fastpg.records.heads import AnyHead
from fastpg.records.launch import Buffer
from fastpg.records.policies import Decisions, Network, Scratch

# A number, or the name of an operation followed by its operands. ("input", i) is argument i.
type Formula = float | tuple[str, *tuple[Formula, ...]]


class Moments(NamedTuple):
    """Adam's running averages of the gradient, of its square, and of 1.

    A kernel starts by copying the `old` ones, on the core that is to work on them.
    """

    first: Buffer
    second: Buffer
    old: tuple[Buffer, Buffer]
    weights: Buffer
    units: Buffer  # of the parameters: gradients and steps are measured in them
    second_decay: float
    epsilon: float


class Trainee(NamedTuple):
    """A model that is trained in place, with its data, its settings and its working memory."""

    model: Network
    size: int  # of the parameters, which may go on past the model's own
    observations: Buffer
    targets: Buffer  # [outputs, rows]; for an actor, one row of advantages
    rows: int
    loss_settings: Buffer
    epochs: int
    batch_size: int
    rate: float
    max_norm: float
    key: int  # seeds the shuffling
    moments: Moments
    scratch: Scratch
    gradient: Buffer
    order: Buffer
    picked_observations: Buffer


class Behavior(NamedTuple):
    """What an actor needs besides: what was done at each step, and how likely it was then."""

    head: AnyHead
    taken: Decisions
    log_probs: Buffer
    entropy_weight: float
    kl_limit: float
    picked_masks: Buffer
    picked_actions: Buffer
