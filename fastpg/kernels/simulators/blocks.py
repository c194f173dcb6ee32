"""Wraps functions of one instance as the block functions of fastpg.h.

An instance is one running copy of a simulator, and a block is many of them, a row each.
Each instance is copied to the stack and back. With the sizes known and nothing aliased, LLVM
keeps it in registers and steps several instances at once with SIMD.
"""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.lanes import minimum
from fastpg.compiler.simd.memory import stack_array
from fastpg.compiler.simd.values import BYTE, FLOAT64, INT64, Pointer, as_float, as_value, intrinsic
from fastpg.compiler.strict.faults import attempt
from fastpg.compiler.strict.results import nothing, outcome, read_only
from fastpg.kernels.simulators.generator import generator_on
from fastpg.kernels.simulators.one_hot import OneHot
from fastpg.records import LARGEST_UNROLLED, Block, Sizes


class _Instance(NamedTuple):
    """The stack memory in which one instance is reset or stepped."""

    state: Pointer[float]
    params: Pointer[float]
    seen: Pointer[float]  # what `observe` writes
    action: Pointer
    allowed: Pointer[int]  # what `action_mask` writes
    stream: Pointer[int]
    reward: Pointer[float]
    terminated: Pointer[int]


def _row_operations(
    size: int,
) -> tuple[Callable[[Pointer, Pointer], None], Callable[[Pointer, float], None]]:
    """Functions that copy and fill a row of this size."""

    def transfer(target: Pointer[float], source: Pointer[float]) -> None:
        # Unrolled where possible: LLVM makes a memcpy of the loop, and that does not vectorise.
        for index in range(size):
            target[index] = source[index]

    def fill(target: Pointer[float], value: float) -> None:
        for index in range(size):
            target[index] = value

    if size <= LARGEST_UNROLLED:
        return inline(transfer), inline(fill)
    return jit(transfer), jit(fill)


@inline
def _leave_fault(state: Pointer[float], fault: int) -> None:
    # The fault's sign is ignored, and is taken from the word that it replaces. If that word went
    # unused, LLVM would load it apart from the rest of the state, with slow gathers.
    state[0] = as_float(intrinsic("copysign", as_value(fault).reinterpreted(FLOAT64), state[0]))


def block_function(
    sizes: Sizes,
    transition: Callable[..., object],
    is_step: bool,
    observe: Any = None,
    action_mask: Any = None,
    one_hot: OneHot | None = None,
) -> Callable[[Block], int]:
    """`transition` is a simulator's jitted `step` if `is_step`, and otherwise its `reset`.

    An instance that raises is left with its fault in the first word of its state.
    """
    state_size, param_count, observation_size = sizes.state, sizes.params, sizes.observation
    action_size, mask_size = sizes.action, sizes.mask
    has_observe, local_params = observe is not None, param_count <= LARGEST_UNROLLED
    action_words = max(action_size, 1)
    seen_size = one_hot.size if one_hot else observation_size
    copy_state, fill_state = _row_operations(state_size)
    copy_params, _ = _row_operations(param_count)
    copy_action, _ = _row_operations(action_words)
    copy_mask, fill_mask = _row_operations(mask_size)
    copy_seen, _ = _row_operations(observation_size)
    _, fill_seen = _row_operations(seen_size)
    is_encoded = one_hot is not None
    encode = one_hot.encoder() if one_hot else copy_seen

    @inline
    def local_memory(block: Block) -> _Instance:
        memory = _Instance(
            state=stack_array(state_size, FLOAT64),
            params=stack_array(param_count * local_params, FLOAT64),
            seen=stack_array(seen_size, FLOAT64),
            action=stack_array(action_size, FLOAT64 if block.actions[0].is_real else INT64),
            allowed=stack_array(mask_size, BYTE),
            stream=stack_array(1, INT64),
            reward=stack_array(1, FLOAT64),
            terminated=stack_array(1, BYTE),
        )
        if local_params:
            copy_params(memory.params, block.context)
        return memory

    def advance(block: Block, row: int, memory: _Instance) -> None:
        state, seen, action = memory.state, memory.seen, memory.action
        params = read_only(carray(memory.params if local_params else block.context, param_count))
        vector, rng = carray(state, state_size), generator_on(memory.stream)
        if is_step:
            if action_size:
                result = transition(vector, carray(action, action_size), params, rng)
            else:
                result = transition(vector, action[0], params, rng)
            memory.reward[0], memory.terminated[0] = outcome(result)
        else:
            nothing(transition(vector, params, rng))
        if has_observe:
            nothing(observe(vector, params, carray(seen, seen_size)))
        if is_encoded:
            encode(block.observations + row * observation_size, seen if has_observe else state)
        if mask_size:
            allowed = carray(memory.allowed, mask_size).view(np.bool_)
            nothing(action_mask(vector, params, allowed))

    advance = jit(advance, forceinline=True)

    def run(block: Block) -> int:
        memory, completed = local_memory(block), block.size
        state, seen, stream = memory.state, memory.seen, memory.stream
        # A failed row is stored like any other, and the loop goes on: that keeps it vectorised.
        for row in range(block.size):
            stream[0] = start = block.streams[row]
            if is_step:
                copy_state(state, block.states + row * state_size)
                copy_action(memory.action, block.actions + row * action_words)
                memory.reward[0] = memory.terminated[0] = 0
            else:
                fill_state(state, 0)
            if has_observe:
                fill_seen(seen, 0)
            fill_mask(memory.allowed, 1)

            fault = attempt(advance, (block, row, memory))
            if fault:
                _leave_fault(state, fault)
            completed = minimum(completed, row if fault else block.size)

            if is_step:
                block.rewards[row], block.terminated[row] = memory.reward[0], memory.terminated[0]
            if stream[0] != start:  # so that a step that draws nothing never touches the streams
                block.streams[row] = stream[0]
            if not is_encoded:
                observation = block.observations + row * observation_size
                copy_seen(observation, seen if has_observe else state)
            copy_mask(block.masks + row * mask_size, memory.allowed)
            copy_state(block.states + row * state_size, state)
        return completed

    return run


def built_in(name: str, sizes: Sizes, function: str) -> Callable[[Block], int]:
    """The block form of `function`, "reset" or "step", in the simulator module `name`."""
    module = importlib.import_module(f"{__package__}.{name}")
    transition = jit(getattr(module, function), forceinline=True)
    observe = jit(module.observe, forceinline=True) if hasattr(module, "observe") else None
    return block_function(sizes, transition, function == "step", observe)
