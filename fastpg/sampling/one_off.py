"""Rollouts and evaluations that start from fresh episodes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastpg.data.batch import Batch
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.sampling.collector import Collector

if TYPE_CHECKING:
    from concurrent.futures import Executor


def make_collector(env: Any, executor: "Executor | None", **options: Any) -> Collector:
    if executor is None:
        return Collector(env, **options)
    from fastpg.sampling.remote import RemoteCollector

    return RemoteCollector(env, executor, **options)


def rollout(
    env: Any,
    policy: Policy,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    num_envs: int | None = None,
    seed: int | None = None,
    executor: "Executor | None" = None,
) -> Batch:
    """Whole `episodes` end to end, or `steps` steps of each environment."""
    with make_collector(env, executor, num_envs=num_envs, seed=seed) as collector:
        return collector.collect(policy, episodes=episodes, steps=steps)


def evaluate(
    env: Any,
    policy: Policy,
    *,
    episodes: int = 100,
    steps: int | None = None,
    seed: int | None = None,
    deterministic: bool = False,
    executor: "Executor | None" = None,
) -> Array:
    """One undiscounted return per episode. One seed gives any two policies the same episodes.

    For a task that never ends, give `steps`: each result is then a run's mean reward per step.
    """
    with make_collector(env, executor, seed=seed) as collector:
        if steps is None:
            return collector.returns(policy, episodes=episodes, deterministic=deterministic)
        runs, rates = whole_number("episodes", episodes), np.zeros(0)
        collector.num_envs = collector.num_envs or (runs if collector.simulator.thread_safe else 1)
        while len(rates) < runs:
            rates = np.append(
                rates, collector.reward_rates(policy, steps=steps, deterministic=deterministic)
            )
            collector.drop_open_episodes()
        return rates[:runs]
