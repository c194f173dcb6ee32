"""Acrobot-v1: two unit links with unit masses at their middles, by the "book" equations.

The state is the two joint angles and their rates.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.elementary import sin_cos
from fastpg.compiler.simd.lanes import clip
from fastpg.kernels.simulators.pendulum import wrapped
from fastpg.runtime.arrays import Array

GRAVITY = 9.8


@inline
def _rates(state: Sequence[float], torque: float) -> tuple[float, ...]:
    shoulder, elbow, shoulder_spin, elbow_spin = state
    (shoulder_sine, shoulder_cosine), (sine, cosine) = sin_cos(shoulder), sin_cos(elbow)
    inertia, coupling = 3.5 + cosine, 1.25 + 0.5 * cosine
    outer_load = 0.5 * GRAVITY * (shoulder_sine * cosine + shoulder_cosine * sine)
    coriolis = sine * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
    load = 1.5 * GRAVITY * shoulder_sine + outer_load - coriolis
    ratio = coupling / inertia
    drive = torque + ratio * load - 0.5 * shoulder_spin * shoulder_spin * sine - outer_load
    elbow_acceleration = drive / (1.25 - coupling * ratio)
    return (
        shoulder_spin,
        elbow_spin,
        -ratio * elbow_acceleration - load / inertia,
        elbow_acceleration,
    )


@inline
def _runge_kutta(start: Sequence[float], torque: float, dt: float) -> tuple[float, ...]:
    slopes = [_rates(start, torque)]
    for span in (dt / 2, dt / 2, dt):
        slopes.append(
            _rates([x + span * k for x, k in zip(start, slopes[-1], strict=True)], torque)
        )
    return tuple(
        x + dt / 6 * (a + 2 * (b + c) + d) for x, a, b, c, d in zip(start, *slopes, strict=True)
    )


def reset(state: Array, params: Array, rng: np.random.Generator) -> None:
    for index in range(4):
        state[index] = rng.uniform(-0.1, 0.1)


def step(state: Array, action: int, params: Array, rng: np.random.Generator) -> tuple[float, bool]:
    moved = _runge_kutta((state[0], state[1], state[2], state[3]), action - 1.0, params[0])
    state[0], state[1] = wrapped(moved[0]), wrapped(moved[1])
    state[2] = clip(moved[2], -4 * math.pi, 4 * math.pi)
    state[3] = clip(moved[3], -9 * math.pi, 9 * math.pi)
    raised = -sin_cos(state[0])[1] - sin_cos(state[0] + state[1])[1] > 1
    return 0.0 if raised else -1.0, raised


def observe(state: Array, params: Array, out: Array) -> None:
    out[1], out[0] = sin_cos(state[0])
    out[3], out[2] = sin_cos(state[1])
    out[4], out[5] = state[2], state[3]
