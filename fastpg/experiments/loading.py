"""Making an agent again from its checkpoint."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any

from fastpg.algorithms.agent import Agent
from fastpg.algorithms.catalog import ALGORITHMS
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator, from_recipe
from fastpg.envs.simulator import Simulator
from fastpg.policies.base import Policy
from fastpg.runtime.checks import choice
from fastpg.runtime.files import PathLike
from fastpg.runtime.state import State
from fastpg.training import checkpoint

MAX_BYTES = 2**31


class CheckpointError(ValueError):
    """A file cannot be loaded as an agent."""


def load(
    path: PathLike,
    *,
    env: EnvLike | None = None,
    policy: Policy | None = None,
    algorithm: type[Agent] | None = None,
    max_bytes: int = MAX_BYTES,
    **options: Any,
) -> Agent:
    """The agent that was saved at `path`, ready to go on learning.

    A checkpoint holds no code, so pass again whatever was your own.

    Parameters
    ----------
    path : str or path
    env : optional
        Needed unless it was a built-in, or one of Gymnasium's that you named by its id.
    policy : Policy, optional
        Needed if it was built on a function of yours. It is given the saved parameters.
    algorithm : type, optional
        Needed if it was a subclass of your own.
    max_bytes : int
        Refuse a file that would unpack to more than this.
    **options
        Those that were functions of yours, such as a schedule. Any others replace the saved ones.

    Returns
    -------
    Agent

    Raises
    ------
    CheckpointError
        If the file is damaged, foreign or from a newer fastpg, or if an argument is missing.

    Examples
    --------
    >>> _ = fastpg.PPO("CartPole-v1").learn(steps=2048, save_to="agent.npz")
    >>> fastpg.load("agent.npz", learning_rate=1e-4)
    <PPO on CartPole-v1, after 2,048 steps>
    """
    with explaining_failure(path):
        tree = checkpoint.read_checkpoint(path, max_bytes)
        own = {"env": env, "policy": policy, "algorithm": algorithm}
        missing = [name for name, given in own.items() if given is None and tree[name] is None]
        missing += [name for name in tree["own_options"] if name not in options]
        if missing:
            raise ValueError(f"it was saved with code of your own; pass {', '.join(missing)} again")
        simulator = as_simulator(from_recipe(tree["env"]) if env is None else env)
        kind = algorithm or ALGORITHMS[tree["algorithm"]]
        options = {choice("option", name, kind.options): value for name, value in options.items()}
        saved = checkpoint.saved_options(tree)
        if unknown := saved.keys() - kind.options.keys():
            raise ValueError(f"it does not suit {kind.__name__}, which has no {min(unknown)}")
        agent = kind(simulator, _policy_for(tree, simulator, policy), **saved | options)
        _restore(agent, tree, options)
    return agent


def read_notes(path: PathLike) -> State:
    """How the run in a checkpoint was started from the command line."""
    with explaining_failure(path):
        return dict(checkpoint.read_checkpoint(path, MAX_BYTES)["notes"])


def read_policy(path: PathLike, *, like: Policy) -> Policy:
    """The policy in a checkpoint, which must have the shape of `like`."""
    with explaining_failure(path):
        tree = checkpoint.read_checkpoint(path, MAX_BYTES)
        _require_same_shape(tree, policy := like.copy())
        policy.restore(tree["learnt"]["policy"])
    return policy


@contextlib.contextmanager
def explaining_failure(path: PathLike) -> Iterator[None]:
    os.stat(path)  # a missing file is no damaged checkpoint
    try:
        yield
    except ValueError as error:
        raise CheckpointError(f"cannot load {path}: {error}") from error
    except Exception as error:  # zipfile, zlib and JSON each have their own ways to object
        reason = f"it is damaged or not a fastpg checkpoint ({error!r})"
        raise CheckpointError(f"cannot load {path}: {reason}") from error


def _policy_for(tree: State, simulator: Simulator, given: Policy | None) -> Policy:
    if given is not None:
        _require_same_shape(tree, given)
        return given
    recipe = tree["policy"]
    widths = [1, *recipe["hidden"]]
    if math.sumprod(widths[:-1], widths[1:]) > tree["learnt"]["policy"]["params"].size:
        raise ValueError("its policy's layers are larger than its parameters")
    return checkpoint.POLICIES[recipe.pop("kind")](simulator, **recipe)


def _require_same_shape(tree: State, policy: Policy) -> None:
    if tree["policy"] and (other := checkpoint.policy_recipe(policy)) != tree["policy"]:
        raise ValueError(f"its policy is {tree['policy']}, but the one passed is {other}")


def _restore(agent: Agent, tree: State, new_options: dict[str, object]) -> None:
    new_keys, untouched = agent.collector.keys, agent.policy.state()
    try:
        checkpoint.restore_run(agent, tree)
    except BaseException as error:
        agent.policy.restore(untouched)  # it may be the user's own
        if isinstance(error, KeyError | TypeError):
            wanted = f"{type(agent).__name__} with {new_options or 'its saved options'}"
            raise ValueError(f"what it has learnt does not suit {wanted} ({error!r})") from error
        raise
    if "seed" in new_options:
        agent.collector.keys = new_keys
