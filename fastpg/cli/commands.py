"""What each command does."""

import contextlib
import dataclasses
import functools
import importlib
import os
import platform
import sys
import time
from argparse import Namespace
from typing import Any

import gymnasium

from fastpg import comparison
from fastpg.algorithms.base import Agent
from fastpg.algorithms.catalog import ALGORITHMS, algorithm_named
from fastpg.archive import require_writable
from fastpg.c_api import write_library
from fastpg.checkpoint import CheckpointError, load
from fastpg.envs.registry import BUILT_IN, as_simulator, make
from fastpg.envs.simulator import Simulator
from fastpg.plotting import require_plottable
from fastpg.policies import default_policy
from fastpg.runtime import machine
from fastpg.runtime.cache import cache_directory
from fastpg.runtime.checks import choice, whole_number
from fastpg.runtime.threads import get_num_threads

DEFAULT_STEPS = 200_000


def train(arguments: Namespace) -> None:
    began, save = time.perf_counter(), arguments.save or arguments.resume
    _check_outputs(arguments, save, arguments.csv)
    if arguments.save_every is not None and not save:
        raise ValueError("--save-every needs --save FILE")
    agent = _resumed(arguments) if arguments.resume else _new_agent(arguments)
    before = agent.steps
    try:
        agent.learn(**_budget(arguments), save_to=save, save_every=arguments.save_every)
    finally:
        if save and agent.steps > before:
            print(f"saved {save} after {agent.steps:,} steps", file=sys.stderr)
    if arguments.csv:
        agent.history.to_csv(arguments.csv)
    if arguments.plot:
        agent.history.plot(arguments.plot)
    _report(agent, arguments, began)


def evaluate(arguments: Namespace) -> None:
    began = time.perf_counter()
    agent = _loaded(arguments.file, arguments)
    whole_number("--episodes", arguments.eval_episodes)
    _report(agent, arguments, began)


def compare(arguments: Namespace) -> None:
    _check_outputs(arguments)
    kinds = {name: algorithm_named(name) for word in arguments.algos for name in word.split(",")}
    options = _options(arguments, *kinds.values())
    makers = {
        name: functools.partial(kind, **{k: v for k, v in options.items() if k in _defaults(kind)})
        for name, kind in kinds.items()
    }
    result = comparison.compare(
        _environment(arguments),
        makers,
        seeds=arguments.seeds,
        eval_episodes=arguments.eval_episodes,
        **_budget(arguments),
    )
    print(result)
    if arguments.plot:
        result.plot(arguments.plot)


def list_choices(arguments: Namespace) -> None:
    print("Compiled environments (any other id goes to Gymnasium):", *BUILT_IN, sep="\n  ")
    print("\nAlgorithms, and their options' defaults:")
    for name, kind in ALGORITHMS.items():
        flags = (f"--{k.replace('_', '-')} {v}" for k, v in _defaults(kind).items())
        print(f"  {name} ({kind.__name__})", *flags, sep="\n      ")


def info(arguments: Namespace) -> None:
    from importlib.metadata import version

    cached = list(cache_directory().glob("*"))
    lines = {name: version(name) for name in ("fastpg-rl", "numba", "numpy", "gymnasium")}
    lines |= {"python": platform.python_version(), "cpu": machine.target().cpu}
    lines |= {
        "threads": str(get_num_threads()),
        "cache": f"{cache_directory()} ({len(cached)} kernels)",
    }
    for name, value in lines.items():
        print(f"{name:10} {value}")


def export_c(arguments: Namespace) -> None:
    print(*write_library(arguments.directory), sep="\n")


def _defaults(kind: type[Agent]) -> dict[str, Any]:
    hidden = ("env", "policy", "seed", "executor", "features")
    return {f.name: f.default for f in dataclasses.fields(kind) if f.name not in hidden}


def _options(arguments: Namespace, *kinds: type[Agent]) -> dict[str, Any]:
    known = [name for kind in kinds for name in _defaults(kind)]
    owner = f"{kinds[0].__name__} option" if len(kinds) == 1 else "option"
    choices = dict.fromkeys(known + sorted(arguments.flags))
    return {choice(owner, name, choices): value for name, value in arguments.options.items()}


def _budget(arguments: Namespace) -> Any:
    unset = arguments.steps is None and arguments.episodes is None
    return {"episodes": arguments.episodes, "steps": DEFAULT_STEPS if unset else arguments.steps}


def _check_outputs(arguments: Namespace, *paths: str | None) -> None:
    whole_number("--eval-episodes", arguments.eval_episodes, least=0)
    given = [path for path in (*paths, arguments.plot) if path]
    if len(set(map(os.path.realpath, given))) < len(given):
        raise ValueError("each output needs a file of its own")
    for path in given:
        require_writable(path)
    if arguments.plot:
        require_plottable(arguments.plot)


def _environment(arguments: Namespace) -> Any:
    """An id; or `module:name`, for an environment, a function that makes one, or an id that
    importing the module registers.
    """
    name, params = arguments.env, dict(arguments.env_param)
    if name is None and params:
        raise ValueError("--env-param needs the environment to be named too")
    if name and ":" in name:
        module, _, name = name.rpartition(":")
        sys.path.insert(0, os.getcwd())
        members = vars(importlib.import_module(module.removesuffix(".py").replace(os.sep, ".")))
        if name not in gymnasium.registry or name in members:
            found = members[name if name in members else choice(f"name in {module}", name, members)]
            return functools.partial(found, **params) if params else found
    if name is None or not params:
        return name
    made = make(name, **params)
    return made if isinstance(made, Simulator) else functools.partial(make, name, **params)


def _new_agent(arguments: Namespace) -> Agent:
    if arguments.env is None:
        raise ValueError("name an environment, as in `fastpg train CartPole-v1`, or use --resume")
    kind = algorithm_named(arguments.algo or "ppo")
    options, simulator = _options(arguments, kind), as_simulator(_environment(arguments))
    policy: Any = None
    if arguments.hidden is not None:
        policy = default_policy(simulator, arguments.hidden, arguments.seed)
    agent = kind(simulator, policy, seed=arguments.seed, **options)
    agent.policy_was_supplied = False  # it is as fresh as the default one
    return agent


def _loaded(path: str, arguments: Namespace, **options: Any) -> Agent:
    """Naming the saved environment again keeps its saved parameters."""
    env = _environment(arguments)
    if isinstance(env, str):
        with contextlib.suppress(CheckpointError):
            agent = load(path, **options)
            if agent.simulator.name == as_simulator(env).name:
                return agent
    return load(path, env=env, **options)


def _resumed(arguments: Namespace) -> Agent:
    agent = _loaded(arguments.resume, arguments, **arguments.options)
    if arguments.algo and algorithm_named(arguments.algo) is not type(agent):
        raise ValueError(f"{arguments.resume} holds {type(agent).__name__}; leave out --algo")
    if arguments.hidden not in (None, agent.policy.model.hidden):
        raise ValueError(
            f"{arguments.resume} holds layers {agent.policy.model.hidden}; leave out --hidden"
        )
    return agent


def _report(agent: Agent, arguments: Namespace, began: float) -> None:
    if arguments.eval_episodes:
        scores = agent.score(arguments.eval_episodes, arguments.seed, arguments.deterministic)
        label, runs = ("per step", "runs") if agent.is_continuing else ("return", "episodes")
        print(f"{label:10}{scores.mean():.5g} (s.d. {scores.std():.3g} over {len(scores)} {runs})")
    print(f"episodes  {agent.episodes:,}")
    print(f"steps     {agent.steps:,}")
    print(f"time      {time.perf_counter() - began:.2f} s")
