"""A user's `mean(observation, params, out)` in a network's place, differentiated numerically."""

from collections.abc import Callable

import numpy as np
from numba import carray

from fastpg.compiler.simd.decorators import jit
from fastpg.compiler.simd.memory import copy, stack_array
from fastpg.compiler.simd.values import Pointer
from fastpg.compiler.strict.faults import attempt
from fastpg.compiler.strict.results import nothing, read_only
from fastpg.kernels.workspace import padded
from fastpg.records import BLOCK, Network, Workspace


def law_passes(
    law: Callable[..., object], inputs: int, size: int, outputs: int
) -> dict[str, Callable[..., object]]:
    """The jitted law always computes in float64. Where it raises it gives NaN; `fault` says why."""

    @jit
    def call(observation: Pointer[float], params: Pointer[float], out: Pointer[float]) -> None:
        result = carray(out, outputs)
        result.fill(0)
        nothing(
            law(read_only(carray(observation, inputs)), read_only(carray(params, size)), result)
        )

    def fault(observation: Pointer[float], params: Pointer[float], out: Pointer[float]) -> object:
        return attempt(call, (observation, params, out))

    @jit
    def apply(
        model: Network, seen: Pointer[float], nudged: int, nudge: float, out: Pointer[float]
    ) -> None:
        observation, params = stack_array(inputs, np.float64), stack_array(size, np.float64)
        for index in range(inputs):
            observation[index] = seen[index]
        for index in range(size):
            params[index] = model.params[index]
        params[nudged] += nudge
        if attempt(call, (observation, params, out)):
            carray(out, outputs).fill(np.nan)

    @jit
    def differentiate(
        model: Network, seen: Pointer[float], index: int, slopes: Pointer[float]
    ) -> None:
        behind, nudge = stack_array(outputs, np.float64), 1e-6 * max(abs(model.params[index]), 1e-3)
        apply(model, seen, index, nudge, slopes)
        apply(model, seen, index, -nudge, behind)
        span = 2 * nudge
        for side in (slopes, behind):  # at a bound, the law may be undefined on one side
            if not np.isfinite(carray(side, outputs).sum()):
                apply(model, seen, index, 0.0, side)
                span = nudge
        for unit in range(outputs):
            slopes[unit] = (slopes[unit] - behind[unit]) / span

    def forward(
        model: Network, work: Workspace, observations: Pointer[float], count: int, keep: int
    ) -> int:
        out = stack_array(outputs, np.float64)
        copy(work.inputs, observations, count * inputs)
        for sample in range(padded(count)):
            if sample < count:
                apply(model, observations + sample * inputs, 0, 0.0, out)
            for unit in range(outputs):
                work.outputs[unit * BLOCK + sample] = out[unit]
        return 0

    def backward(model: Network, work: Workspace, count: int, gradient: Pointer[float]) -> int:
        slopes = stack_array(outputs, np.float64)
        for sample in range(count):
            for index in range(size):
                differentiate(model, work.inputs + sample * inputs, index, slopes)
                for unit in range(outputs):
                    gradient[index] += slopes[unit] * work.delta[unit * BLOCK + sample]
        return 0

    def tangent(model: Network, work: Workspace, count: int, direction: Pointer[float]) -> int:
        slopes = stack_array(outputs, np.float64)
        for at in range(outputs * BLOCK):
            work.delta[at] = 0
        for sample in range(count):
            for index in range(size):
                differentiate(model, work.inputs + sample * inputs, index, slopes)
                for unit in range(outputs):
                    work.delta[unit * BLOCK + sample] += slopes[unit] * direction[index]
        return 0

    return {"forward": forward, "backward": backward, "tangent": tangent, "fault": fault}
