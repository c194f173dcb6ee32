"""A user's `mean(observation, params, out)` in a network's place, differentiated numerically."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import carray

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.memory import call_with_struct, copy, stack_array
from fastpg.compiler.simd.values import Pointer
from fastpg.compiler.strict.faults import attempt
from fastpg.compiler.strict.results import nothing, read_only
from fastpg.compiler.user_code import MachineCode, UserCode
from fastpg.kernels.workspace import padded
from fastpg.records import BLOCK, LawShape, Network, Workspace

_CERTAIN = 1e4  # as a logit


def users(code: UserCode, mean: object, shape: LawShape, kind: type | None) -> list[MachineCode]:
    """A function of four float64 pointers that calls the law, and returns what it raised or 0.

    `kind` is the named tuple in which the law gets its parameters, if it does.
    """
    inputs, size, remembered, numbers = shape.inputs, shape.size, shape.memory, len(shape.choices)
    law = code.strict(mean)

    @inline
    def by_name(params: Pointer[float]) -> Any:
        return kind(*(params[index] for index in range(size)))  # type: ignore[misc]

    @jit
    def by_index(params: Pointer[float]) -> Any:
        return read_only(carray(params, size))

    present = by_name if kind else by_index

    @jit
    def without_memory(seen: Pointer, params: Pointer, memory: Pointer, out: Pointer) -> None:
        nothing(law(read_only(carray(seen, inputs)), present(params), carray(out, numbers)))

    @jit
    def with_memory(seen: Pointer, params: Pointer, memory: Pointer, out: Pointer) -> None:
        observation, kept = read_only(carray(seen, inputs)), carray(memory, remembered)
        nothing(law(observation, present(params), kept, carray(out, numbers)))

    call = with_memory if remembered else without_memory

    def fault(observation: Pointer, params: Pointer, memory: Pointer, out: Pointer) -> object:
        return attempt(call, (observation, params, memory, out))

    return [code.compile(fault, (np.zeros(0),) * 4, [mean])]


@jit
def _fill(row: Pointer[float], count: int, value: float) -> None:
    for index in range(count):
        row[index] = value


@jit
def _all_finite(row: Pointer[float], count: int) -> bool:
    total = 0.0
    for index in range(count):
        total += row[index]
    return bool(np.isfinite(total))


def law_pass(name: str, shape: LawShape) -> Callable[..., int]:
    """The law's address is in place of the model's `shapes`. Where it raises, it gives NaN."""
    inputs, size, remembered = shape.inputs, shape.size, shape.memory
    choices, lowest, widths = map(np.array, (shape.choices, shape.lowest, shape.widths))
    numbers, room = len(choices), max(remembered, 1)

    @jit
    def apply(
        model: Network, seen: Pointer, sample: int, nudged: int, nudge: float, out: Pointer
    ) -> None:
        observation, params = stack_array(inputs, np.float64), stack_array(size, np.float64)
        memory, has_memory = stack_array(room, np.float64), model.memory_size > 0
        for index in range(inputs):
            observation[index] = seen[sample * inputs + index]
        for index in range(size):
            params[index] = model.params[index]
        for index in range(remembered):
            memory[index] = model.memories[sample * remembered + index] if has_memory else 0
        params[nudged] += nudge
        _fill(out, numbers, 0.0)
        if call_with_struct(model.shapes[0], (observation, params, memory, out)):
            _fill(out, numbers, np.nan)
        # After a failure the memory stays as it was, so that the failure can be repeated.
        if has_memory and _all_finite(out, numbers):
            for index in range(remembered):
                model.memories[sample * remembered + index] = memory[index]

    @jit
    def store_outputs(action: Pointer[float], column: Pointer[float]) -> None:
        """An amount is its own mean, and a choice becomes logits that leave no doubt."""
        for number in range(numbers):
            value, option = action[number], action[number] - lowest[number]
            is_option = 0 <= option < choices[number] and option == np.floor(option)
            for output in range(widths[number]):
                if choices[number] and not is_option:
                    value = np.nan
                elif choices[number] > widths[number]:  # a switch, which has one logit
                    value = _CERTAIN if option else -_CERTAIN
                elif choices[number]:
                    value = 0 if option == output else -np.inf
                column[output * BLOCK] = value
            column += widths[number] * BLOCK

    @jit
    def differentiate(
        model: Network, seen: Pointer, sample: int, index: int, slopes: Pointer
    ) -> None:
        behind, nudge = stack_array(numbers, np.float64), 1e-6 * max(abs(model.params[index]), 1e-3)
        apply(model, seen, sample, index, nudge, slopes)
        apply(model, seen, sample, index, -nudge, behind)
        span = 2 * nudge
        for side in (slopes, behind):  # at a bound, the law may be undefined on one side
            if not _all_finite(side, numbers):
                apply(model, seen, sample, index, 0.0, side)
                span = nudge
        for unit in range(numbers):
            slopes[unit] = (slopes[unit] - behind[unit]) / span

    def forward(
        model: Network, work: Workspace, observations: Pointer[float], count: int, keep: int
    ) -> int:
        out = stack_array(numbers, np.float64)
        copy(work.inputs, observations, count * inputs)
        for sample in range(padded(count)):
            if sample < count:
                apply(model, observations, sample, 0, 0.0, out)
            store_outputs(out, work.outputs + sample)
        return 0

    def backward(model: Network, work: Workspace, count: int, gradient: Pointer[float]) -> int:
        slopes = stack_array(numbers, np.float64)
        for sample in range(count):
            for index in range(size):
                differentiate(model, work.inputs, sample, index, slopes)
                for unit in range(numbers):
                    gradient[index] += slopes[unit] * work.delta[unit * BLOCK + sample]
        return 0

    def tangent(model: Network, work: Workspace, count: int, direction: Pointer[float]) -> int:
        slopes = stack_array(numbers, np.float64)
        for at in range(numbers * BLOCK):
            work.delta[at] = 0
        for sample in range(count):
            for index in range(size):
                differentiate(model, work.inputs, sample, index, slopes)
                for unit in range(numbers):
                    work.delta[unit * BLOCK + sample] += slopes[unit] * direction[index]
        return 0

    passes: list[Callable[..., int]] = [forward, backward, tangent]
    return next(each for each in passes if each.__name__ == name)
