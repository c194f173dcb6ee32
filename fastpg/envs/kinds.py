"""All that may be passed as `env`."""

from collections.abc import Callable
from typing import Any, Protocol

import gymnasium

from fastpg.envs.simulator import Simulator


class ParallelEnv(Protocol):
    """PettingZoo's, which need not be installed."""

    possible_agents: list[Any]


type EnvObject = (
    Simulator | gymnasium.Env[Any, Any] | gymnasium.vector.VectorEnv[Any, Any, Any] | ParallelEnv
)
type EnvLike = str | EnvObject | Callable[[], EnvObject]
