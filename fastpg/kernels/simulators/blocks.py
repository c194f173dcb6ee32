"""Wraps functions of one instance as the block functions of fastpg.h.

Each instance is copied to the stack and back. With the sizes known and nothing aliased, LLVM
keeps it in registers and steps several instances at once with SIMD.
"""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import carray

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.lanes import minimum
from fastpg.compiler.simd.memory import stack_array
from fastpg.compiler.simd.values import BYTE, FLOAT64, INT64, Pointer, intrinsic
from fastpg.compiler.strict.faults import attempt
from fastpg.compiler.strict.results import nothing, outcome, read_only
from fastpg.kernels.simulators.generator import Generator
from fastpg.kernels.simulators.one_hot import OneHot
from fastpg.records import LARGEST_UNROLLED, Block, Sizes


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


@inline
def _leave_fault(state: Pointer, fault: Any) -> None:
    # Were the old word unused here, LLVM would load it apart from the rest, with slow gathers.
    state[0] = intrinsic("copysign", fault.reinterpreted(FLOAT64), state[0])


def block_function(
    sizes: Sizes,
    transition: Callable[..., Any],
    is_step: bool,
    observe: Any = None,
    action_mask: Any = None,
    one_hot: OneHot | None = None,
) -> Callable[[Block], int]:
    """`transition` is a simulator's jitted `step` if `is_step`, and otherwise its `reset`.

    An instance that raises is left with its fault in the first word of its state.
    """
    state_size, param_count, observation_size, action_size, mask_size = sizes
    has_observe, local_params = observe is not None, param_count <= LARGEST_UNROLLED
    action_words = max(action_size, 1)
    seen_size = one_hot.size if one_hot else observation_size
    (copy_state, fill_state), (copy_params, _), (copy_seen, _) = map(_row_operations, sizes[:3])
    (copy_action, _), (copy_mask, fill_mask) = map(_row_operations, (action_words, mask_size))
    _, fill_seen = _row_operations(seen_size)
    is_encoded = one_hot is not None
    encode = one_hot.encoder() if one_hot else copy_seen

    @inline
    def local_memory(block: Block) -> tuple[Pointer, ...]:
        action = FLOAT64 if block.actions[0].is_real else INT64
        elements = (FLOAT64, FLOAT64, FLOAT64, action, BYTE, INT64, FLOAT64, BYTE)
        counts = (state_size, param_count * local_params, seen_size, *sizes[3:], 1, 1, 1)
        memory = tuple(map(stack_array, counts, elements))
        if local_params:
            copy_params(memory[1], block.context)
        return memory

    def advance(block: Block, row: int, memory: Any) -> None:
        state, constants, seen, action, allowed, stream, reward, terminated = memory
        params = read_only(carray(constants if local_params else block.context, param_count))
        vector, rng = carray(state, state_size), Generator(stream)
        if is_step:
            if action_size:
                result = transition(vector, carray(action, action_size), params, rng)
            else:
                result = transition(vector, action[0], params, rng)
            reward[0], terminated[0] = outcome(result)
        else:
            nothing(transition(vector, params, rng))
        if has_observe:
            nothing(observe(vector, params, carray(seen, seen_size)))
        if is_encoded:
            encode(block.observations + row * observation_size, seen if has_observe else state)
        if mask_size:
            nothing(action_mask(vector, params, carray(allowed, mask_size).view(np.bool_)))

    advance = jit(advance, forceinline=True)

    def run(block: Block) -> int:
        memory, completed = local_memory(block), block.size
        state, _, seen, action, allowed, stream, reward, terminated = memory
        # A failed row is stored like any other, and the loop goes on: that keeps it vectorised.
        for row in range(block.size):
            stream[0] = start = block.streams[row]
            if is_step:
                copy_state(state, block.states + row * state_size)
                copy_action(action, block.actions + row * action_words)
                reward[0] = terminated[0] = 0
            else:
                fill_state(state, 0)
            if has_observe:
                fill_seen(seen, 0)
            fill_mask(allowed, 1)

            fault = attempt(advance, (block, row, memory))
            if fault:
                _leave_fault(state, fault)
            completed = minimum(completed, row if fault else block.size)

            if is_step:
                block.rewards[row], block.terminated[row] = reward[0], terminated[0]
            if stream[0] != start:  # so that a step that draws nothing never touches the streams
                block.streams[row] = stream[0]
            if not is_encoded:
                observation = block.observations + row * observation_size
                copy_seen(observation, seen if has_observe else state)
            copy_mask(block.masks + row * mask_size, allowed)
            copy_state(block.states + row * state_size, state)
        return completed

    return run


def built_in(name: str, sizes: Sizes, function: str) -> Callable[[Block], int]:
    """The block form of `function`, "reset" or "step", in the simulator module `name`."""
    module = importlib.import_module(f"{__package__}.{name}")
    transition = jit(getattr(module, function), forceinline=True)
    observe = jit(module.observe, forceinline=True) if hasattr(module, "observe") else None
    return block_function(sizes, transition, function == "step", observe)
