"""Rollouts and evaluations that start from fresh episodes."""

from concurrent.futures import Executor

import numpy as np

from fastpg.data.batch import Batch
from fastpg.envs.kinds import EnvLike
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.sampling.collector import Collector


def make_collector(
    env: EnvLike, executor: Executor | None, *, num_envs: int | None = None, seed: int | None
) -> Collector:
    if executor is None:
        return Collector(env, num_envs=num_envs, seed=seed)
    from fastpg.sampling.remote import RemoteCollector

    return RemoteCollector(env, executor, num_envs=num_envs, seed=seed)


def rollout(
    env: EnvLike,
    policy: Policy,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    num_envs: int | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
) -> Batch:
    """Run a policy from fresh episodes, and record every step. Give one of the two budgets.

    Parameters
    ----------
    env
        An id, an environment, or a function that makes one.
    policy : Policy
    episodes : int, optional
        Whole episodes to run.
    steps : int, optional
        Steps to take in each environment.
    num_envs : int, optional
        Copies of the environment: by default 1 for `steps`.
    seed : int, optional
    executor : concurrent.futures.Executor, optional
        Runs the episodes in other processes, with the same result.

    Returns
    -------
    Batch
        Its arrays start with the shape (total steps,) for `episodes`, or (steps, num_envs).

    Examples
    --------
    >>> policy = fastpg.GaussianPolicy("Pendulum-v1")
    >>> fastpg.rollout("Pendulum-v1", policy, episodes=3, seed=0)
    <Batch of 3 episodes, 600 steps>
    """
    with make_collector(env, executor, num_envs=num_envs, seed=seed) as collector:
        return collector.collect(policy, episodes=episodes, steps=steps)


def evaluate(
    env: EnvLike,
    policy: Policy,
    *,
    episodes: int = 100,
    steps: int | None = None,
    seed: int | None = None,
    deterministic: bool = False,
    executor: Executor | None = None,
) -> Array:
    """Score a policy on fresh episodes, keeping none of their steps.

    Parameters
    ----------
    env
        An id, an environment, or a function that makes one.
    policy : Policy
    episodes : int
    steps : int, optional
        For a task that never ends: make each run this long, and score its reward per step.
    seed : int, optional
        One seed gives any two policies the same episodes.
    deterministic : bool
        Take the likeliest action instead of sampling.
    executor : concurrent.futures.Executor, optional
        Runs the episodes in other processes, with the same result.

    Returns
    -------
    ndarray
        Shape (episodes,): each one's undiscounted return.

    Examples
    --------
    >>> policy = fastpg.CategoricalPolicy("CartPole-v1")
    >>> round(fastpg.evaluate("CartPole-v1", policy, episodes=10_000, seed=0).mean())
    22
    """
    runs = whole_number("episodes", episodes)
    with make_collector(env, executor, seed=seed) as collector:
        if steps is None:
            return collector.returns(policy, runs, deterministic)
        steps, rates = whole_number("steps", steps), np.zeros(0)
        collector.num_envs = collector.num_envs or (runs if collector.simulator.thread_safe else 1)
        while len(rates) < runs:
            rates = np.append(rates, collector.reward_rates(policy, steps, deterministic))
            collector.drop_open_episodes()
        return rates[:runs]
