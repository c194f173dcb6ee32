"""All that may be passed as `env`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium

from fastpg.envs.simulator import Simulator

EnvObject: TypeAlias = (
    Simulator | gymnasium.Env[Any, Any] | gymnasium.vector.VectorEnv[Any, Any, Any]
)
EnvLike: TypeAlias = str | EnvObject | Callable[[], EnvObject]
