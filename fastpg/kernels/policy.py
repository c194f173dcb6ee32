"""A policy on one block of samples: a model computes outputs, and a head reads them as actions.

Each function of a head stands for the one of that name in the head's distribution, and is chosen
while compiling. `fastpg.Distribution` says what they do.
"""

from collections.abc import Callable
from typing import Any

from fastpg.compiler.simd.decorators import by_record, by_types, inline, jit, spliced
from fastpg.compiler.simd.lanes import (
    LANES,
    first_lanes,
    is_finite,
    lane_bits,
    load,
    lowest_bit,
    minimum,
    store,
)
from fastpg.compiler.simd.memory import call_with_struct, record_of
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels import joint, network
from fastpg.kernels.heads import kernel_function
from fastpg.kernels.workspace import padded
from fastpg.records import BLOCK, AnyHead, Decisions, JointHead, LinkedNetwork, Network, Workspace


def _head_function(name: str) -> Callable[..., Any]:
    def implementation(head: Any, *_: Any) -> Callable[..., Any]:
        record = head.instance_class
        if issubclass(record, JointHead):
            return kernel_function(joint, name)
        return kernel_function(record.distribution, name)

    return by_types(implementation)


prepare = _head_function("prepare")
choose = _head_function("choose")
applied = _head_function("applied")
log_prob = _head_function("log_prob")
score = _head_function("score")
add_entropy_slope = _head_function("add_entropy_slope")
metric = _head_function("metric")
divergence = _head_function("divergence")


def _forward_by_address(
    model: Network, work: Workspace, observations: Pointer, count: int, keep: bool
) -> None:
    call_with_struct(model.forward, (model, work, observations, count, keep))


forward = by_record({Network: _forward_by_address, LinkedNetwork: network.forward})


@inline
def backward(model: Network, work: Workspace, count: int, gradient: Pointer) -> None:
    call_with_struct(model.backward, (model, work, count, gradient))


@inline
def tangent(model: Network, work: Workspace, count: int, direction: Pointer) -> None:
    call_with_struct(model.tangent, (model, work, count, direction))


@inline
def from_row(decisions: Decisions, row: int, model: Network, head: AnyHead) -> Decisions:
    """The decisions from this row on."""
    return Decisions(
        decisions.observations + row * model.inputs,
        decisions.masks + row * decisions.mask_size,
        decisions.mask_size,
        decisions.actions + row * head.size,
    )


@inline
def from_memory(model: Network, row: int) -> Network:
    """The model, for samples whose memories start at this row."""
    memories = model.memories + row * model.memory_size
    return record_of(Network, **model._asdict() | {"memories": memories})


@spliced
def predict(
    model: Network, head: AnyHead, work: Workspace, block: Decisions, count: int, keep: bool
) -> None:
    """Work out the distribution of each sample's action."""
    forward(model, work, block.observations, count, keep)
    prepare(head, work, count, block.masks, block.mask_size)


@jit
def recall_actions(head: AnyHead, work: Workspace, actions: Pointer, count: int) -> None:
    """Put actions that were taken earlier, one row per sample, into `work.actions`."""
    for dimension in range(head.size):
        row = work.actions + dimension * BLOCK
        store(row + (padded(count) - LANES), 0)
        for sample in range(count):
            row[sample] = actions[sample * head.size + dimension]


@spliced
def act(
    model: Network,
    head: AnyHead,
    work: Workspace,
    block: Decisions,
    count: int,
    streams: Pointer,
    greedy: int,
    raw_actions: Pointer,
    log_probs: Pointer,
) -> int:
    """Choose actions into `raw_actions`, and as the environment is to get them, into `block`.

    Returns how many samples came before the first whose distribution is not finite.
    """
    predict(model, head, work, block, count, False)
    for column in range(0, count, LANES):
        inside = first_lanes(count - column)
        advanced = choose(head, work, column, load(streams + column, inside), greedy != 0)
        store(streams + column, advanced, inside)
        density = log_prob(head, work, column)
        store(log_probs + column, density, inside)
        broken = lane_bits(inside & ~is_finite(density))
        if broken:
            return int(column + lowest_bit(broken))

        if head.size == 1:
            action = load(work.actions + column)
            store(raw_actions + column, action, inside)
            store(block.actions + column, applied(head, 0, action), inside)
        else:
            for sample in range(column, minimum(column + LANES, count)):
                for dimension in range(head.size):
                    entry = work.actions[dimension * BLOCK + sample]
                    raw_actions[sample * head.size + dimension] = entry
                    block.actions[sample * head.size + dimension] = applied(head, dimension, entry)
    return count
