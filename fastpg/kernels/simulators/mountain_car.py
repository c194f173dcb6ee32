"""MountainCar-v0. The state is position and velocity."""

import numpy as np

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.elementary import sin_cos
from fastpg.compiler.simd.lanes import clip, where
from fastpg.runtime.arrays import Array


@inline
def drive(position: float, velocity: float, push: float) -> tuple[float, float]:
    velocity = clip(velocity + (push - 0.0025 * sin_cos(3 * position)[1]), -0.07, 0.07)
    position = clip(position + velocity, -1.2, 0.6)
    return position, where((position == -1.2) & (velocity < 0), 0, velocity)


def reset(state: Array, params: Array, rng: np.random.Generator) -> None:
    state[0] = rng.uniform(-0.6, -0.4)


def step(state: Array, action: int, params: Array, rng: np.random.Generator) -> tuple[float, bool]:
    state[0], state[1] = drive(state[0], state[1], 0.001 * (action - 1))
    return -1.0, (state[0] >= 0.5) & (state[1] >= params[0])
