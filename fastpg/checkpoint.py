"""Saving an agent, and loading it to continue bit for bit."""

import dataclasses
import operator
import os
from typing import Any

from fastpg.algorithms.base import Agent
from fastpg.algorithms.catalog import ALGORITHMS
from fastpg.archive import read_archive, write_archive
from fastpg.batch import episodes_from_state, episodes_state
from fastpg.envs.registry import as_simulator, from_recipe
from fastpg.policies import CategoricalPolicy, GaussianPolicy, Policy
from fastpg.runtime.checks import choice
from fastpg.runtime.state import State

FORMAT = "fastpg checkpoint"
VERSION = 1
MAX_BYTES = 2**31

_POLICIES = {kind.__name__: kind for kind in (CategoricalPolicy, GaussianPolicy)}


class CheckpointError(ValueError):
    """A file cannot be loaded as an agent."""


def save(agent: Agent, path: str | os.PathLike[str]) -> None:
    algorithm = next((k for k, kind in ALGORITHMS.items() if type(agent) is kind), None)
    options = {field.name: getattr(agent, field.name) for field in dataclasses.fields(agent)}
    del options["env"], options["policy"], options["executor"]
    plain = {k: v for k, v in options.items() if not (callable(v) or hasattr(v, "__dict__"))}
    tree = {
        "format": FORMAT,
        "version": VERSION,
        "algorithm": algorithm,
        "env": agent.simulator.recipe,
        "policy": _policy_recipe(agent.policy),
        "options": plain,
        "own_options": sorted(options.keys() - plain.keys()),
        "learnt": agent.state(),
        "collector": agent.collector.state(),
        "logs": agent.logs(),
        "waiting": [episodes_state(batch) for batch in agent.waiting],
        "counters": [agent.key, agent.steps, agent.episodes],
    }
    write_archive(path, tree)


def load(
    path: str | os.PathLike[str],
    *,
    env: Any = None,
    policy: Policy | None = None,
    algorithm: type[Agent] | None = None,
    max_bytes: int = MAX_BYTES,
    **options: Any,
) -> Agent:
    """The agent saved at `path`.

    A checkpoint holds no code, so pass again whatever was your own: `env`, a `policy` built on
    your function, a subclass as `algorithm`, and options that were functions. Other `options`
    replace the saved ones.
    """
    os.stat(path)  # a missing file is no damaged checkpoint
    try:
        tree = read_archive(path, max_bytes)
        if tree.get("format") != FORMAT:
            raise ValueError("it is not a fastpg checkpoint")
        if tree["version"] > VERSION:
            raise ValueError(f"its format, {tree['version']}, needs a newer fastpg")
        own = {"env": env, "policy": policy, "algorithm": algorithm}
        missing = [name for name, given in own.items() if given is None and tree[name] is None]
        missing += [name for name in tree["own_options"] if name not in options]
        if missing:
            raise ValueError(f"it was saved with code of your own; pass {', '.join(missing)} again")
        return _rebuild(tree, env, policy, algorithm, options)
    except ValueError as error:
        raise CheckpointError(f"cannot load {path}: {error}") from error
    except Exception as error:  # zipfile, zlib and JSON each have their own ways to object
        reason = f"it is damaged or not a fastpg checkpoint ({error!r})"
        raise CheckpointError(f"cannot load {path}: {reason}") from error


def _rebuild(
    tree: State, env: Any, policy: Policy | None, algorithm: type[Agent] | None, options: State
) -> Agent:
    simulator = as_simulator(from_recipe(tree["env"]) if env is None else env)
    kind = algorithm or ALGORITHMS[tree["algorithm"]]
    known = [field.name for field in dataclasses.fields(kind)]
    options = {choice("option", name, known): value for name, value in options.items()}
    recipe = tree["policy"]
    if policy is None:
        widths = [1, *recipe["hidden"]]
        if sum(map(operator.mul, widths, widths[1:])) > tree["learnt"]["policy"]["params"].size:
            raise ValueError("its policy's layers are larger than its parameters")
        policy = _POLICIES[recipe.pop("kind")](simulator, **recipe)
    elif recipe and (given := _policy_recipe(policy)) != recipe:
        raise ValueError(f"its policy is {recipe}, but the one passed is {given}")

    agent = kind(simulator, policy, **tree["options"] | options)
    fresh_keys, untouched = agent.collector.keys, policy.state()
    try:
        agent.restore(tree["learnt"])
        agent.collector.restore(tree["collector"])
        agent.restore_logs(tree["logs"])
        agent.waiting = [episodes_from_state(state) for state in tree["waiting"]]
        agent.key, agent.steps, agent.episodes = map(int, tree["counters"])
    except BaseException as error:
        policy.restore(untouched)
        if options and isinstance(error, KeyError | TypeError):
            raise ValueError(f"what it has learnt does not suit the options {options}") from error
        raise
    if "seed" in options:
        agent.collector.keys = fresh_keys
    return agent


def _policy_recipe(policy: Policy) -> State | None:
    known = type(policy) in _POLICIES.values()
    return {"kind": type(policy).__name__, **policy.recipe()} if known else None
