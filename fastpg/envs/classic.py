"""Gymnasium's classic control tasks, compiled. Parameters have Gymnasium's attribute names."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from fastpg.envs.builtin import BuiltInEnv
from fastpg.runtime.arrays import Array, finite_array

_FRAME_RATES = {"CartPole-v1": 50, "Acrobot-v1": 15}  # Gymnasium shows the others at 30


class ClassicEnv(BuiltInEnv):
    """Once `render_mode` is "rgb_array", `render` has Gymnasium's version of the task draw it."""

    def __init__(self, name: str, *arguments: Any) -> None:
        super().__init__(name, *arguments)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": _FRAME_RATES.get(name, 30)}
        self.drawn_params: dict[str, float] = {}  # those that change the picture
        self._artist: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_artist": None}

    def render(self) -> Any:
        """The current state as an array of shape (height, width, 3)."""
        if self.render_mode != "rgb_array":
            raise ValueError('set render_mode to "rgb_array" first')
        if self._artist is None:
            self._artist = gymnasium.make(self.name, render_mode="rgb_array").unwrapped
        # Only the pendulum's picture reads `last_u`, for the arrow that shows the torque.
        torque = float(self._running()[1].actions[0, 0]) if self._elapsed else None
        vars(self._artist).update(self.drawn_params, state=self.state.copy(), last_u=torque)
        return self._artist.render()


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
) -> ClassicEnv:
    limits = (x_threshold, theta_threshold_radians)
    params = _numbers(gravity, masscart, masspole, length, force_mag, tau, *limits)
    observations = _symmetric_box(2 * limits[0], np.inf, 2 * limits[1], np.inf)
    env = ClassicEnv("CartPole-v1", "cartpole", observations, Discrete(2), 4, params, max_steps)
    env.drawn_params = {"length": length, "x_threshold": x_threshold}
    return env


def pendulum(
    max_steps: int | None = 200,
    *,
    g: float = 10.0,
    m: float = 1.0,
    l: float = 1.0,  # noqa: E741
    dt: float = 0.05,
) -> ClassicEnv:
    spaces = _symmetric_box(1, 1, 8), _symmetric_box(2)
    return ClassicEnv("Pendulum-v1", "pendulum", *spaces, 2, _numbers(g, m, l, dt), max_steps)


def acrobot(max_steps: int | None = 500, *, dt: float = 0.2) -> ClassicEnv:
    spaces = _symmetric_box(1, 1, 1, 1, 4 * math.pi, 9 * math.pi), Discrete(3)
    env = ClassicEnv("Acrobot-v1", "acrobot", *spaces, 4, _numbers(dt), max_steps)
    env.step_seconds *= 2
    return env


def _hill() -> Box:
    return Box(np.array([-1.2, -0.07], np.float32), np.array([0.6, 0.07], np.float32))


def mountain_car(max_steps: int | None = 200, *, goal_velocity: float = 0.0) -> ClassicEnv:
    rest = (_hill(), Discrete(3), 2, _numbers(goal_velocity), max_steps)
    return ClassicEnv("MountainCar-v0", "mountain_car", *rest)


def mountain_car_continuous(
    max_steps: int | None = 999, *, goal_velocity: float = 0.0
) -> ClassicEnv:
    rest = (_hill(), _symmetric_box(1), 2, _numbers(goal_velocity), max_steps)
    return ClassicEnv("MountainCarContinuous-v0", "mountain_car_continuous", *rest)
