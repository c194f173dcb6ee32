"""From ids, objects and functions to simulators."""

import difflib
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, cast, overload

import gymnasium
import numpy as np

from fastpg.envs import classic, tabular
from fastpg.envs.builtin import BuiltInEnv
from fastpg.envs.compiled import time_limit
from fastpg.envs.kinds import EnvLike
from fastpg.envs.lqr import LQR, moving_particle
from fastpg.envs.pettingzoo import PettingZooSimulator
from fastpg.envs.python import GymnasiumSimulator
from fastpg.envs.simulator import Simulator
from fastpg.envs.vector import VectorSimulator
from fastpg.runtime.arrays import as_array, is_instance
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


type Env = gymnasium.Env[Any, Any]
type _Tabular = Literal["TabularMDP", "FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1"]


@overload
def make(
    env_id: Literal["LQR", "MovingParticle"], *, max_steps: float | None = None, **params: object
) -> LQR: ...
@overload
def make(
    env_id: _Tabular, *, max_steps: float | None = None, **params: object
) -> tabular.TabularMDP: ...
@overload
def make(env_id: str, *, max_steps: float | None = None, **params: object) -> Env: ...
def make(env_id: str, *, max_steps: float | None = None, **params: Any) -> Env:
    """The compiled environment with this id, or Gymnasium's if there is none.

    Parameters
    ----------
    env_id : str
        In any letter case. Without a version, it means the latest.
    max_steps : int, optional
        Replaces the environment's own time limit. `math.inf` removes it.
    **params
        Of the environment. One that only Gymnasium's version has, such as `render_mode`, selects
        that version.

    Returns
    -------
    gymnasium.Env

    Examples
    --------
    >>> fastpg.make("cartpole", length=1.0, max_steps=200)
    <ClassicEnv CartPole-v1>
    """
    name = _known_id(env_id)
    if name in BUILT_IN:
        accepted = inspect.signature(BUILT_IN[name]).parameters
        unknown = [key for key in params if key not in accepted]
        if not unknown:
            arguments = params if max_steps is None else params | {"max_steps": max_steps}
            env = BUILT_IN[name](**arguments)
            env.recipe = _recipe(name, arguments)
            env.fixed_names = frozenset(accepted)
            return env
        if name not in gymnasium.registry:
            choice(f"{name} parameter", unknown[0], accepted)
            raise ValueError(f"unknown {name} parameter {unknown[0]!r}; use {', '.join(accepted)}")
    if "max_episode_steps" in params:
        raise ValueError("the time limit is called max_steps, not max_episode_steps")
    limit = None if max_steps is None else time_limit(max_steps) or -1  # Gymnasium's "none"
    try:
        return gymnasium.make(name, max_episode_steps=limit, **params)
    except (gymnasium.error.Error, TypeError) as error:
        raise ValueError(f"cannot make {name!r}: {error}") from error


def make_simulator(env_id: str, params: Mapping[str, Any]) -> Simulator:
    """The simulator of `make(env_id, **params)`, with as many instances as are asked for.

    If the id comes with fastpg or Gymnasium, `from_recipe` restores it from its `recipe`.
    """
    name = _known_id(env_id)
    simulator = as_simulator(functools.partial(make, name, **params))
    if isinstance(simulator, GymnasiumSimulator) and _comes_with_gymnasium(simulator.name):
        simulator.recipe = _recipe(simulator.name, params)
    return simulator


def _recipe(env_id: str, params: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if a parameter is more than data, and so cannot go in a checkpoint."""
    try:
        return {"env_id": env_id} | {name: _storable(value) for name, value in params.items()}
    except ValueError:
        return None


def _storable(value: Any) -> Any:
    """A copy of a parameter, in a type that a checkpoint can hold."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_storable(entry) for entry in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _storable(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "SU":
        return value.copy()
    return as_array("a parameter", value).copy()[()]


def _name_and_version(env_id: str) -> tuple[str, int]:
    versioned = re.fullmatch(r"(.+)-v(\d+)", env_id)
    return (versioned[1], int(versioned[2])) if versioned else (env_id, -1)


def _known_id(env_id: str) -> str:
    """The registered id that `env_id` spells, whatever its case and with or without a version."""
    if not isinstance(env_id, str):
        raise ValueError(f"an environment id is a string, not {env_id!r}")
    if env_id in BUILT_IN or env_id in gymnasium.registry or ":" in env_id:
        return env_id
    ids = sorted([*gymnasium.registry, *BUILT_IN], key=lambda name: _name_and_version(name)[1])
    latest = {_name_and_version(name)[0]: name for name in ids}
    if env_id in latest:
        return latest[env_id]
    spellings = {_name_and_version(name)[0].lower(): name for name in ids}
    spellings |= {name.lower(): name for name in ids}
    if env_id.lower() in spellings:
        return spellings[env_id.lower()]
    close = difflib.get_close_matches(env_id.lower(), spellings, n=1)
    advice = f"did you mean {spellings[close[0]]!r}?" if close else f"try {', '.join(BUILT_IN)}"
    raise ValueError(f"unknown environment {env_id!r}; {advice}")


def _comes_with_gymnasium(env_id: str) -> bool:
    spec = gymnasium.registry.get(env_id)
    return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")


def from_recipe(recipe: Mapping[str, Any]) -> Simulator:
    """The environment that a checkpoint names.

    A file can choose only among fastpg's and Gymnasium's own. Any other id could import a module,
    or hand the file's parameters to code that runs them.
    """
    params = dict(recipe)
    name = params.pop("env_id")
    compiled = name in BUILT_IN and params.keys() <= {*inspect.signature(BUILT_IN[name]).parameters}
    if compiled or _comes_with_gymnasium(name):
        return make_simulator(name, params)
    raise ValueError(f"{name!r} comes with neither fastpg nor Gymnasium; pass env")


@functools.cache
def _shared_built_in(env_id: str) -> Simulator:
    """Rollouts only read a compiled environment, so one serves all."""
    return as_simulator(make(env_id))


def as_simulator(env: EnvLike) -> Simulator:
    """The simulator for an id, a fastpg or Gymnasium environment, or a function that makes one."""
    if isinstance(env, str):
        name = _known_id(env)
        return _shared_built_in(name) if name in BUILT_IN else make_simulator(name, {})
    create = env if callable(env) and not isinstance(env, gymnasium.Env) else None
    made = create() if create else env
    if isinstance(made, Simulator):
        return made
    if isinstance(made, gymnasium.vector.VectorEnv):
        return VectorSimulator(made)
    if isinstance(made, gymnasium.Env):
        return GymnasiumSimulator(made, cast("Callable[[], Env] | None", create))
    if is_instance(made, "pettingzoo", "ParallelEnv"):
        return PettingZooSimulator(made, create)
    if is_instance(made, "pettingzoo", "AECEnv"):
        raise ValueError("pass PettingZoo's parallel_env(); for turns, use agent.ask and tell_step")
    raise ValueError(
        "env must be an id, a fastpg, Gymnasium or PettingZoo environment, or a function that "
        f"makes one, not {made!r}"
    )
