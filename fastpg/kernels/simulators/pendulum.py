"""Pendulum-v1. The state is the angle from upright and its rate."""

import math

import numpy as np

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.elementary import floor, sin_cos
from fastpg.compiler.simd.lanes import clip
from fastpg.runtime.arrays import Array

MAX_SPEED = 8.0
MAX_TORQUE = 2.0


@inline
def wrapped(angle: float) -> float:
    """The same direction, in [-pi, pi)."""
    return angle - math.tau * floor(angle * (1 / math.tau) + 0.5)


def reset(state: Array, params: Array, rng: np.random.Generator) -> None:
    state[0] = rng.uniform(-math.pi, math.pi)
    state[1] = rng.uniform(-1.0, 1.0)


def step(
    state: Array, action: Array, params: Array, rng: np.random.Generator
) -> tuple[float, bool]:
    gravity, mass, length, dt = params[0], params[1], params[2], params[3]
    angle, spin, torque = state[0], state[1], clip(action[0], -MAX_TORQUE, MAX_TORQUE)
    tilt = wrapped(angle)
    cost = tilt * tilt + 0.1 * spin * spin + 0.001 * torque * torque

    acceleration = 1.5 * gravity / length * sin_cos(angle)[0] + 3 / (mass * length**2) * torque
    state[1] = clip(spin + dt * acceleration, -MAX_SPEED, MAX_SPEED)
    state[0] = angle + dt * state[1]
    return -cost, False


def observe(state: Array, params: Array, out: Array) -> None:
    out[1], out[0] = sin_cos(state[0])
    out[2] = state[1]
