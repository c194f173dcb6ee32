"""Launchable kernels that take a model or a policy through many samples."""

import numpy as np

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.lanes import (
    LANES,
    broadcast,
    convert,
    first_lanes,
    load,
    minimum,
    store,
    where,
)
from fastpg.compiler.simd.memory import cancelled, share, stack_array
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels import policy
from fastpg.kernels.policy import (
    act,
    backward,
    forward,
    from_memory,
    from_row,
    predict,
    recall_actions,
)
from fastpg.kernels.streams import stream_for
from fastpg.kernels.workspace import workspace
from fastpg.records import BLOCK, AnyHead, Decisions, Network, Scratch, Task

# A float32 sum is moved into its float64 total after this many samples.
SUMMED_IN_SINGLE = 16 * BLOCK


@inline
def rows_for(task: Task, rows: int) -> tuple[int, int]:
    """This task's range of rows, in whole blocks."""
    first, stop = share(task, (rows + (BLOCK - 1)) // BLOCK)
    return first * BLOCK, minimum(stop * BLOCK, rows)


def outputs(
    task: Task, model: Network, scratch: Scratch, observations: Pointer, rows: int, out: Pointer
) -> int:
    work = workspace(scratch, task)
    start, stop = rows_for(task, rows)
    for row in range(start, stop, BLOCK):
        count = minimum(BLOCK, stop - row)
        forward(model, work, observations + row * model.inputs, count, False)
        for unit in range(model.outputs):
            for sample in range(count):
                out[(row + sample) * model.outputs + unit] = work.outputs[unit * BLOCK + sample]
    return 0


def sample(
    task: Task,
    model: Network,
    head: AnyHead,
    scratch: Scratch,
    decisions: Decisions,
    rows: int,
    key: int,
    stream_numbers: Pointer,
    greedy: int,
    raw_actions: Pointer,
    log_probs: Pointer,
) -> int:
    """Returns 1 if some distribution was not finite."""
    work, streams = workspace(scratch, task), stack_array(BLOCK, np.int64)
    start, stop = rows_for(task, rows)
    for row in range(start, stop, BLOCK):
        count = minimum(BLOCK, stop - row)
        for column in range(0, count, LANES):
            numbers = load(stream_numbers + (row + column), first_lanes(count - column))
            store(streams + column, stream_for(key, numbers))
        block, raw = from_row(decisions, row, model, head), raw_actions + row * head.size
        here = from_memory(model, row)
        if act(here, head, work, block, count, streams, greedy, raw, log_probs + row) < count:
            return 1
    return 0


def log_probs(
    task: Task,
    model: Network,
    head: AnyHead,
    scratch: Scratch,
    taken: Decisions,
    rows: int,
    out: Pointer,
) -> int:
    work = workspace(scratch, task)
    start, stop = rows_for(task, rows)
    for row in range(start, stop, BLOCK):
        count, block = minimum(BLOCK, stop - row), from_row(taken, row, model, head)
        predict(model, head, work, block, count, False)
        recall_actions(head, work, block.actions, count)
        for column in range(0, count, LANES):
            density = policy.log_prob(head, work, column)
            store(out + (row + column), density, first_lanes(count - column))
    return 0


def compare(
    task: Task,
    model: Network,
    head: AnyHead,
    new_model: Network,
    new_head: AnyHead,
    scratch: Scratch,
    new_scratch: Scratch,
    taken: Decisions,
    rows: int,
    new_log_probs: Pointer,
    divergences: Pointer,
) -> int:
    work, new_work = workspace(scratch, task), workspace(new_scratch, task)
    start, stop = rows_for(task, rows)
    for row in range(start, stop, BLOCK):
        count, block = minimum(BLOCK, stop - row), from_row(taken, row, model, head)
        # A loop, so that `predict` is compiled once.
        for its_model, its_head, its_work in ((model, head, work), (new_model, new_head, new_work)):
            predict(its_model, its_head, its_work, block, count, False)
        recall_actions(head, new_work, block.actions, count)
        for column in range(0, count, LANES):
            inside, at = first_lanes(count - column), row + column
            store(new_log_probs + at, policy.log_prob(new_head, new_work, column), inside)
            store(
                divergences + at, policy.divergence(head, work, new_head, new_work, column), inside
            )
    return 0


def gradients(
    task: Task,
    model: Network,
    head: AnyHead,
    scratch: Scratch,
    taken: Decisions,
    weights: Pointer,
    direction: Pointer | None,
    entropy_weight: float | None,
    bounds: Pointer,
    segments: int,
    size: int,
    partials: Pointer,
    out: Pointer,
) -> int:
    """Add to row i of `out` the weighted scores of the samples from bounds[i] to bounds[i + 1].

    With a `direction`, add their weighted Fisher matrices times that instead.
    """
    work, partial = workspace(scratch, task), partials + task.worker * (size + BLOCK)
    first_segment, stop_segment = share(task, segments)
    for segment in range(first_segment, stop_segment):
        for start in range(bounds[segment], bounds[segment + 1], SUMMED_IN_SINGLE):
            if cancelled(task):
                return 0
            stop = minimum(start + SUMMED_IN_SINGLE, bounds[segment + 1])
            for row in range(start, stop, BLOCK):
                count, block = minimum(BLOCK, stop - row), from_row(taken, row, model, head)
                predict(model, head, work, block, count, True)
                if direction is None:
                    recall_actions(head, work, block.actions, count)
                else:
                    policy.tangent(model, work, count, direction)
                for column in range(0, count, LANES):
                    inside = first_lanes(count - column)
                    weight = convert(load(weights + (row + column), inside), partial)
                    if direction is None:
                        policy.score(head, work, column, weight, partial)
                    else:
                        policy.metric(head, work, column, weight, direction, partial)
                    if entropy_weight is not None:
                        bonus = where(inside, broadcast(entropy_weight, partial), 0)
                        policy.add_entropy_slope(head, work, column, bonus, partial)
                backward(model, work, count, partial)
            for index in range(size):
                out[segment * size + index] += partial[index]
                partial[index] = 0
    return 0
