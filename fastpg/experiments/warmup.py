"""Compiling ahead of a fork or a timed run."""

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
        By default CartPole-v1 and Pendulum-v1, and the usual estimators for small inputs. A large
        input compiles a kernel for its own dtypes, keywords and layout.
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
    zeros = np.zeros(2)
    returns.discounted_returns(zeros, gamma=1.0)
    returns.td_advantages(zeros, zeros, gamma=1.0, last_value=0.0)
    returns.gae(zeros, zeros, gamma=1.0, lam=1.0, last_value=0.0)
