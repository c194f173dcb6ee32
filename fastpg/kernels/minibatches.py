"""Epochs of shuffled minibatch Adam, on PPO's clipped objective and on a critic's squared error."""

from typing import Any

import numpy as np

from fastpg.kernels import policy
from fastpg.kernels.optimizers import adam_step, take_over
from fastpg.kernels.policy import backward, forward, predict, recall_actions
from fastpg.kernels.streams import draw, stream_for, uniform64
from fastpg.kernels.workspace import workspace
from fastpg.layouts import BLOCK, ClippedObjective, Decisions, Learner, Scratch, Task, Workspace
from fastpg.simd.elementary import exp, sqrt
from fastpg.simd.inlining import jit, spliced
from fastpg.simd.lanes import (
    LANES,
    broadcast,
    first_lanes,
    lane_sum,
    load,
    minimum,
    multiply_add,
    store,
    where,
)
from fastpg.simd.native import cancelled, copy, copy_short, stack_array
from fastpg.simd.values import Pointer


@jit
def _shuffle(order: Pointer, rows: int, stream: int) -> None:
    for row in range(rows):
        stream, bits = draw(stream)
        other = np.int64(uniform64(bits) * (row + 1))
        order[row] = order[other] if other != row else row
        order[other] = row


@jit
def _standardizer(values: Pointer, picks: Pointer, count: int) -> tuple[float, float]:
    """The mean, and one over the sample standard deviation."""
    if count == 1:
        return 0.0, 1.0
    origin, total, squares = np.float64(values[picks[0]]), 0.0, 0.0
    for index in range(count):
        deviation = values[picks[index]] - origin
        total, squares = total + deviation, squares + deviation * deviation
    variance = abs(squares - total * total / count) / (count - 1)
    return origin + total / count, 1 / (sqrt(variance) + 1e-30)


@jit
def _norm(vector: Pointer, size: int) -> Any:
    squares = broadcast(0, vector)
    for at in range(0, size, LANES):
        part = load(vector + at, first_lanes(size - at))
        squares = multiply_add(part, part, squares)
    return sqrt(lane_sum(squares))


@spliced
def _clipped_block(
    learner: Learner,
    objective: ClippedObjective,
    work: Workspace,
    picks: Pointer,
    count: int,
    advantages: Pointer,
) -> Any:
    """Set the derivatives of the block's summed objective; returns its summed KL estimate."""
    head, taken, behavior = objective.head, objective.taken, stack_array(BLOCK, np.float32)
    for index in range(count):
        row = picks[index]
        behavior[index] = objective.log_probs[row]
        copy_short(
            objective.actions + index * head.size, taken.actions + row * head.size, head.size
        )
        if taken.mask_size:
            mask = taken.masks + row * taken.mask_size
            copy(objective.masks + index * taken.mask_size, mask, taken.mask_size)
    block = Decisions(learner.block, objective.masks, taken.mask_size, objective.actions)
    predict(learner.model, head, work, block, count, True)
    recall_actions(head, work, block.actions, count)

    divergence = broadcast(0, advantages)
    for column in range(0, count, LANES):
        inside = first_lanes(count - column)
        log_ratio = where(inside, policy.log_prob(head, work, column) - load(behavior + column), 0)
        ratio, advantage = exp(log_ratio), load(advantages + column, inside)
        gain = where(advantage > 0, ratio - 1, 1 - ratio)
        weight = where(gain > objective.clip_range, 0, ratio * advantage)
        policy.score(head, work, column, weight, learner.gradient)
        if objective.entropy_weight:
            bonus = where(inside, broadcast(objective.entropy_weight, advantages), 0)
            policy.add_entropy_slope(head, work, column, bonus, learner.gradient)
        divergence += ratio - 1 - log_ratio
    return lane_sum(divergence)


def train(
    task: Task,
    critic: Learner,
    actor: Any,
    objective: Any,
    scratch: Scratch,
    observations: Pointer,
    rows: int,
    epochs: int,
    batch_size: int,
    key: int,
) -> int:
    """Task 0 trains the actor, if there is one, and the last task trains the critic."""
    learner, is_actor = critic, False
    if actor is not None:
        is_actor = task.number == 0
        learner = actor if is_actor else critic
    model, work, targets = learner.model, workspace(scratch, task), stack_array(BLOCK, np.float32)

    take_over(learner.moments, learner.size)
    for at in range(0, learner.size, LANES):
        store(learner.gradient + at, 0, first_lanes(learner.size - at))

    for epoch in range(epochs):
        _shuffle(learner.order, rows, stream_for(key, epoch))
        for minibatch in range((rows + batch_size - 1) // batch_size):
            start = minibatch * batch_size
            size = minimum(batch_size, rows - start)
            mean, scale, divergence = 0.0, 1.0, 0.0
            if is_actor:
                mean, scale = _standardizer(learner.targets, learner.order + start, size)
            for offset in range(0, size, BLOCK):
                if cancelled(task):
                    return 0
                picks, count = learner.order + (start + offset), minimum(BLOCK, size - offset)
                for index in range(count):
                    targets[index] = (learner.targets[picks[index]] - mean) * scale
                    source = observations + picks[index] * model.inputs
                    copy_short(learner.block + index * model.inputs, source, model.inputs)
                if not is_actor:
                    forward(model, work, learner.block, count, True)
                    for column in range(0, count, LANES):
                        store(
                            work.delta + column,
                            load(targets + column) - load(work.outputs + column),
                        )
                elif objective is not None:
                    divergence += _clipped_block(learner, objective, work, picks, count, targets)
                backward(model, work, count, learner.gradient)

            if objective is not None and is_actor:
                objective.divergence[0] = divergence / size
                if divergence / size > objective.divergence_limit:
                    return 0
            norm = _norm(learner.gradient, learner.size) / size
            shrink = minimum(learner.max_norm / (norm + 1e-6), 1.0) / size
            adam_step(
                model.params, learner.gradient, learner.moments, learner.size, learner.rate, shrink
            )
    return 0
