"""Training networks by minibatch Adam in compiled code. An actor and a critic take a core each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.learning.losses import Loss
from fastpg.learning.moves import require_not_diverged
from fastpg.learning.optimizers import Adam
from fastpg.policies.network import Layers
from fastpg.records import BLOCK, Behavior, Trainee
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
        rows=targets.size,
        loss_settings=np.array(loss_settings, np.float32),
        epochs=minibatches.epochs,
        batch_size=minibatches.batch_size,
        rate=float(minibatches.learning_rate),
        max_norm=float(minibatches.max_grad_norm),
        key=key,
        moments=adam.moments(units),
        scratch=model.scratch(workers=0),
        gradient=aligned_empty(params.shape, _FLOAT32),
        order=np.empty(targets.size, np.int64),
        picked_observations=np.empty((BLOCK, model.inputs), np.float32),
    )


def train(*lessons: Lesson) -> None:
    """Run an actor's lesson, a critic's, or both side by side, in that order."""
    first, last = lessons[0], lessons[-1]
    trainees = tuple([lesson.trainee for lesson in lessons])
    passes = _FORWARD_PASSES_PER_STEP * first.trainee.epochs * first.trainee.rows
    threads = threads_for(passes * (first.sample_seconds + last.sample_seconds))
    run = kernel("minibatches.train", first.loss.slope, last.loss.slope)
    run(len(lessons), threads, trainees, first.behavior)
    if last.behavior is None:
        require_not_diverged(last.trainee.model.params, "critic")
