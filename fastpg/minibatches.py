"""Training networks by minibatch Adam in compiled code. An actor and a critic take a core each."""

from typing import Any, NamedTuple

import numpy as np

from fastpg.layouts import BLOCK, ClippedObjective, Learner
from fastpg.models import Layers
from fastpg.optimizers import Adam
from fastpg.runtime._arrays import aligned_empty
from fastpg.runtime.arrays import Array
from fastpg.runtime.cache import kernel
from fastpg.runtime.threads import threads_for

_FLOAT32 = np.dtype(np.float32)


class Schedule(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    max_grad_norm: float


def learner(model: Any, params: Array, adam: Adam, schedule: Schedule, targets: Array) -> Learner:
    """The trained parameters will be in `.model.params`; those passed in stay as they are."""
    trained, gradient = aligned_empty(params.shape, _FLOAT32), aligned_empty(params.shape, _FLOAT32)
    trained[:] = params
    return Learner(
        model.record(trained, differentiable=True),
        params.size,
        gradient,
        adam.moments(),
        schedule.learning_rate,
        schedule.max_grad_norm,
        np.ascontiguousarray(targets, np.float32),
        np.empty(targets.size, np.int64),
        np.empty((BLOCK, model.inputs), np.float32),
    )


def train(
    layers: Layers,
    observations: Array,
    schedule: Schedule,
    key: int,
    critic: Learner,
    actor: Learner | None = None,
    objective: ClippedObjective | None = None,
) -> None:
    """`layers` are the critic's, which are as large as the actor's apart from their outputs."""
    rows, tasks = len(observations), 1 if actor is None else 2
    threads = min(threads_for(6 * schedule.epochs * rows * layers.sample_seconds), tasks)
    scratch = layers.scratch(threads, outputs=actor.model.outputs if actor else 1)
    arguments = (observations, rows, schedule.epochs, schedule.batch_size, key)
    kernel("minibatches.train")(tasks, threads, critic, actor, objective, scratch, *arguments)
