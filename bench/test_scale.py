"""Work spread over processes, and how costs grow with a run, an observation or an episode."""

import functools
import time

import distributed
import gymnasium
import numpy as np
import pytest
from processes import python

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS


@pytest.mark.parametrize("budget", [{"episodes": 10}, {"steps": 256}], ids=str)
def test_two_dask_workers(race, budget):
    def costly(reward):
        done = time.perf_counter() + 1e-3
        while time.perf_counter() < done:
            pass
        return reward

    def create():
        return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), costly)

    policy = fastpg.GaussianPolicy(create)
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        shared, alone = (
            fastpg.Collector(create, num_envs=8, seed=0, executor=executor)
            for executor in (client.get_executor(pure=False), None)
        )
        ours, alone = (
            functools.partial(each.collect, policy, **budget) for each in (shared, alone)
        )
        np.testing.assert_array_equal(ours().rewards, alone().rewards)
        race(ours, {"one process": alone}, target=1.7, rounds=3)


@pytest.mark.parametrize(
    "agent",
    ["BaselinePG(env)", "PPO(env, fastpg.CategoricalPolicy(env, hidden=(16, 16)), n_epochs=1)"],
    ids=["BaselinePG", "PPO"],
)
def test_memory_over_1e8_steps(report, agent):
    sizes = python(f"""
        import fastpg, psutil
        env = "CartPole-v1"
        agent = fastpg.{agent}
        for steps in (1e6, 9e6, 9e7):
            agent.learn(steps=steps)
            print(psutil.Process().memory_info().rss // 10**6)
    """).split()
    report("{} MB resident after 1e6 steps, {} after 1e7, {} after 1e8".format(*sizes))


@pytest.mark.parametrize("name", ["baseline", "advantage", "natural", "importance-sampling"])
def test_ten_times_the_size(report, name):
    """The growth in time from 1,000 readings to 10,000, and from 10^5 steps to 10^6."""
    rng = np.random.default_rng(0)

    def seconds(readings, steps, episodes):
        spaces = fastpg.Spaces(
            gymnasium.spaces.Box(-9, 9, (readings,)), gymnasium.spaces.Discrete(2)
        )
        options = {} if name == "importance-sampling" else {"episodes_per_update": episodes}
        agent, size = ALGORITHMS[name](spaces, seed=0, **options), (episodes, steps)
        told = rng.normal(size=(*size, readings)), rng.integers(2, size=size), rng.random(size)
        began = time.perf_counter()
        for episode in zip(*told, strict=True):
            agent.tell(*episode, terminated=True)
        return time.perf_counter() - began

    for sizes in ([(1000, 20, 10), (10_000, 20, 10)], [(4, 10**5, 2), (4, 10**6, 2)]):
        small, large = (min(seconds(*size) for _ in range(3)) for size in sizes)
        report(f"{large / small:.1f} times, to {large:.3g} s at {sizes[1]}")
