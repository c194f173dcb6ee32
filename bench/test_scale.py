"""Work spread over processes, and how costs grow with a run, an observation or an episode."""

import functools
import time
from unittest import mock

import distributed
import gymnasium
import numpy as np
import pytest
from processes import python

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS
from fastpg.learning.critics import least_squares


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


def rod(probes=150):
    """Hold the middle of a rod at 400 K from a heater at one end, by many noisy thermometers."""

    def reset(state, params, rng):
        state[:] = rng.uniform(320, 450)

    def step(state, action, params, rng):
        flows = 0.4 * (state[:-1] - state[1:])
        state[:-1] -= flows
        state[1:] += flows
        state[0] += action[0] / 50
        state -= 0.02 * (state - 290)
        return -abs(state[2] - 400), False

    def observe(state, params, out, rng):
        for probe in range(probes):
            out[probe] = state[probe * len(state) // probes] + rng.normal(0, 2)

    box = gymnasium.spaces.Box
    spaces = {"observation_space": box(0, 1000, (probes,)), "action_space": box(0, 2000, (1,))}
    return fastpg.NumbaEnv(reset, step, observe=observe, **spaces, state_size=5, max_steps=60)


def test_a_wide_critic_against_the_exact_solver(report):
    """The rod played no part in designing the wide critic."""
    env, medians = rod(), []
    for name, most in (("wide", 0), ("exact", 10**6)):
        with mock.patch.object(least_squares, "_MOST_SOLVED_EXACTLY", most):
            agents = [fastpg.AdvantagePG(env, seed=seed) for seed in range(10)]
        untrained = agents[0].evaluate(deterministic=True, seed=0).mean()
        for agent in agents:
            agent.learn(episodes=1000)
        returns = np.sort([each.evaluate(deterministic=True, seed=0).mean() for each in agents])
        report(f"{name}: {returns.round()}, median {np.median(returns):.0f}, from {untrained:.0f}")
        medians.append(np.median(returns))
    assert medians[0] - untrained >= 0.9 * (medians[1] - untrained) > 0
