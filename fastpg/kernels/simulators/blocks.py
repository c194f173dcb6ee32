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
from fastpg.compiler.strict.named import leading_numbers, record_reader, tuple_reader
from fastpg.compiler.strict.results import nothing, outcome, read_only, share_outcome
from fastpg.compiler.user_code import MachineCode, UserCode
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


class Source(NamedTuple):
    """What a simulator gives besides `reset` and `step`. Its functions are jitted."""

    observe: Any = None
    observe_rng: int | None = None  # the place of `rng` among the arguments of `observe`
    action_mask: Any = None
    one_hot: OneHot | None = None
    state: np.dtype[Any] | None = None  # if it has named fields
    params: tuple[object, ...] | None = None  # an example, if they are named
    seats: int = 0  # how many agents an instance holds, if its rows have an axis for them


def _observer(source: Source) -> Callable[..., None]:
    observe = source.observe

    def plain(state: object, params: object, out: object, rng: object) -> None:
        nothing(observe(state, params, out))

    def rng_first(state: object, params: object, out: object, rng: object) -> None:
        nothing(observe(state, params, rng, out))

    def rng_last(state: object, params: object, out: object, rng: object) -> None:
        nothing(observe(state, params, out, rng))

    return jit({None: plain, 2: rng_first, 3: rng_last}[source.observe_rng], forceinline=True)


def _advance(
    sizes: Sizes, transition: Callable[..., object], is_step: bool, source: Source
) -> Callable[..., None]:
    """Calls the simulator's functions on one instance, with the arguments they were written for."""
    state_size, param_count, observation_size = sizes.state, sizes.params, sizes.observation
    seats, one_hot, action_mask = source.seats, source.one_hot, source.action_mask
    has_observe, has_mask, agents = source.observe is not None, bool(sizes.mask), max(seats, 1)
    seen_size = one_hot.size if one_hot else observation_size
    leading = (seats,) * bool(seats)
    seen_shape, mask_shape = (*leading, seen_size), (*leading, sizes.mask)
    action_shape = leading + (sizes.action,) * bool(sizes.action)
    observe, local_params = _observer(source), param_count <= LARGEST_UNROLLED
    is_encoded, encode = one_hot is not None, one_hot.encoder() if one_hot else None
    is_bare, is_named = not action_shape, source.state is not None

    def as_vector(words: Pointer[float]) -> object:
        return carray(words, state_size)

    def as_constants(words: Pointer[float]) -> object:
        return read_only(carray(words, param_count))

    state_at, params_at = jit(as_vector, forceinline=True), jit(as_constants, forceinline=True)
    if source.state is not None:
        state_at = record_reader(source.state)
        start_of_state = leading_numbers(source.state, agents * seen_size)
    else:
        start_of_state = as_vector
    if source.params is not None:
        params_at = tuple_reader(source.params)

    def advance(block: Block, row: int, memory: _Instance) -> None:
        state, rng = state_at(memory.state), generator_on(memory.stream)
        params = params_at(memory.params if local_params else block.context)
        if is_step:
            if is_bare:
                result = transition(state, memory.action[0], params, rng)
            else:
                result = transition(state, carray(memory.action, action_shape), params, rng)
            if seats:
                share_outcome(
                    result, carray(memory.reward, seats), carray(memory.terminated, seats)
                )
            else:
                memory.reward[0], memory.terminated[0] = outcome(result)
        else:
            nothing(transition(state, params, rng))
        if has_observe:
            observe(state, params, carray(memory.seen, seen_shape), rng)
        elif is_named:
            start_of_state(memory.seen, memory.state)
        if is_encoded:
            seen = memory.seen if has_observe or is_named else memory.state
            for seat in range(agents):
                observation = block.observations + (row * agents + seat) * observation_size
                encode(observation, seen + seat * seen_size)  # type: ignore[misc]
        if has_mask:
            nothing(action_mask(state, params, carray(memory.allowed, mask_shape).view(np.bool_)))

    return jit(advance, forceinline=True)


def block_function(
    sizes: Sizes, transition: Callable[..., object], is_step: bool, source: Source
) -> Callable[[Block], int]:
    """`transition` is a simulator's jitted `step` if `is_step`, and otherwise its `reset`.

    An instance that raises is left with its fault in the first word of its state.
    """
    advance, agents = _advance(sizes, transition, is_step, source), max(source.seats, 1)
    state_size, param_count, is_encoded = sizes.state, sizes.params, source.one_hot is not None
    observation_size, mask_size = agents * sizes.observation, agents * sizes.mask
    action_words, local_params = agents * max(sizes.action, 1), param_count <= LARGEST_UNROLLED
    seen_size = agents * source.one_hot.size if source.one_hot else observation_size
    sees_apart = source.observe is not None or source.state is not None
    copy_state, fill_state = _row_operations(state_size)
    copy_params, _ = _row_operations(param_count)
    copy_action, _ = _row_operations(action_words)
    copy_mask, fill_mask = _row_operations(mask_size)
    copy_seen, _ = _row_operations(observation_size)
    _, fill_seen = _row_operations(seen_size)
    copy_outcomes, fill_outcomes = _row_operations(agents)

    @inline
    def local_memory(block: Block) -> _Instance:
        memory = _Instance(
            state=stack_array(state_size, FLOAT64),
            params=stack_array(param_count * local_params, FLOAT64),
            seen=stack_array(seen_size, FLOAT64),
            action=stack_array(action_words, FLOAT64 if block.actions[0].is_real else INT64),
            allowed=stack_array(mask_size, BYTE),
            stream=stack_array(1, INT64),
            reward=stack_array(agents, FLOAT64),
            terminated=stack_array(agents, BYTE),
        )
        if local_params:
            copy_params(memory.params, block.context)
        return memory

    def run(block: Block) -> int:
        memory, completed = local_memory(block), block.size
        state, seen, stream = memory.state, memory.seen, memory.stream
        # A failed row is stored like any other, and the loop goes on: that keeps it vectorised.
        for row in range(block.size):
            stream[0] = start = block.streams[row]
            if is_step:
                copy_state(state, block.states + row * state_size)
                copy_action(memory.action, block.actions + row * action_words)
                fill_outcomes(memory.reward, 0)
                fill_outcomes(memory.terminated, 0)
            else:
                fill_state(state, 0)
            if sees_apart:
                fill_seen(seen, 0)
            fill_mask(memory.allowed, 1)

            fault = attempt(advance, (block, row, memory))
            if fault:
                _leave_fault(state, fault)
            completed = minimum(completed, row if fault else block.size)

            if is_step:
                copy_outcomes(block.rewards + row * agents, memory.reward)
                copy_outcomes(block.terminated + row * agents, memory.terminated)
            if stream[0] != start:  # so that a step that draws nothing never touches the streams
                block.streams[row] = stream[0]
            if not is_encoded:
                observation = block.observations + row * observation_size
                copy_seen(observation, seen if sees_apart else state)
            copy_mask(block.masks + row * mask_size, memory.allowed)
            copy_state(block.states + row * state_size, state)
        return completed

    return run


def users(
    code: UserCode,
    own: dict[str, Any],
    sizes: Sizes,
    example: Block,
    parts: tuple[list[range], str] | None,
    described: dict[str, Any],
) -> list[MachineCode]:
    """The block forms of a user's `reset` and `step`. The rest of `Source` is `described`."""
    strict = {role: each and code.strict(each) for role, each in own.items()}
    source = Source(
        observe=strict["observe"],
        action_mask=strict["action_mask"],
        one_hot=OneHot(*parts) if parts else None,
        **described,
    )
    return [
        code.compile(
            block_function(sizes, strict[role], role == "step", source),
            (example,),
            [own[each] for each in (role, "observe", "action_mask") if own[each]],
        )
        for role in ("reset", "step")
    ]


def built_in(name: str, sizes: Sizes, function: str) -> Callable[[Block], int]:
    """The block form of `function`, "reset" or "step", in the simulator module `name`."""
    module = importlib.import_module(f"{__package__}.{name}")
    transition = jit(getattr(module, function), forceinline=True)
    observe = jit(module.observe, forceinline=True) if hasattr(module, "observe") else None
    return block_function(sizes, transition, function == "step", Source(observe))
