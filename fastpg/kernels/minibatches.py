"""Epochs of shuffled minibatch Adam, on the losses that it is given."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastpg.compiler.simd.decorators import inline, jit, spliced
from fastpg.compiler.simd.elementary import exp, sqrt
from fastpg.compiler.simd.lanes import (
    LANES,
    Lanes,
    broadcast,
    clip,
    first_lanes,
    lane_sum,
    load,
    minimum,
    multiply_add,
    store,
    where,
)
from fastpg.compiler.simd.memory import cancelled, copy, copy_short, stack_array
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels import policy
from fastpg.kernels.formulas import evaluate
from fastpg.kernels.optimizers import adam_step, take_over
from fastpg.kernels.policy import backward, forward, predict, recall_actions
from fastpg.kernels.streams import draw, stream_for, uniform64
from fastpg.kernels.workspace import workspace
from fastpg.records import BLOCK, Behavior, Decisions, Formula, Task, Trainee, Workspace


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
def _norm(vector: Pointer, units: Pointer, size: int) -> Any:
    squares = broadcast(0, vector)
    for at in range(0, size, LANES):
        inside = first_lanes(size - at)
        part = load(vector + at, inside) * load(units + at, inside)
        squares = multiply_add(part, part, squares)
    return sqrt(lane_sum(squares))


def train(actor_slope: Formula, critic_slope: Formula) -> Callable[..., int]:
    """The kernel for these derivatives of an actor's loss and of a critic's."""
    actors_pull, critics_pull = (inline(_downhill(slope)) for slope in (actor_slope, critic_slope))

    @spliced
    def actors_block(
        actor: Trainee,
        behavior: Behavior,
        work: Workspace,
        picks: Pointer,
        count: int,
        advantages: Pointer,
    ) -> Any:
        """Set `work.delta` for these rows, and return the sum of their KL estimates."""
        head, old_log_probs = behavior.head, stack_array(BLOCK, np.float32)
        block = _pick_decisions(actor, behavior, picks, count, old_log_probs)
        predict(actor.model, head, work, block, count, True)
        recall_actions(head, work, block.actions, count)
        kl = broadcast(0, advantages)
        for column in range(0, count, LANES):
            inside, log_prob = first_lanes(count - column), policy.log_prob(head, work, column)
            log_ratio = where(inside, log_prob - load(old_log_probs + column), 0)
            pull = actors_pull(log_ratio, load(advantages + column, inside), actor.loss_settings)
            policy.score(head, work, column, where(inside, pull, 0), actor.gradient)
            if behavior.entropy_weight:
                bonus = where(inside, broadcast(behavior.entropy_weight, advantages), 0)
                policy.add_entropy_slope(head, work, column, bonus, actor.gradient)
            kl += exp(log_ratio) - 1 - log_ratio
        return lane_sum(kl)

    def run(task: Task, trainees: tuple[Trainee, ...], behavior: Behavior | None) -> int:
        """Each task trains one of the `trainees`. An actor is first, with `behavior`."""
        trainee = trainees[clip(task.number, 0, len(trainees) - 1)]  # so that it cannot raise
        is_actor = behavior is not None and task.number == 0
        model, rows, batch_size = trainee.model, trainee.rows, trainee.batch_size
        work, targets = workspace(trainee.scratch, task), stack_array(BLOCK, np.float32)
        take_over(trainee.moments, trainee.size)
        for at in range(0, trainee.size, LANES):
            store(trainee.gradient + at, 0, first_lanes(trainee.size - at))

        for epoch in range(trainee.epochs):
            _shuffle(trainee.order, rows, stream_for(trainee.key, epoch))
            for minibatch in range((rows + batch_size - 1) // batch_size):
                start = minibatch * batch_size
                size = minimum(batch_size, rows - start)
                mean, scale, kl = 0.0, 1.0, 0.0
                if is_actor:
                    mean, scale = _standardizer(trainee.targets, trainee.order + start, size)
                for offset in range(0, size, BLOCK):
                    if cancelled(task):
                        return 0
                    picks, count = trainee.order + (start + offset), minimum(BLOCK, size - offset)
                    picked = trainee.picked_observations
                    for index in range(count):
                        source = trainee.observations + picks[index] * model.inputs
                        copy_short(picked + index * model.inputs, source, model.inputs)
                    if not is_actor:
                        forward(model, work, picked, count, True)
                        for output in range(model.outputs):
                            for index in range(count):
                                targets[index] = trainee.targets[output * rows + picks[index]]
                            for column in range(0, count, LANES):
                                at, target = output * BLOCK + column, load(targets + column)
                                value = load(work.outputs + at)
                                pull = critics_pull(value, target, trainee.loss_settings)
                                store(work.delta + at, pull)
                    elif behavior is not None:
                        for index in range(count):
                            targets[index] = (trainee.targets[picks[index]] - mean) * scale
                        kl += actors_block(trainee, behavior, work, picks, count, targets)
                    backward(model, work, count, trainee.gradient)

                if behavior is not None and kl / size > behavior.kl_limit:
                    return 0
                gradient, moments = trainee.gradient, trainee.moments
                norm = _norm(gradient, moments.units, trainee.size) / size
                shrink = minimum(trainee.max_norm / (norm + 1e-6), 1.0) / size
                adam_step(model.params, gradient, moments, trainee.size, trainee.rate, shrink)
        return 0

    return run


def _downhill(slope: Formula) -> Callable[[Lanes, Lanes, Pointer], Lanes]:
    def pull(variable: Lanes, target: Lanes, settings: Pointer) -> Lanes:
        return -evaluate(slope, variable, target, settings)

    return pull


@spliced
def _pick_decisions(
    actor: Trainee, behavior: Behavior, picks: Pointer, count: int, log_probs: Pointer
) -> Decisions:
    """Gather these rows' masks, actions and log-probabilities, beside their observations."""
    taken, masks, actions = behavior.taken, behavior.picked_masks, behavior.picked_actions
    size, mask_size = behavior.head.size, taken.mask_size
    for index in range(count):
        row = picks[index]
        log_probs[index] = behavior.log_probs[row]
        copy_short(actions + index * size, taken.actions + row * size, size)
        if mask_size:
            copy(masks + index * mask_size, taken.masks + row * mask_size, mask_size)
    return Decisions(actor.picked_observations, masks, mask_size, actions)
