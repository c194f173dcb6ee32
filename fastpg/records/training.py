"""Optimisers and minibatch training."""

from typing import NamedTuple

from fastpg.records.heads import AnyHead
from fastpg.records.launch import Buffer
from fastpg.records.policies import Decisions, Network, Scratch

QUEUE_WORDS = 32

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
    """A model that is trained in place, with its data and its settings."""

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


class Desk(NamedTuple):
    """How threads share the work on one trainee, and the memory in which they do it."""

    add_gradient: int  # the address of a bound kernel that takes a `Portion`
    standardizes: bool  # the targets, within each minibatch
    kl_limit: float
    parts: int  # of each minibatch's rows, each with a gradient of its own
    slices: int  # of the parameters, which are summed and stepped apart
    seats: int  # how many threads it can keep busy
    queue: Buffer
    order: Buffer  # of the rows in this epoch
    standardizers: Buffer  # for each minibatch, its targets' mean and one over their s.d.
    gradients: Buffer  # for each part, padded to whole vectors; the first receives their sum
    divergences: Buffer  # for each part
    squares: Buffer  # of the gradient, for each slice


class Portion(NamedTuple):
    """Some rows of a minibatch, and where to add their gradient and their KL estimates."""

    rows: Buffer
    size: int
    mean: float
    scale: float
    gradient: Buffer
    divergence: Buffer


class Examples(NamedTuple):
    """What a loss needs of a `Trainee`, and working memory for each thread."""

    observations: Buffer
    targets: Buffer
    rows: int
    loss_settings: Buffer
    scratch: Scratch
    picked: Buffer  # observations


class Behavior(NamedTuple):
    """What an actor needs besides: what was done at each step, and how likely it was then."""

    head: AnyHead
    taken: Decisions
    log_probs: Buffer
    entropy_weight: float
    kl_limit: float
