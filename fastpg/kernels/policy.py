"""A policy on one block of samples: a model computes outputs, and a head reads them as actions.

Head functions work on the vector of samples that starts at `column`. Those that set `work.delta`
also add to a gradient the part that belongs to the head's own parameters.

    choose              samples into `work.actions`, and returns the advanced random streams
    log_prob            of `work.actions`
    score               sets `work.delta` to weight * d log_prob / d outputs
    add_entropy_slope   adds weight * d entropy / d outputs to it
    metric              multiplies it by weight * the Fisher matrix of the outputs
    divergence          KL(this distribution || the other workspace's)
"""

from typing import Any

import numpy as np

from fastpg.compiler.simd.decorators import by_record, inline, jit, spliced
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
from fastpg.compiler.simd.memory import call_with_struct
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels import categorical, gaussian, network
from fastpg.kernels.workspace import padded
from fastpg.records import (
    BLOCK,
    Categorical,
    Decisions,
    Gaussian,
    LinkedNetwork,
    Network,
    Workspace,
)


def _head_function(name: str) -> Any:
    return by_record({Categorical: getattr(categorical, name), Gaussian: getattr(gaussian, name)})


normalize, choose, log_prob, score, applied = map(
    _head_function, ("normalize", "choose", "log_prob", "score", "applied")
)
add_entropy_slope, metric, divergence = map(
    _head_function, ("add_entropy_slope", "metric", "divergence")
)


def _forward_by_address(
    model: Any, work: Workspace, observations: Pointer, count: Any, keep: Any
) -> None:
    call_with_struct(model.forward, (model, work, observations, count, keep))


forward = by_record({Network: _forward_by_address, LinkedNetwork: network.forward})


@inline
def backward(model: Any, work: Workspace, count: Any, gradient: Pointer) -> None:
    call_with_struct(model.backward, (model, work, count, gradient))


@inline
def tangent(model: Any, work: Workspace, count: Any, direction: Pointer) -> None:
    call_with_struct(model.tangent, (model, work, count, direction))


@inline
def from_row(decisions: Decisions, row: Any, model: Any, head: Any) -> Decisions:
    return Decisions(
        decisions.observations + row * model.inputs,
        decisions.masks + row * decisions.mask_size,
        decisions.mask_size,
        decisions.actions + row * head.size,
    )


@spliced
def predict(
    model: Any, head: Any, work: Workspace, block: Decisions, count: int, keep: bool
) -> None:
    """Work out the distribution of each sample's action."""
    forward(model, work, block.observations, count, keep)
    for option in range(block.mask_size):
        for sample in range(count):
            if not block.masks[sample * block.mask_size + option]:
                work.outputs[option * BLOCK + sample] = -np.inf
    normalize(head, work, count)


@jit
def recall_actions(head: Any, work: Workspace, actions: Pointer, count: int) -> None:
    for dimension in range(head.size):
        row = work.actions + dimension * BLOCK
        store(row + (padded(count) - LANES), 0)
        for sample in range(count):
            row[sample] = actions[sample * head.size + dimension]


@spliced
def act(
    model: Any,
    head: Any,
    work: Workspace,
    block: Decisions,
    count: int,
    streams: Pointer,
    greedy: int,
    raw_actions: Pointer,
    log_probs: Pointer,
) -> Any:
    """Choose actions; those in `block` are clipped. Returns how many came before a broken one."""
    predict(model, head, work, block, count, False)
    for column in range(0, count, LANES):
        inside = first_lanes(count - column)
        advanced = choose(head, work, column, load(streams + column, inside), greedy != 0)
        store(streams + column, advanced, inside)
        density = log_prob(head, work, column)
        store(log_probs + column, density, inside)
        broken = lane_bits(inside & ~is_finite(density))
        if broken:
            return column + lowest_bit(broken)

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
