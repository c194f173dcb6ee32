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
from fastpg.records import (
    BLOCK,
    LANES,
    QUEUE_WORDS,
    Behavior,
    Decisions,
    Desk,
    Examples,
    Portion,
    Trainee,
)
from fastpg.runtime._arrays import address_of, aligned_empty
from fastpg.runtime.arrays import Array
from fastpg.runtime.threads import threads_for

_FLOAT32 = np.dtype(np.float32)
_ANY_PORTION = Portion(np.zeros(0, np.int64), 0, 0.0, 0.0, np.zeros(0, _FLOAT32), np.zeros(0))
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
    """Run lessons side by side."""
    seconds = sum([t.epochs * t.rows * model.sample_seconds for t, _, model, _ in lessons])
    cuts = [_cuts(lesson) for lesson in lessons]
    wanted = sum([seats for _, _, seats in cuts])
    threads = min(threads_for(_FORWARD_PASSES_PER_STEP * seconds), wanted)
    held = [_bound(lesson, *cut, threads) for lesson, cut in zip(lessons, cuts, strict=True)]
    trainings = np.array([address_of(training) for training, _ in held], np.int64)
    kernel("minibatches.train_all")(threads, threads, trainings, len(lessons))
    for lesson in lessons:
        if lesson.behavior is None:
            require_not_diverged(lesson.trainee.model.params, "critic")


def _cuts(lesson: Lesson) -> tuple[int, int, int]:
    """A `Desk`'s parts, slices and seats. The first two decide the bits, so follow sizes alone."""
    rows = min(lesson.trainee.batch_size, lesson.trainee.rows)
    parts = min(rows // _SMALLEST_PART, max(rows // _USUAL_PART, _FEW_PARTS), _MOST_PARTS) or 1
    seconds = _FORWARD_PASSES_PER_STEP * rows * lesson.model.sample_seconds
    seats = min(parts, int(seconds / _SECONDS_PER_HAND_OVER)) or 1
    return parts, min(parts, math.ceil(lesson.trainee.size / _SMALLEST_SLICE)), seats


def _bound(
    lesson: Lesson, parts: int, slices: int, seats: int, threads: int
) -> tuple[Array, tuple[object, ...]]:
    """The lesson's training as a bound kernel, and the memory that must outlive it."""
    trainee, loss, model, behavior = lesson
    picked = np.empty((threads * BLOCK, model.inputs), np.float32)
    data = trainee.observations, trainee.targets, trainee.rows, trainee.loss_settings
    arguments: tuple[object, ...] = trainee.model, Examples(*data, model.scratch(threads), picked)
    if behavior:
        _, masks, mask_size, actions = behavior.taken
        masks = np.empty((len(picked), mask_size), masks.dtype)
        actions = np.empty((len(picked), behavior.head.size), actions.dtype)
        arguments += behavior, Decisions(picked, masks, mask_size, actions)
    name = "losses.actors_gradient" if behavior else "losses.critics_gradient"
    add_gradient = kernel(name, loss.slope).bound(_ANY_PORTION, *arguments)
    gradients = aligned_empty((parts, LANES * math.ceil(trainee.size / LANES)), _FLOAT32)
    gradients.fill(0)
    desk = Desk(
        add_gradient=address_of(add_gradient),
        standardizes=behavior is not None,
        kl_limit=float(behavior.kl_limit) if behavior else math.inf,
        parts=parts,
        slices=slices,
        seats=seats,
        queue=np.zeros(QUEUE_WORDS, np.int64),
        order=np.empty(trainee.rows, np.int64),
        standardizers=np.empty((trainee.rows // trainee.batch_size + 1, 2)),
        gradients=gradients,
        divergences=np.empty(parts),
        squares=np.empty(slices),
    )
    return kernel("minibatches.train").bound(trainee, desk), (arguments, add_gradient, desk)
