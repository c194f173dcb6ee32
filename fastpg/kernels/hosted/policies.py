"""Running an exported policy. `fastpg.policies.export` describes the data."""

from typing import Any

import numpy as np

from fastpg import records
from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.elementary import floor
from fastpg.compiler.simd.lanes import is_finite, minimum, where
from fastpg.compiler.simd.memory import is_given, stack_array, viewed_as
from fastpg.compiler.simd.values import FLOAT32, FLOAT64, INT32, Pointer, pointer_at
from fastpg.kernels import policy
from fastpg.kernels.streams import draw
from fastpg.kernels.workspace import workspace
from fastpg.records import (
    BLOCK,
    EXPORT_MAGIC,
    Acting,
    Categorical,
    Decisions,
    ExportHeader,
    Gaussian,
    LinkedNetwork,
    Scratch,
    Task,
)


@inline
def header_of(data: Pointer) -> ExportHeader:
    return ExportHeader._make(data[index] for index in range(records.EXPORT_HEADER_WORDS))


@inline
def _parts(data: Pointer) -> tuple[Any, ...]:
    header: Any = header_of(data)
    reals, integers = viewed_as(data, FLOAT32), viewed_as(data, INT32)
    network = LinkedNetwork(
        0,
        0,
        0,
        reals + 2 * header.params,
        data + header.shapes,
        *(header.layers, header.size, header.inputs, header.outputs, header.activation),
        header.states,
        reals + 2 * header.shift,
        reals + 2 * header.scale,
        header.limit.reinterpreted(FLOAT64),
    )
    categorical = Categorical(header.action_size, data + header.choices, integers + 2 * header.low)
    bounds = reals + 2 * header.low, reals + 2 * header.high
    return (
        network,
        categorical,
        Gaussian(header.action_size, reals + 2 * header.log_std, -1, *bounds),
    )


@inline
def _data_of(described: Pointer) -> Pointer:
    return pointer_at(described[0], described.element)


@jit
def is_intact(data: Pointer, size: int) -> bool:
    if (
        not is_given(data)
        or size < 8 * records.EXPORT_HEADER_WORDS
        or size != 8 * header_of(data).words
    ):
        return False
    total = 0
    for index in range(size // 8):
        total += data[index] * (2 * index + 1)
    return bool(data[0] == EXPORT_MAGIC) & (total == 0)


def open_policy(described: Pointer) -> int:
    """`described` points to the words of a `fastpg_policy`."""
    data = _data_of(described)
    if not is_intact(data, described[1]):
        return records.BAD_POLICY
    header = header_of(data)
    described[2], described[3] = header.inputs, header.action_size
    described[4], described[5] = header.mask_size, header.scratch_size + BLOCK * header.action_size
    return 0


@jit
def _act_in_blocks(request: Acting, header: ExportHeader, network: Any, head: Any) -> int:
    rows = header.input_rows, header.hidden_rows, header.widest
    work = workspace(Scratch(request.scratch, 0, *rows), Task(0, 1, 0, 0, 0))
    streams, log_probs = stack_array(BLOCK, np.int64), stack_array(BLOCK, np.float32)
    mask_size, sampling = (
        where(is_given(request.masks), header.mask_size, 0),
        is_given(request.stream),
    )
    everything = Decisions(request.observations, request.masks, mask_size, request.actions)
    for row in range(0, request.size, BLOCK):
        count, block = (
            minimum(BLOCK, request.size - row),
            policy.from_row(everything, row, network, head),
        )
        for sample in range(count * sampling):
            request.stream[0], streams[sample] = draw(request.stream[0])
        raw, densities = request.scratch + header.scratch_size, log_probs
        if is_given(request.raw_actions):
            raw = request.raw_actions + row * head.size
        if is_given(request.log_probs):
            densities = request.log_probs + row
        if (
            policy.act(network, head, work, block, count, streams, not sampling, raw, densities)
            < count
        ):
            return records.NO_ACTION
    return 0


def act(request: Acting) -> Any:
    arrays = is_given(request.observations) & is_given(request.actions) & is_given(request.scratch)
    if not (arrays and is_given(request.data) and request.size >= 0):
        return records.BAD_ARGUMENT
    if request.data[0] != EXPORT_MAGIC:
        return records.BAD_POLICY
    header = header_of(request.data)
    network, categorical, gaussian = _parts(request.data)
    for index in range(request.size * header.inputs):
        seen = request.observations[index] - network.shift[0]
        if not is_finite(seen) or (
            header.states and not (0 <= seen < header.states and seen == floor(seen))
        ):
            return records.NO_ACTION
    if header.mask_size:
        return _act_in_blocks(request, header, network, categorical)
    return _act_in_blocks(request, header, network, gaussian)
