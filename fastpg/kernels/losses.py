"""The gradient of an actor's or a critic's loss, over some rows of a minibatch.

Each loss compiles only this. The queue in `minibatches` reaches it by address.
"""

from collections.abc import Callable

import numpy as np

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.elementary import exp
from fastpg.compiler.simd.lanes import (
    LANES,
    Lanes,
    broadcast,
    first_lanes,
    lane_sum,
    load,
    minimum,
    store,
    where,
)
from fastpg.compiler.simd.memory import cancelled, copy_short, stack_array
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels import policy
from fastpg.kernels.formulas import evaluate
from fastpg.kernels.workspace import workspace
from fastpg.records import BLOCK, Behavior, Decisions, Examples, Formula, Network, Portion, Task


def critics_gradient(slope: Formula) -> Callable[..., int]:
    pull = inline(_downhill(slope))

    def add(task: Task, part: Portion, model: Network, examples: Examples) -> int:
        work, targets = workspace(examples.scratch, task), stack_array(BLOCK, np.float32)
        seen = examples.picked + task.worker * BLOCK * model.inputs
        for start in range(0, part.size, BLOCK):
            if cancelled(task):
                break
            picks, count = part.rows + start, minimum(BLOCK, part.size - start)
            _pick(seen, examples.observations, model.inputs, picks, count)
            policy.forward(model, work, seen, count, True)
            for output in range(model.outputs):
                for index in range(count):
                    targets[index] = examples.targets[output * examples.rows + picks[index]]
                for column in range(0, count, LANES):
                    at, target = output * BLOCK + column, load(targets + column)
                    value = load(work.outputs + at)
                    store(work.delta + at, pull(value, target, examples.loss_settings))
            policy.backward(model, work, count, part.gradient)
        return 0

    return add


def actors_gradient(slope: Formula) -> Callable[..., int]:
    pull = inline(_downhill(slope))

    def add(
        task: Task,
        part: Portion,
        model: Network,
        examples: Examples,
        behavior: Behavior,
        picked: Decisions,
    ) -> int:
        """`picked` has room for a block for each thread."""
        work, head, taken = workspace(examples.scratch, task), behavior.head, behavior.taken
        advantages, old_log_probs = stack_array(BLOCK, np.float32), stack_array(BLOCK, np.float32)
        block = policy.from_row(picked, task.worker * BLOCK, model, head)
        for start in range(0, part.size, BLOCK):
            if cancelled(task):
                break
            picks, count = part.rows + start, minimum(BLOCK, part.size - start)
            _pick(block.observations, examples.observations, model.inputs, picks, count)
            _pick(block.actions, taken.actions, head.size, picks, count)
            _pick(block.masks, taken.masks, taken.mask_size, picks, count)
            for index in range(count):
                old_log_probs[index] = behavior.log_probs[picks[index]]
                advantages[index] = (examples.targets[picks[index]] - part.mean) * part.scale
            policy.predict(model, head, work, block, count, True)
            policy.recall_actions(head, work, block.actions, count)
            kl = broadcast(0, advantages)
            for column in range(0, count, LANES):
                inside, log_prob = first_lanes(count - column), policy.log_prob(head, work, column)
                log_ratio = where(inside, log_prob - load(old_log_probs + column), 0)
                weight = pull(log_ratio, load(advantages + column, inside), examples.loss_settings)
                policy.score(head, work, column, where(inside, weight, 0), part.gradient)
                if behavior.entropy_weight:
                    bonus = where(inside, broadcast(behavior.entropy_weight, advantages), 0)
                    policy.add_entropy_slope(head, work, column, bonus, part.gradient)
                kl += exp(log_ratio) - 1 - log_ratio
            part.divergence[0] += lane_sum(kl)
            policy.backward(model, work, count, part.gradient)
        return 0

    return add


@jit
def _pick(out: Pointer, matrix: Pointer, width: int, rows: Pointer[int], count: int) -> None:
    for index in range(count):
        copy_short(out + index * width, matrix + rows[index] * width, width)


def _downhill(slope: Formula) -> Callable[[Lanes, Lanes, Pointer], Lanes]:
    def pull(variable: Lanes, target: Lanes, settings: Pointer) -> Lanes:
        return -evaluate(slope, variable, target, settings)

    return pull
