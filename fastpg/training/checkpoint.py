"""An agent's whole state as a file, and putting that state back."""

import dataclasses
from typing import Any

import numpy as np

from fastpg.data.batch import episodes_from_state, episodes_state
from fastpg.learning.limits import Multiplier
from fastpg.policies.base import Policy
from fastpg.policies.standard import STANDARD_POLICIES
from fastpg.runtime.files import PathLike
from fastpg.runtime.state import State
from fastpg.training.algorithm import POLICY_SHAPE, Algorithm
from fastpg.training.archive import read_archive, require_format, write_archive
from fastpg.training.migrations import MIGRATIONS
from fastpg.training.schedules import Linear

FORMAT = "fastpg checkpoint"
VERSION = 4

POLICIES = {kind.__name__: kind for kind in STANDARD_POLICIES}

_SAVED_APART = ("env", "policy", "workers", "executor", "limits", *POLICY_SHAPE)


def write_checkpoint(agent: Algorithm, path: PathLike) -> None:
    options = {name: value for name, value in agent.given.items() if name not in _SAVED_APART}
    plain = {name: value for name, value in options.items() if _is_plain(value)}
    linear = {k: dataclasses.asdict(v) for k, v in options.items() if type(v) is Linear}
    tree = {
        "format": FORMAT,
        "version": VERSION,
        "algorithm": type(agent).name,
        "env": agent.simulator.recipe,
        "policy": policy_recipe(agent.policy),
        "options": plain,
        "linear_schedules": linear,
        "own_options": sorted(options.keys() - plain.keys() - linear.keys()),
        "learnt": agent.state(),
        "collector": agent.collector.state(),
        "history": agent.history.state(),
        "waiting": [episodes_state(batch) for batch in agent.waiting],
        "uncounted": agent.uncounted.state(),
        "host": agent.host.state(),
        "draws": agent.policy.draw_log.state(),
        "limits": agent.limits and list(agent.limits.items()),
        "multipliers": [[k, *dataclasses.astuple(v)] for k, v in agent.multipliers.items()],
        "key": agent.key,
        "steps": agent.steps,
        "episodes": agent.episodes,
        "notes": agent.notes,
    }
    write_archive(path, tree)


def read_checkpoint(path: PathLike, max_bytes: int) -> State:
    """The file's tree, in today's format."""
    tree = read_archive(path, max_bytes)
    require_format(tree, FORMAT, VERSION, "a fastpg checkpoint")
    for version in range(tree["version"], VERSION):
        MIGRATIONS[version](tree)
    return tree


def saved_options(tree: State) -> dict[str, Any]:
    schedules = {name: Linear(**fields) for name, fields in tree["linear_schedules"].items()}
    limits = {"limits": dict(tree["limits"])} if tree["limits"] else {}
    return dict(tree["options"]) | schedules | limits


def restore_run(agent: Algorithm, tree: State) -> None:
    """Put a new agent where the saved one was."""
    agent.restore(tree["learnt"])
    agent.collector.restore(tree["collector"])
    agent.history.restore(tree["history"])
    agent.uncounted.restore(tree["uncounted"])
    agent.waiting = [episodes_from_state(state) for state in tree["waiting"]]
    agent.key, agent.steps, agent.episodes = (int(tree[k]) for k in ("key", "steps", "episodes"))
    agent.host.restore(tree["host"])
    agent.policy.draw_log.restore(tree["draws"])
    agent.multipliers = {name: Multiplier(*map(float, rest)) for name, *rest in tree["multipliers"]}
    agent.notes = dict(tree["notes"])


def policy_recipe(policy: Policy) -> State | None:
    """What would make a policy of this shape again, or None if that takes the user's code."""
    known = type(policy) in POLICIES.values()
    return {"kind": type(policy).__name__, **policy.recipe()} if known else None


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | np.generic | np.ndarray)
