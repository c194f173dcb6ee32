"""Gymnasium's classic control tasks, compiled. Parameters have Gymnasium's attribute names."""

import math

import numpy as np
from gymnasium.spaces import Box, Discrete

from fastpg.envs.builtin import BuiltInEnv
from fastpg.runtime.arrays import Array, finite_array


def _symmetric_box(*bounds: float) -> Box:
    high = np.array(bounds, np.float32)
    return Box(-high, high)


def _numbers(*params: float) -> Array:
    return finite_array("the environment's parameters", params)


def cartpole(
    max_steps: int | None = 500,
    *,
    gravity: float = 9.8,
    masscart: float = 1.0,
    masspole: float = 0.1,
    length: float = 0.5,
    force_mag: float = 10.0,
    tau: float = 0.02,
    x_threshold: float = 2.4,
    theta_threshold_radians: float = 12 * 2 * math.pi / 360,
) -> BuiltInEnv:
    limits = (x_threshold, theta_threshold_radians)
    params = _numbers(gravity, masscart, masspole, length, force_mag, tau, *limits)
    observations = _symmetric_box(2 * limits[0], np.inf, 2 * limits[1], np.inf)
    return BuiltInEnv("CartPole-v1", "cartpole", observations, Discrete(2), 4, params, max_steps)


def pendulum(
    max_steps: int | None = 200,
    *,
    g: float = 10.0,
    m: float = 1.0,
    l: float = 1.0,  # noqa: E741
    dt: float = 0.05,
) -> BuiltInEnv:
    spaces = _symmetric_box(1, 1, 8), _symmetric_box(2)
    return BuiltInEnv("Pendulum-v1", "pendulum", *spaces, 2, _numbers(g, m, l, dt), max_steps)


def acrobot(max_steps: int | None = 500, *, dt: float = 0.2) -> BuiltInEnv:
    spaces = _symmetric_box(1, 1, 1, 1, 4 * math.pi, 9 * math.pi), Discrete(3)
    env = BuiltInEnv("Acrobot-v1", "acrobot", *spaces, 4, _numbers(dt), max_steps)
    env.step_seconds *= 2
    return env


def _hill() -> Box:
    return Box(np.array([-1.2, -0.07], np.float32), np.array([0.6, 0.07], np.float32))


def mountain_car(max_steps: int | None = 200, *, goal_velocity: float = 0.0) -> BuiltInEnv:
    rest = (_hill(), Discrete(3), 2, _numbers(goal_velocity), max_steps)
    return BuiltInEnv("MountainCar-v0", "mountain_car", *rest)


def mountain_car_continuous(
    max_steps: int | None = 999, *, goal_velocity: float = 0.0
) -> BuiltInEnv:
    rest = (_hill(), _symmetric_box(1), 2, _numbers(goal_velocity), max_steps)
    return BuiltInEnv("MountainCarContinuous-v0", "mountain_car_continuous", *rest)
