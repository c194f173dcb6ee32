"""Compiling ahead of a fork or a timed run."""

from collections.abc import Callable

import numpy as np

from fastpg.algorithms.catalog import ALGORITHMS
from fastpg.envs.builtin import BuiltInEnv
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.estimators import returns


def warmup(*envs: EnvLike) -> None:
    """Compile, or load from the cache, what training on these environments needs.

    Call it before a fork or a timed run. No simulator of yours is stepped.

    Parameters
    ----------
    *envs
        By default CartPole-v1 and Pendulum-v1, and the usual calls of the estimators. Kernels are
        specialised, so a call with other dtypes or keywords still compiles its own.
    """
    for simulator in map(as_simulator, envs or ("CartPole-v1", "Pendulum-v1")):
        simulator.open(1).close()
        stand_in = "CartPole-v1" if simulator.action_format.discrete else "Pendulum-v1"
        for algorithm in ALGORITHMS.values():
            agent = algorithm(simulator if isinstance(simulator, BuiltInEnv) else stand_in, seed=0)
            agent.learn(steps=1, progress=False)
            agent.policy.act(np.zeros(agent.policy.observation_format.shape))
    if envs:
        return
    estimators: list[Callable[..., object]] = [
        returns.discounted_returns,
        lambda x, **rest: returns.td_advantages(x, x, **rest),
        lambda x, **rest: returns.gae(x, x, lam=1.0, **rest),
    ]
    for shape in ((2,), (2, 16)):
        zeros, ended = np.zeros(shape, np.float32), np.zeros(shape, np.bool_)
        ends = {"terminated": ended, "truncated": ended, "next_values": zeros}
        for estimate in estimators:
            estimate(zeros, gamma=1.0, **ends)
