"""From ids, objects and functions to simulators."""

import difflib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium

from fastpg.envs import classic
from fastpg.envs.builtin import BuiltInEnv
from fastpg.envs.lqr import LQR
from fastpg.envs.python import GymnasiumSimulator
from fastpg.envs.simulator import Simulator
from fastpg.runtime.checks import choice, whole_number

BUILT_IN: dict[str, Callable[..., BuiltInEnv]] = {
    "CartPole-v1": classic.cartpole,
    "Pendulum-v1": classic.pendulum,
    "LQR": LQR,
}


def make(env_id: str, *, max_steps: int | None = None, **params: Any) -> Any:
    """The compiled environment with this id, or Gymnasium's if there is none.

    `max_steps` replaces the environment's own time limit. Parameters that only Gymnasium's
    version has, such as `render_mode`, select that version.
    """
    name = _known_id(env_id)
    if max_steps is not None:
        max_steps = whole_number("max_steps", max_steps)
    if name in BUILT_IN:
        accepted = inspect.signature(BUILT_IN[name]).parameters
        unknown = [key for key in params if key not in accepted]
        if not unknown:
            arguments = params if max_steps is None else params | {"max_steps": max_steps}
            env = BUILT_IN[name](**arguments)
            env.recipe = {"env_id": name, **arguments}
            return env
        if name not in gymnasium.registry:
            choice(f"{name} parameter", unknown[0], accepted)
            raise ValueError(f"unknown {name} parameter {unknown[0]!r}; use {', '.join(accepted)}")
    try:
        return gymnasium.make(name, max_episode_steps=max_steps, **params)
    except gymnasium.error.Error as error:
        raise ValueError(f"cannot make {name!r}: {error}") from error


def _known_id(env_id: str) -> str:
    """The registered id that `env_id` spells, whatever its case and with or without a version."""
    if not isinstance(env_id, str):
        raise ValueError(f"an environment id is a string, not {env_id!r}")
    if env_id in BUILT_IN or env_id in gymnasium.registry or ":" in env_id:
        return env_id
    ids = [*sorted(gymnasium.registry), *BUILT_IN]
    spellings = {name.lower().rsplit("-v", 1)[0]: name for name in ids}
    spellings |= {name.lower(): name for name in ids}
    if env_id.lower() in spellings:
        return spellings[env_id.lower()]
    close = difflib.get_close_matches(env_id.lower(), spellings, n=1)
    advice = f"did you mean {spellings[close[0]]!r}?" if close else f"try {', '.join(BUILT_IN)}"
    raise ValueError(f"unknown environment {env_id!r}; {advice}")


def as_simulator(env: Any) -> Simulator:
    """The simulator for an id, a fastpg or Gymnasium environment, or a function that makes one."""
    create = None
    if isinstance(env, str):
        create = functools.partial(make, env)
    elif callable(env) and not isinstance(env, gymnasium.Env):
        create = env
    made = create() if create else env
    if isinstance(made, Simulator):
        return made
    if isinstance(made, gymnasium.Env):
        return GymnasiumSimulator(made, create)
    raise ValueError(
        "env must be an id, a fastpg or Gymnasium environment, or a function that makes one, "
        f"not {made!r}"
    )
