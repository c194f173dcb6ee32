"""Epochs of shuffled minibatch Adam.

An epoch is a queue: a shuffle, and then for each minibatch the gradient of each part of its rows,
the sum of those over each slice of the parameters, and Adam's step on each slice. The cuts depend
only on sizes, so the bits are the same whichever threads do the work.
"""

import numpy as np

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.elementary import sqrt
from fastpg.compiler.simd.lanes import (
    LANES,
    broadcast,
    first_lanes,
    lane_sum,
    load,
    minimum,
    multiply_add,
    store,
)
from fastpg.compiler.simd.memory import call_bound, cancelled, record_of
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels import queue
from fastpg.kernels.optimizers import adam_step, count_step, take_over
from fastpg.kernels.streams import draw, stream_for, uniform64
from fastpg.kernels.workspace import padded
from fastpg.records import BLOCK, Desk, Portion, Task, Trainee


def train_all(task: Task, trainings: Pointer[int], count: int) -> int:
    """Each task starts on another of these bound `train`s, and then helps with the rest."""
    for turn in range(count):
        call_bound(trainings[(task.number + turn) % count], (task,))
    return 0


def train(task: Task, trainee: Trainee, desk: Desk) -> int:
    parts, slices, batch_size = desk.parts, desk.slices, trainee.batch_size
    per_minibatch = parts + 2 * slices
    per_epoch = 1 + (trainee.rows + batch_size - 1) // batch_size * per_minibatch
    if not queue.take_seat(desk.queue, desk.seats):
        return 0
    while not cancelled(task):
        item = queue.next_item(desk.queue)
        epoch, place = item // per_epoch, item % per_epoch
        if epoch >= trainee.epochs or item >= queue.DROPPED:
            break
        minibatch, stage = (place - 1) // per_minibatch, (place - 1) % per_minibatch
        index = 0 if place == 0 else stage if stage < parts else (stage - parts) % slices
        if queue.finished_items(desk.queue) < item - index or not queue.claim(desk.queue, item):
            continue
        size = minimum(batch_size, trainee.rows - minibatch * batch_size)
        if place == 0:
            _begin_epoch(trainee, desk, epoch)
        elif stage < parts:
            _add_gradient(task, trainee, desk, minibatch, size, index)
        elif stage >= parts + slices:
            _step(trainee, desk, index, size)
        elif _total(desk.divergences, parts) / size > desk.kl_limit:
            queue.drop_the_rest(desk.queue)
        else:
            _sum_parts(trainee, desk, index)
        queue.finish(desk.queue)
    return 0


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
def _begin_epoch(trainee: Trainee, desk: Desk, epoch: int) -> None:
    rows, batch_size, standardizers = trainee.rows, trainee.batch_size, desk.standardizers
    if epoch == 0:
        take_over(trainee.moments, trainee.size)
    _shuffle(desk.order, rows, stream_for(trainee.key, epoch))
    if not desk.standardizes:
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
    start, stop = _cut(trainee.size, LANES, index, desk.slices)
    squares = broadcast(0, desk.gradients)
    for at in range(start, stop, LANES):
        total = load(desk.gradients + at)
        for part in range(1, desk.parts):
            entries = desk.gradients + (part * padded(trainee.size) + at)
            total += load(entries)
            store(entries, 0)
        store(desk.gradients + at, total)
        in_units = total * load(trainee.moments.units + at, first_lanes(stop - at))
        squares = multiply_add(in_units, in_units, squares)
    desk.squares[index] = lane_sum(squares)
    if index == 0:
        count_step(trainee.moments)


@jit
def _step(trainee: Trainee, desk: Desk, index: int, rows: int) -> None:
    start, stop = _cut(trainee.size, LANES, index, desk.slices)
    norm = sqrt(_total(desk.squares, desk.slices)) / rows
    shrink = minimum(trainee.max_norm / (norm + 1e-6), 1.0) / rows
    params = trainee.model.params
    adam_step(params, desk.gradients, trainee.moments, start, stop, trainee.rate, shrink)


@inline
def _add_gradient(
    task: Task, trainee: Trainee, desk: Desk, minibatch: int, size: int, index: int
) -> None:
    start, stop = _cut(size, BLOCK, index, desk.parts)
    desk.divergences[index] = 0.0
    part = record_of(
        Portion,
        rows=desk.order + (minibatch * trainee.batch_size + start),
        size=stop - start,
        mean=desk.standardizers[2 * minibatch],
        scale=desk.standardizers[2 * minibatch + 1],
        gradient=desk.gradients + index * padded(trainee.size),
        divergence=desk.divergences + index,
    )
    call_bound(desk.add_gradient, (task, part))
