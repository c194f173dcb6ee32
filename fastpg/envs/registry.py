"""From ids, objects and functions to simulators."""

import difflib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium

from fastpg.envs import classic, tabular
from fastpg.envs.builtin import BuiltInEnv
from fastpg.envs.compiled import time_limit
from fastpg.envs.lqr import LQR, moving_particle
from fastpg.envs.python import GymnasiumSimulator
from fastpg.envs.simulator import Simulator
from fastpg.envs.vector import VectorSimulator
from fastpg.runtime.arrays import as_array
from fastpg.runtime.checks import choice

BUILT_IN: dict[str, Callable[..., BuiltInEnv]] = {
    "CartPole-v1": classic.cartpole,
    "Pendulum-v1": classic.pendulum,
    "Acrobot-v1": classic.acrobot,
    "MountainCar-v0": classic.mountain_car,
    "MountainCarContinuous-v0": classic.mountain_car_continuous,
    "FrozenLake-v1": tabular.frozen_lake("FrozenLake-v1"),
    "FrozenLake8x8-v1": tabular.frozen_lake("FrozenLake8x8-v1"),
    "CliffWalking-v1": tabular.cliff_walking,
    "TabularMDP": tabular.from_arrays,
    "LQR": LQR,
    "MovingParticle": moving_particle,
}


def make(env_id: str, *, max_steps: float | None = None, **params: Any) -> Any:
    """The compiled environment with this id, or Gymnasium's if there is none.

    `max_steps` replaces the environment's own time limit, and `math.inf` removes it.
    Parameters that only Gymnasium's
    version has, such as `render_mode`, select that version.
    """
    name = _known_id(env_id)
    if name in BUILT_IN:
        accepted = inspect.signature(BUILT_IN[name]).parameters
        unknown = [key for key in params if key not in accepted]
        if not unknown:
            arguments = params if max_steps is None else params | {"max_steps": max_steps}
            env = BUILT_IN[name](**arguments)
            env.recipe = {"env_id": name} | {k: _storable(v) for k, v in arguments.items()}
            env.fixed_names = frozenset(accepted)
            return env
        if name not in gymnasium.registry:
            choice(f"{name} parameter", unknown[0], accepted)
            raise ValueError(f"unknown {name} parameter {unknown[0]!r}; use {', '.join(accepted)}")
    limit = None if max_steps is None else time_limit(max_steps) or -1  # Gymnasium's "none"
    try:
        return gymnasium.make(name, max_episode_steps=limit, **params)
    except gymnasium.error.Error as error:
        raise ValueError(f"cannot make {name!r}: {error}") from error


def _storable(value: Any) -> Any:
    """A copy of a parameter, in a type that a checkpoint can hold."""
    if isinstance(value, list | tuple):
        return [_storable(entry) for entry in value]
    return (
        value
        if value is None or isinstance(value, str)
        else as_array("a parameter", value).copy()[()]
    )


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


def _comes_with_gymnasium(env_id: str) -> bool:
    spec = gymnasium.registry.get(env_id)
    return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")


def from_recipe(recipe: dict[str, Any]) -> Any:
    """The environment that a checkpoint names. A file can choose only among known ones."""
    name = recipe["env_id"]
    if name in BUILT_IN and recipe.keys() <= {
        "env_id",
        *inspect.signature(BUILT_IN[name]).parameters,
    }:
        return make(**recipe)
    if _comes_with_gymnasium(name):
        return name
    raise ValueError(f"{name!r} comes with neither fastpg nor Gymnasium; pass env")


@functools.cache
def _shared_built_in(env_id: str) -> BuiltInEnv:
    """Rollouts only read a compiled environment, so one serves all."""
    env: BuiltInEnv = make(env_id)
    return env


def as_simulator(env: Any) -> Simulator:
    """The simulator for an id, a fastpg or Gymnasium environment, or a function that makes one."""
    create = None
    if isinstance(env, str):
        if _known_id(env) in BUILT_IN:
            return _shared_built_in(_known_id(env))
        create = functools.partial(make, env)
    elif callable(env) and not isinstance(env, gymnasium.Env):
        create = env
    made = create() if create else env
    if isinstance(made, Simulator):
        return made
    if isinstance(made, gymnasium.vector.VectorEnv):
        return VectorSimulator(made)
    if isinstance(made, gymnasium.Env):
        simulator = GymnasiumSimulator(made, create)
        if isinstance(env, str) and _comes_with_gymnasium(simulator.name):
            simulator.recipe = {"env_id": simulator.name}
        return simulator
    raise ValueError(
        "env must be an id, a fastpg or Gymnasium environment, or a function that makes one, "
        f"not {made!r}"
    )
