"""A tabular MDP. The state is its number.

The parameters are the numbers of states, actions and outcomes, the cumulative initial
distribution, and for each state and action four rows with one entry per outcome: the cumulative
probability, the next state, the reward and whether the episode terminates.
"""

import numpy as np

from fastpg.compiler.simd.decorators import jit
from fastpg.runtime.arrays import Array


@jit
def _pick(params: Array, start: int, count: int, draw: float) -> int:
    """The first of `count` cumulative probabilities that exceeds the draw."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) >> 1
        if params[start + middle] > draw:
            high = middle
        else:
            low = middle + 1
    return low


def reset(state: Array, params: Array, rng: np.random.Generator) -> None:
    state[0] = _pick(params, 3, int(params[0]), rng.random())


def step(state: Array, action: int, params: Array, rng: np.random.Generator) -> tuple[float, bool]:
    states, actions, outcomes = int(params[0]), int(params[1]), int(params[2])
    rows = 3 + states + 4 * outcomes * (int(state[0]) * actions + action)
    entry = rows + _pick(params, rows, outcomes, rng.random())
    state[0] = params[entry + outcomes]
    return params[entry + 2 * outcomes], params[entry + 3 * outcomes] != 0
