"""A linear-quadratic regulator. The state is x followed by the number of steps taken.

The parameters are the horizon, the initial and the process s.d., the shift of the rewards, and
then A, B, Q, R and P, row-major.
"""

import numpy as np

from fastpg.compiler.simd.decorators import jit
from fastpg.compiler.simd.memory import stack_array
from fastpg.records import MAX_LQR_SIZE
from fastpg.runtime.arrays import Array


def _row_times(params: Array, matrix: int, row: int, vector: Array, size: int) -> float:
    total = 0.0
    for column in range(size):
        total += params[np.uint64(matrix + row * size + column)] * vector[column]
    return total


def _quadratic(params: Array, matrix: int, vector: Array, size: int) -> float:
    total = 0.0
    for row in range(size):
        total += vector[row] * row_times(params, matrix, row, vector, size)
    return total


row_times, quadratic = jit(_row_times, forceinline=True), jit(_quadratic, forceinline=True)


def reset(state: Array, params: Array, rng: np.random.Generator) -> None:
    for index in range(state.size - 1):
        state[index] = 0.0 + params[1] * rng.standard_normal()  # never -0.0


def step(
    state: Array, action: Array, params: Array, rng: np.random.Generator
) -> tuple[float, bool]:
    n, m = state.size - 1, action.size
    a = 4
    b = a + n * n
    q = b + n * m
    r = q + n * n
    p = r + m * m
    cost = quadratic(params, q, state, n) + quadratic(params, r, action, m)

    moved = stack_array(MAX_LQR_SIZE, np.float64)
    for row in range(n):
        moved[row] = row_times(params, a, row, state, n) + row_times(params, b, row, action, m)
    for row in range(n):
        state[row] = moved[row] + params[2] * rng.standard_normal()
    state[n] += 1
    finished = state[n] >= params[0]
    return params[3] - cost - (quadratic(params, p, state, n) if finished else 0.0), finished
