"""Epochs of shuffled minibatch Adam, on the losses that it is given.

An epoch is a queue: a shuffle, and then for each minibatch the gradient of each part of its rows,
the sum of those over each slice of the parameters, and Adam's step on each slice. The cuts depend
only on sizes, so the bits are the same whichever threads do the work.
"""

import math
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
from fastpg.compiler.simd.memory import cancelled, copy, copy_short, stack_array, viewed_as
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels import policy, queue
from fastpg.kernels.formulas import evaluate
from fastpg.kernels.optimizers import adam_step, count_step, take_over
from fastpg.kernels.policy import backward, forward, predict, recall_actions
from fastpg.kernels.streams import draw, stream_for, uniform64
from fastpg.kernels.workspace import padded, workspace
from fastpg.records import BLOCK, Behavior, Decisions, Desk, Formula, Task, Trainee, Workspace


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
def _begin_epoch(trainee: Trainee, desk: Desk, epoch: int, is_actor: bool) -> None:
    rows, batch_size, standardizers = trainee.rows, trainee.batch_size, desk.standardizers
    if epoch == 0:
        take_over(trainee.moments, trainee.size)
    _shuffle(desk.order, rows, stream_for(trainee.key, epoch))
    if not is_actor:
        return
    for minibatch in range((rows + batch_size - 1) // batch_size):
        start = minibatch * batch_size
        size = minimum(batch_size, rows - start)
        mean, scale = _standardizer(trainee.targets, desk.order + start, size)
        standardizers[2 * minibatch], standardizers[2 * minibatch + 1] = mean, scale


@inline
def _cut(size: int, unit: int, index: int, count: int) -> tuple[int, int]:
    """One of `count` ranges that cover `size`, and that start at multiples of `unit`."""
    units = (size + unit - 1) // unit
    return units * index // count * unit, minimum(units * (index + 1) // count * unit, size)


@jit
def _total(numbers: Pointer[float], count: int) -> float:
    total = 0.0
    for index in range(count):
        total += numbers[index]
    return total


@jit
def _sum_parts(trainee: Trainee, desk: Desk, index: int) -> None:
    """Move a slice of every part's gradient into the first's."""
    start, stop = _cut(trainee.size, LANES, index, trainee.slices)
    squares = broadcast(0, desk.gradients)
    for at in range(start, stop, LANES):
        total = load(desk.gradients + at)
        for part in range(1, trainee.parts):
            entries = desk.gradients + (part * padded(trainee.size) + at)
            total += load(entries)
            store(entries, 0)
        store(desk.gradients + at, total)
        in_units = total * load(trainee.moments.units + at, first_lanes(stop - at))
        squares = multiply_add(in_units, in_units, squares)
    desk.squares[index] = lane_sum(squares)
    if index == 0:
        count_step(trainee.moments)


@spliced
def _step(trainee: Trainee, desk: Desk, index: int, rows: int) -> None:
    start, stop = _cut(trainee.size, LANES, index, trainee.slices)
    norm = sqrt(_total(desk.squares, trainee.slices)) / rows
    shrink = minimum(trainee.max_norm / (norm + 1e-6), 1.0) / rows
    params = trainee.model.params
    adam_step(params, desk.gradients, trainee.moments, start, stop, trainee.rate, shrink)


def train(actor_slope: Formula, critic_slope: Formula) -> Callable[..., int]:
    """The kernel for these derivatives of an actor's loss and of a critic's."""
    actors_pull, critics_pull = (inline(_downhill(slope)) for slope in (actor_slope, critic_slope))

    @spliced
    def actors_block(
        actor: Trainee,
        behavior: Behavior,
        work: Workspace,
        block: Decisions,
        count: int,
        old_log_probs: Pointer,
        advantages: Pointer,
        gradient: Pointer,
    ) -> Any:
        """Set `work.delta` for these rows, and return the sum of their KL estimates."""
        head = behavior.head
        predict(actor.model, head, work, block, count, True)
        recall_actions(head, work, block.actions, count)
        kl = broadcast(0, advantages)
        for column in range(0, count, LANES):
            inside, log_prob = first_lanes(count - column), policy.log_prob(head, work, column)
            log_ratio = where(inside, log_prob - load(old_log_probs + column), 0)
            pull = actors_pull(log_ratio, load(advantages + column, inside), actor.loss_settings)
            policy.score(head, work, column, where(inside, pull, 0), gradient)
            if behavior.entropy_weight:
                bonus = where(inside, broadcast(behavior.entropy_weight, advantages), 0)
                policy.add_entropy_slope(head, work, column, bonus, gradient)
            kl += exp(log_ratio) - 1 - log_ratio
        return lane_sum(kl)

    @jit
    def add_gradient(
        task: Task,
        trainee: Trainee,
        desk: Desk,
        behavior: Behavior | None,
        is_actor: bool,
        minibatch: int,
        size: int,
        part: int,
    ) -> None:
        model, work, kl = trainee.model, workspace(desk.scratch, task), 0.0
        targets, old_log_probs = stack_array(BLOCK, np.float32), stack_array(BLOCK, np.float32)
        gradient = desk.gradients + part * padded(trainee.size)
        picked = desk.picked_observations + task.worker * BLOCK * model.inputs
        start, stop = _cut(size, BLOCK, part, trainee.parts)
        for offset in range(start, stop, BLOCK):
            if cancelled(task):
                break
            picks = desk.order + (minibatch * trainee.batch_size + offset)
            count = minimum(BLOCK, stop - offset)
            for index in range(count):
                source = trainee.observations + picks[index] * model.inputs
                copy_short(picked + index * model.inputs, source, model.inputs)
            if not is_actor:
                forward(model, work, picked, count, True)
                for output in range(model.outputs):
                    for index in range(count):
                        targets[index] = trainee.targets[output * trainee.rows + picks[index]]
                    for column in range(0, count, LANES):
                        at, target = output * BLOCK + column, load(targets + column)
                        pull = critics_pull(load(work.outputs + at), target, trainee.loss_settings)
                        store(work.delta + at, pull)
            elif behavior is not None:
                mean, scale = (
                    desk.standardizers[2 * minibatch],
                    desk.standardizers[2 * minibatch + 1],
                )
                for index in range(count):
                    targets[index] = (trainee.targets[picks[index]] - mean) * scale
                masks, mask_size, actions = _pick_decisions(
                    task, desk, behavior, picks, count, old_log_probs
                )
                block = Decisions(picked, masks, mask_size, actions)
                kl += actors_block(
                    trainee, behavior, work, block, count, old_log_probs, targets, gradient
                )
            backward(model, work, count, gradient)
        desk.divergences[part] = kl

    @jit
    def work_through(
        task: Task, trainee: Trainee, desk: Desk, behavior: Behavior | None, is_actor: bool
    ) -> None:
        parts, slices, batch_size = trainee.parts, trainee.slices, trainee.batch_size
        per_minibatch = parts + 2 * slices
        per_epoch = 1 + (trainee.rows + batch_size - 1) // batch_size * per_minibatch
        while not cancelled(task):
            item = queue.next_item(desk.queue)
            epoch, place = item // per_epoch, item % per_epoch
            if epoch >= trainee.epochs and item:  # even with no epoch, the moments are taken over
                break
            minibatch, stage = (place - 1) // per_minibatch, (place - 1) % per_minibatch
            index = 0 if place == 0 else stage if stage < parts else (stage - parts) % slices
            if queue.finished_items(desk.queue) < item - index or not queue.claim(desk.queue, item):
                continue
            size = minimum(batch_size, trainee.rows - minibatch * batch_size)
            if place == 0:
                _begin_epoch(trainee, desk, epoch, is_actor)
            elif stage < parts:
                add_gradient(task, trainee, desk, behavior, is_actor, minibatch, size, index)
            elif stage >= parts + slices:
                _step(trainee, desk, index, size)
            elif _total(desk.divergences, parts) / size > _kl_limit(behavior):
                queue.drop_the_rest(desk.queue)
            else:
                _sum_parts(trainee, desk, index)
            queue.finish(desk.queue)

    def run(
        task: Task,
        trainees: tuple[Trainee, ...],
        desks: tuple[Desk, ...],
        behavior: Behavior | None,
    ) -> int:
        """Each task starts on another trainee, and then helps with the rest. An actor is first."""
        for turn in range(len(trainees)):
            number = (task.number + turn) % len(trainees)
            number = clip(number, 0, len(trainees) - 1)  # so that indexing cannot raise
            if queue.take_seat(desks[number].queue, desks[number].seats):
                work_through(
                    task, trainees[number], desks[number], behavior, _acts(behavior, number)
                )
        return 0

    return run


@inline
def _acts(behavior: Behavior | None, number: int) -> bool:
    return number == (-1 if behavior is None else 0)


@inline
def _kl_limit(behavior: Behavior | None) -> float:
    return math.inf if behavior is None else behavior.kl_limit


def _downhill(slope: Formula) -> Callable[[Lanes, Lanes, Pointer], Lanes]:
    def pull(variable: Lanes, target: Lanes, settings: Pointer) -> Lanes:
        return -evaluate(slope, variable, target, settings)

    return pull


@inline
def _decision_size(behavior: Behavior) -> int:
    return behavior.taken.mask_size + behavior.head.size * behavior.taken.actions.itemsize


@spliced
def _pick_decisions(
    task: Task, desk: Desk, behavior: Behavior, picks: Pointer, count: int, log_probs: Pointer
) -> tuple[Pointer, int, Pointer]:
    """Gather these rows' masks, actions and log-probabilities."""
    taken, size, mask_size = behavior.taken, behavior.head.size, behavior.taken.mask_size
    masks = desk.picked_decisions + task.worker * BLOCK * _decision_size(behavior)
    actions = viewed_as(masks + BLOCK * mask_size, taken.actions)
    for index in range(count):
        row = picks[index]
        log_probs[index] = behavior.log_probs[row]
        copy_short(actions + index * size, taken.actions + row * size, size)
        if mask_size:
            copy(masks + index * mask_size, taken.masks + row * mask_size, mask_size)
    return masks, mask_size, actions
