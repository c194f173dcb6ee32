"""Running an exported policy. `fastpg.policies.export` describes the data."""

import numpy as np

import fastpg.policies.distributions  # noqa: F401  (fills in EXPORTABLE, even if no policy is made)
from fastpg import records
from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.elementary import floor
from fastpg.compiler.simd.lanes import is_finite, minimum, where
from fastpg.compiler.simd.memory import is_given, record_of, stack_array, viewed_as
from fastpg.compiler.simd.values import FLOAT32, FLOAT64, INT64, Pointer, pointer_at
from fastpg.kernels import policy
from fastpg.kernels.joint import part_at
from fastpg.kernels.streams import draw
from fastpg.kernels.workspace import workspace
from fastpg.records import (
    BLOCK,
    EXPORT_FORMAT_1,
    EXPORT_FORMAT_2,
    EXPORT_HEADER_WORDS,
    EXPORTABLE,
    FORMAT_1_MASKED_TAG,
    FORMAT_1_UNMASKED_TAG,
    PART_WORDS,
    Acting,
    Decisions,
    ExportHeader,
    Head,
    JointHead,
    LinkedNetwork,
    Part,
    Scratch,
    Task,
    joint_head_class,
)

# This code is compiled before any policy is seen, so its head can stand for any distribution.
_ExportedHead = joint_head_class(tuple(EXPORTABLE))
_TAGS = tuple(kind.tag for kind in EXPORTABLE)


@inline
def header_of(data: Pointer) -> ExportHeader:
    return ExportHeader._make(data[index] for index in range(EXPORT_HEADER_WORDS))


@inline
def _network_in(data: Pointer) -> LinkedNetwork:
    header, reals = header_of(data), viewed_as(data, FLOAT32)
    return record_of(
        LinkedNetwork,
        forward=0,
        backward=0,
        tangent=0,
        params=reals + 2 * header.params,
        shapes=data + header.shapes,
        layers=header.layers,
        size=header.size,
        inputs=header.inputs,
        outputs=header.outputs,
        activation=header.activation,
        table=header.states,
        memories=reals,
        memory_size=0,
        shift=reals + 2 * header.shift,
        scale=reals + 2 * header.scale,
        limit=viewed_as(data, FLOAT64)[ExportHeader._fields.index("limit")],
    )


@inline
def _stored_parts(header: ExportHeader) -> int:
    """How many rows the table after the header has: none in format 1."""
    return (header.shapes - EXPORT_HEADER_WORDS) // PART_WORDS


@inline
def _format_1_part(header: ExportHeader) -> Pointer:
    """The table of one row that format 1 leaves out."""
    tag = where(header.mask_size != 0, FORMAT_1_MASKED_TAG, FORMAT_1_UNMASKED_TAG)
    part = Part(tag, header.action_size)
    table = stack_array(PART_WORDS, INT64)
    for index, word in enumerate(part):
        table[index] = word
    return table


@inline
def _head_in(data: Pointer, parts: Pointer, part_count: int) -> JointHead:
    header, reals = header_of(data), viewed_as(data, FLOAT32)
    whole = record_of(
        Head,
        size=header.action_size,
        choices=data + header.choices,
        low=reals + 2 * header.low,
        high=reals + 2 * header.high,
        own=reals + 2 * header.own,
        learnt_at=-1,
    )
    return _ExportedHead._make((header.action_size, whole, parts, part_count))


@inline
def _has_known_format(data: Pointer) -> bool:
    header = header_of(data)
    return (header.magic == EXPORT_FORMAT_1) | (header.magic == EXPORT_FORMAT_2)


@inline
def _data_of(described: Pointer) -> Pointer:
    return pointer_at(described[0], INT64)


@jit
def is_intact(data: Pointer, size: int) -> bool:
    if not is_given(data) or size < 8 * EXPORT_HEADER_WORDS or size != 8 * header_of(data).words:
        return False
    total = 0
    for index in range(size // 8):
        total += data[index] * (2 * index + 1)
    if total != 0 or not _has_known_format(data):
        return False
    known = True  # a later fastpg may have written a distribution that this one lacks
    for index in range(_stored_parts(header_of(data))):
        known &= part_at(data + EXPORT_HEADER_WORDS, index).tag in _TAGS
    return known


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
def _act_in_blocks(
    request: Acting, header: ExportHeader, network: LinkedNetwork, head: JointHead
) -> int:
    scratch = Scratch(request.scratch, 0, header.input_rows, header.hidden_rows, header.widest)
    work = workspace(scratch, Task(number=0, total=1, worker=0, poll=0, job=0))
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
        raw = request.scratch + header.scratch_size
        densities: Pointer = log_probs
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


def act(request: Acting) -> int:
    """`fastpg_act` in fastpg.h."""
    arrays = is_given(request.observations) & is_given(request.actions) & is_given(request.scratch)
    if not (arrays and is_given(request.data) and request.size >= 0):
        return records.BAD_ARGUMENT
    if not _has_known_format(request.data):
        return records.BAD_POLICY
    header, network = header_of(request.data), _network_in(request.data)
    for index in range(request.size * header.inputs):
        seen = request.observations[index] - network.shift[0]
        if not is_finite(seen) or (
            header.states and not (0 <= seen < header.states and seen == floor(seen))
        ):
            return records.NO_ACTION
    parts: Pointer = request.data + EXPORT_HEADER_WORDS
    part_count = _stored_parts(header)
    if header.magic == EXPORT_FORMAT_1:
        parts, part_count = _format_1_part(header), 1
    return _act_in_blocks(request, header, network, _head_in(request.data, parts, part_count))
