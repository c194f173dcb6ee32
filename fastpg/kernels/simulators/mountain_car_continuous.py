"""MountainCarContinuous-v0, which keeps its position and velocity in float32."""

import numpy as np

from fastpg.compiler.simd.lanes import clip
from fastpg.kernels.simulators import mountain_car
from fastpg.runtime.arrays import Array

reset = mountain_car.reset


def step(
    state: Array, action: Array, params: Array, rng: np.random.Generator
) -> tuple[float, bool]:
    position, velocity = mountain_car.drive(state[0], state[1], 0.0015 * clip(action[0], -1, 1))
    state[0], state[1] = np.float32(position), np.float32(velocity)
    arrived = (position >= 0.45) & (velocity >= params[0])
    return 100.0 * arrived - 0.1 * action[0] * action[0], arrived
