"""Rollouts and evaluations that start from fresh episodes."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, overload

import numpy as np

from fastpg.data.batch import Batch
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.runtime.pools.base import Pool
from fastpg.sampling.collector import Collector
from fastpg.sampling.crowds import CrowdCollector

_EPISODES_AT_ONCE = 256  # whose steps are held while their metrics are summed


def make_collector(env: EnvLike, **options: Any) -> Collector:
    simulator = as_simulator(env)
    return (CrowdCollector if simulator.seats else Collector)(simulator, **options)


def rollout(
    env: EnvLike,
    policy: Policy,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    num_envs: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | Pool | None = None,
    metrics: Sequence[str] = (),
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
    workers : int, optional
        Step a Python simulator in this many processes, with the same result.
    executor : concurrent.futures.Executor, optional
        Or in these processes, such as a Dask cluster's.
    metrics : sequence of str
        Fields of the state, or keys of the `info`, to record after each step.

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
    where = {"workers": workers, "executor": executor}
    with make_collector(env, num_envs=num_envs, seed=seed, metrics=metrics, **where) as collector:
        return collector.collect(policy, episodes=episodes, steps=steps)


@overload
def evaluate(
    env: EnvLike,
    policy: Policy,
    *,
    episodes: int = ...,
    steps: int | None = ...,
    seed: int | None = ...,
    deterministic: bool = ...,
    workers: int | None = ...,
    executor: Executor | Pool | None = ...,
    metrics: None = ...,
) -> Array: ...
@overload
def evaluate(
    env: EnvLike,
    policy: Policy,
    *,
    episodes: int = ...,
    steps: int | None = ...,
    seed: int | None = ...,
    deterministic: bool = ...,
    workers: int | None = ...,
    executor: Executor | Pool | None = ...,
    metrics: Sequence[str],
) -> dict[str, Array]: ...
def evaluate(
    env: EnvLike,
    policy: Policy,
    *,
    episodes: int = 100,
    steps: int | None = None,
    seed: int | None = None,
    deterministic: bool = False,
    workers: int | None = None,
    executor: Executor | Pool | None = None,
    metrics: Sequence[str] | None = None,
) -> Array | dict[str, Array]:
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
    workers : int, optional
        Step a Python simulator in this many processes, with the same result.
    executor : concurrent.futures.Executor, optional
        Or in these processes, such as a Dask cluster's.
    metrics : sequence of str, optional
        Score these too, in the same way as the reward.

    Returns
    -------
    ndarray or dict
        Shape (episodes,): each one's undiscounted return. With `metrics`, a dict of such arrays,
        by "returns" and their names.

    Examples
    --------
    >>> policy = fastpg.CategoricalPolicy("CartPole-v1")
    >>> round(fastpg.evaluate("CartPole-v1", policy, episodes=10_000, seed=0).mean())
    22
    """
    runs = whole_number("episodes", episodes)
    where = {"workers": workers, "executor": executor}
    with make_collector(env, seed=seed, metrics=metrics or (), **where) as collector:
        if "returns" in (names := collector.metrics.names):
            raise ValueError("a metric cannot be called returns")
        if steps is not None:
            scores = _rates(collector, policy, runs, whole_number("steps", steps), deterministic)
        elif names:
            scores = _sums(collector, policy, runs, deterministic)
        else:
            scores = collector.returns(policy, runs, deterministic)[None]
    return scores[0] if metrics is None else dict(zip(("returns", *names), scores, strict=True))


def _sums(collector: Collector, policy: Policy, episodes: int, deterministic: bool) -> Array:
    parts = []
    for done in range(0, episodes, _EPISODES_AT_ONCE):
        count = min(_EPISODES_AT_ONCE, episodes - done)
        batch = collector.collect_episodes(policy, count, deterministic=deterministic)
        parts.append([batch.episode_returns, *map(batch.sum_by_episode, batch.metrics.values())])
    return np.hstack(parts)


def _rates(
    collector: Collector, policy: Policy, runs: int, steps: int, deterministic: bool
) -> Array:
    simulator, parts = collector.simulator, list[Array]()
    is_wide = simulator.thread_safe and not simulator.seats  # a crowd's steps are all in one column
    collector.num_envs = collector.num_envs or (runs if is_wide else 1)
    while sum(part.shape[1] for part in parts) < runs:
        parts.append(collector.rates(policy, steps, deterministic))
        collector.drop_open_episodes()
    return np.hstack(parts)[:, :runs]
