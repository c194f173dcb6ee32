"""Wraps functions of one instance as the block functions of fastpg.h.

Each instance is copied to the stack and back. With the sizes known and nothing aliased, LLVM
keeps it in registers and steps several instances at once with SIMD.
"""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import carray

from fastpg.kernels.own_functions import nothing, outcome, with_checked_indices
from fastpg.kernels.simulators.generator import Generator
from fastpg.layouts import LARGEST_UNROLLED, Block, Sizes
from fastpg.simd.inlining import inline, jit
from fastpg.simd.native import stack_array
from fastpg.simd.values import BYTE, FLOAT64, INT64, Pointer


def _row_operations(size: int) -> tuple[Any, Any]:
    """Functions that copy and fill a row of this size."""

    def transfer(target: Pointer, source: Pointer) -> None:
        # Unrolled where possible: LLVM makes a memcpy of the loop, and that does not vectorise.
        for index in range(size):
            target[index] = source[index]

    def fill(target: Pointer, value: Any) -> None:
        for index in range(size):
            target[index] = value

    decorate: Any = inline if size <= LARGEST_UNROLLED else jit
    return decorate(transfer), decorate(fill)


def block_function(
    sizes: Sizes,
    transition: Callable[..., Any],
    is_step: bool,
    observe: Any = None,
    action_mask: Any = None,
    *,
    check_bounds: bool = False,
) -> Callable[[Block], int]:
    """`transition` is a simulator's `step` if `is_step`, and otherwise its `reset`."""
    transition, observe, action_mask = (
        function
        and (with_checked_indices(function) if check_bounds else jit(function, forceinline=True))
        for function in (transition, observe, action_mask)
    )
    state_size, param_count, observation_size, action_size, mask_size = sizes
    has_observe, local_params = observe is not None, param_count <= LARGEST_UNROLLED
    (copy_state, fill_state), (copy_params, _), (copy_seen, fill_seen) = map(
        _row_operations, sizes[:3]
    )
    (copy_action, _), (copy_mask, fill_mask) = map(_row_operations, sizes[3:])

    @inline
    def local_memory(block: Block) -> tuple[Pointer, ...]:
        action = FLOAT64 if block.actions[0].is_real else INT64
        elements = (FLOAT64, FLOAT64, FLOAT64, action, BYTE, INT64)
        counts = (state_size, param_count * local_params, *sizes[2:], 1)
        memory = tuple(map(stack_array, counts, elements))
        if local_params:
            copy_params(memory[1], block.context)
        return memory

    def advance(block: Block, row: int, memory: Any) -> None:
        state, constants, seen, action, allowed, stream = memory
        params = carray(constants if local_params else block.context, param_count)
        vector, rng = carray(state, state_size), Generator(stream)
        stream[0] = start = block.streams[row]
        if is_step:
            copy_state(state, block.states + row * state_size)
            if action_size:
                copy_action(action, block.actions + row * action_size)
                result = transition(vector, carray(action, action_size), params, rng)
            else:
                result = transition(vector, np.int64(block.actions[row]), params, rng)
            reward, terminated = outcome(result)
            block.rewards[row], block.terminated[row] = reward, terminated != 0
        else:
            fill_state(state, 0)
            nothing(transition(vector, params, rng))
        if stream[0] != start:  # so that a step that draws nothing never touches the streams
            block.streams[row] = stream[0]

        if has_observe:
            fill_seen(seen, 0)
            nothing(observe(vector, params, carray(seen, observation_size)))
        copy_seen(block.observations + row * observation_size, seen if has_observe else state)
        if mask_size:
            fill_mask(allowed, 1)
            nothing(action_mask(vector, params, carray(allowed, mask_size).view(np.bool_)))
            copy_mask(block.masks + row * mask_size, allowed)
        # Last, so that an instance that fails keeps the state from which it did.
        copy_state(block.states + row * state_size, state)

    advance = jit(advance, forceinline=True)

    def run(block: Block) -> int:
        memory, row = local_memory(block), 0
        try:  # around the loop: inside it, LLVM peels a row off and the vectors come out ragged
            while row < block.size:
                advance(block, row, memory)
                row += 1
        except Exception:
            pass  # the count of completed rows reports it
        return row

    return run


def built_in(name: str, sizes: Sizes, function: str) -> Callable[[Block], int]:
    """The block form of `function`, "reset" or "step", in the simulator module `name`."""
    module = importlib.import_module(f"{__package__}.{name}")
    observe = getattr(module, "observe", None)
    return block_function(sizes, getattr(module, function), function == "step", observe)
