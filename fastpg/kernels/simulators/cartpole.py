"""CartPole-v1. The state is position, velocity, angle and angular velocity."""

import numpy as np

from fastpg.compiler.simd.elementary import sin_cos
from fastpg.runtime.arrays import Array


def reset(state: Array, params: Array, rng: np.random.Generator) -> None:
    for index in range(4):
        state[index] = rng.uniform(-0.05, 0.05)


def step(state: Array, action: int, params: Array, rng: np.random.Generator) -> tuple[float, bool]:
    gravity, cart_mass, pole_mass, half_length = params[0], params[1], params[2], params[3]
    push, dt, position_limit, angle_limit = params[4], params[5], params[6], params[7]
    position, velocity, angle, spin = state[0], state[1], state[2], state[3]
    sine, cosine = sin_cos(angle)

    per_mass = 1 / (cart_mass + pole_mass)
    leverage = pole_mass * half_length * per_mass
    drive = (push if action == 1 else -push) * per_mass + leverage * spin * spin * sine
    inertia = half_length * (4 / 3) - leverage * cosine * cosine
    angular_acceleration = (gravity * sine - cosine * drive) / inertia

    state[0] = position + dt * velocity
    state[1] = velocity + dt * (drive - leverage * angular_acceleration * cosine)
    state[2] = angle + dt * spin
    state[3] = spin + dt * angular_acceleration
    return 1.0, (abs(state[0]) > position_limit) | (abs(state[2]) > angle_limit)
