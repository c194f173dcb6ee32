"""All that may be passed as `env`."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import gymnasium

from fastpg.envs.simulator import Simulator


class ParallelEnv(Protocol):
    """PettingZoo's, which need not be installed."""

    possible_agents: list[Any]


EnvObject: TypeAlias = (
    Simulator | gymnasium.Env[Any, Any] | gymnasium.vector.VectorEnv[Any, Any, Any] | ParallelEnv
)
EnvLike: TypeAlias = str | EnvObject | Callable[[], EnvObject]
