"""Training networks by minibatch Adam in compiled code, on every core."""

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
from fastpg.records import BLOCK, QUEUE_WORDS, Behavior, Decisions, Desk, Trainee
from fastpg.runtime._arrays import aligned_empty
from fastpg.runtime.arrays import Array
from fastpg.runtime.threads import threads_for

_FLOAT32 = np.dtype(np.float32)
_FORWARD_PASSES_PER_STEP = 3  # a backward pass costs about two forward ones
# Each part of a minibatch costs a pass over the parameters, so parts are small only while few.
_SMALLEST_PART, _USUAL_PART, _FEW_PARTS, _MOST_PARTS = 128, 512, 4, 32
_SMALLEST_SLICE = 2048  # parameters
_SECONDS_PER_HAND_OVER = 30e-6  # with less to do, a thread costs as much as it saves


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
    model: Layers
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
    rows = min(minibatches.batch_size, len(observations))
    parts = min(rows // _SMALLEST_PART, max(rows // _USUAL_PART, _FEW_PARTS), _MOST_PARTS) or 1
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
        parts=parts,
        slices=min(parts, math.ceil(params.size / _SMALLEST_SLICE)),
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
    )


def train(*lessons: Lesson) -> None:
    """Run lessons side by side. Only the first may be an actor's; the others share one loss."""
    first, last = lessons[0], lessons[-1]
    trainees = tuple([lesson.trainee for lesson in lessons])
    seconds = sum([t.epochs * t.rows * model.sample_seconds for t, _, model, _ in lessons])
    seats = [_threads_kept_busy(lesson) for lesson in lessons]
    threads = min(threads_for(_FORWARD_PASSES_PER_STEP * seconds), sum(seats))
    desks = tuple([_desk(*each, threads) for each in zip(lessons, seats, strict=True)])
    run = kernel("minibatches.train", first.loss.slope, last.loss.slope)
    run(threads, threads, trainees, desks, first.behavior)
    for lesson in lessons:
        if lesson.behavior is None:
            require_not_diverged(lesson.trainee.model.params, "critic")


def _threads_kept_busy(lesson: Lesson) -> int:
    trainee = lesson.trainee
    minibatch = min(trainee.batch_size, trainee.rows) * lesson.model.sample_seconds
    worthwhile = int(_FORWARD_PASSES_PER_STEP * minibatch / _SECONDS_PER_HAND_OVER)
    return min(trainee.parts, worthwhile) or 1


def _desk(lesson: Lesson, seats: int, threads: int) -> Desk:
    trainee = lesson.trainee
    gradients = aligned_empty((trainee.parts, -(-trainee.size // 16) * 16), _FLOAT32)
    gradients.fill(0)
    decision_size = 0
    if behavior := lesson.behavior:
        decision_size = (
            behavior.taken.mask_size + behavior.head.size * behavior.taken.actions.itemsize
        )
    return Desk(
        queue=np.zeros(QUEUE_WORDS, np.int64),
        seats=seats,
        scratch=lesson.model.scratch(threads),
        picked_observations=np.empty((threads, BLOCK, lesson.model.inputs), np.float32),
        picked_decisions=np.empty((threads, BLOCK, decision_size), np.uint8),
        order=np.empty(trainee.rows, np.int64),
        standardizers=np.empty((trainee.rows // trainee.batch_size + 1, 2)),
        gradients=gradients,
        divergences=np.empty(trainee.parts),
        squares=np.empty(trainee.slices),
    )
