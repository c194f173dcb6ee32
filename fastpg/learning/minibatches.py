"""Training networks by minibatch Adam in compiled code. Each network takes a core."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.learning.losses import Loss
from fastpg.learning.moves import require_not_diverged
from fastpg.learning.optimizers import Adam
from fastpg.policies.base import Policy
from fastpg.policies.network import Layers
from fastpg.records import BLOCK, Behavior, Decisions, Trainee
from fastpg.runtime._arrays import aligned_empty
from fastpg.runtime.arrays import Array
from fastpg.runtime.threads import threads_for

_FLOAT32 = np.dtype(np.float32)
_FORWARD_PASSES_PER_STEP = 3  # a backward pass costs about two forward ones


class Minibatches(NamedTuple):
    """How to go through a batch: `epochs` times, shuffled, in pieces of `batch_size` steps."""

    epochs: int = 10
    batch_size: int = 128
    learning_rate: float = 1e-3
    max_grad_norm: float = math.inf


class Lesson(NamedTuple):
    """One network's training, ready to run. Only an actor's has a `behavior`."""

    trainee: Trainee
    loss: Loss
    sample_seconds: float
    behavior: Behavior | None = None


def make_trainee(
    model: Layers,
    params: Array,
    units: Array,
    adam: Adam,
    minibatches: Minibatches,
    key: int,
    observations: Array,
    targets: Array,
    loss_settings: Sequence[float] = (),
) -> Trainee:
    """The trained parameters will be in `.model.params`; the standard ones given stay as is."""
    trained = aligned_empty(params.shape, _FLOAT32)
    trained[:] = params
    return Trainee(
        model=model.record(trained, differentiable=True),
        size=params.size,
        observations=observations,
        targets=np.ascontiguousarray(targets, np.float32),
        rows=len(observations),
        loss_settings=np.array(loss_settings, np.float32),
        epochs=minibatches.epochs,
        batch_size=minibatches.batch_size,
        rate=float(minibatches.learning_rate),
        max_norm=float(minibatches.max_grad_norm),
        key=key,
        moments=adam.moments(units),
        scratch=model.scratch(workers=0),
        gradient=aligned_empty(params.shape, _FLOAT32),
        order=np.empty(len(observations), np.int64),
        picked_observations=np.empty((BLOCK, model.inputs), np.float32),
    )


def make_behavior(
    policy: Policy,
    trainee: Trainee,
    taken: Decisions,
    log_probs: Array,
    entropy_weight: float = 0.0,
    kl_limit: float = math.inf,
) -> Behavior:
    """What makes the policy's `trainee` an actor."""
    return Behavior(
        head=policy.head(trainee.model.params),
        taken=taken,
        log_probs=np.ascontiguousarray(log_probs, np.float32),
        entropy_weight=entropy_weight,
        kl_limit=kl_limit,
        picked_masks=np.empty((BLOCK, taken.mask_size), np.bool_),
        picked_actions=np.empty((BLOCK, policy.action_format.size), taken.actions.dtype),
    )


def train(*lessons: Lesson) -> None:
    """Run lessons side by side. Only the first may be an actor's; the others share one loss."""
    first, last = lessons[0], lessons[-1]
    trainees = tuple([lesson.trainee for lesson in lessons])
    seconds = sum(
        [each.trainee.epochs * each.trainee.rows * each.sample_seconds for each in lessons]
    )
    run = kernel("minibatches.train", first.loss.slope, last.loss.slope)
    run(len(lessons), threads_for(_FORWARD_PASSES_PER_STEP * seconds), trainees, first.behavior)
    for lesson in lessons:
        if lesson.behavior is None:
            require_not_diverged(lesson.trainee.model.params, "critic")
