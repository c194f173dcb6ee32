import contextlib
import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from toys import Counter, assert_same_batch, random_policy

import fastpg

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module", params=["processes", "dask"])
def executor(request):
    if request.param == "processes":
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            yield pool
        return
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client.get_executor(pure=False)


@pytest.mark.parametrize(
    ("env", "budget"),
    [
        ("CartPole-v1", {"episodes": 150}),
        ("CartPole-v1", {"steps": 50, "num_envs": 70}),
        (lambda: gymnasium.make("CartPole-v1"), {"episodes": 5}),
    ],
)
def test_rollouts_equal_local_ones(executor, env, budget):
    policy = random_policy("CartPole-v1")
    here, there = (
        fastpg.rollout(env, policy, seed=0, executor=e, **budget) for e in (None, executor)
    )
    assert_same_batch(here, there)


@pytest.mark.parametrize("algorithm", [fastpg.BaselinePG, fastpg.PPO])
def test_training_equals_local_training(executor, algorithm, tmp_path):
    here, there = (algorithm("CartPole-v1", seed=0, executor=each) for each in (None, executor))
    here.learn(steps=2048), there.learn(steps=2048)
    there.save(tmp_path / "agent")
    there = fastpg.load(tmp_path / "agent", executor=executor)
    here.learn(steps=2048), there.learn(steps=2048)
    np.testing.assert_array_equal(here.policy.params, there.policy.params)
    np.testing.assert_array_equal(
        here.evaluate(episodes=9, seed=0), there.evaluate(episodes=9, seed=0)
    )


def test_compare_equals_a_local_one(executor):
    algorithms = {
        "fast": functools.partial(fastpg.VanillaPG, learning_rate=0.1),
        "usual": "baseline",
    }
    here, there = (
        fastpg.compare("LQR", algorithms, seeds=3, episodes=30, executor=e)
        for e in (None, executor)
    )
    np.testing.assert_equal(here.scores, there.scores)
    np.testing.assert_array_equal(
        *(each.outcomes["fast"][2].history.returns for each in (here, there))
    )


def test_what_cannot_be_sent(executor):
    policy = random_policy(Counter())
    with pytest.raises(ValueError, match="function that makes one"):
        fastpg.rollout(Counter(), policy, episodes=1, executor=executor)
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="budget in episodes"):
        fastpg.rollout(Counter, policy, steps=1, executor=pool)


@pytest.mark.parametrize("executor", ["dask"], indirect=True)
def test_dask_workers_keep_their_environments(executor):
    def create():
        return gymnasium.make("Pendulum-v1")

    here, there = (fastpg.PPO(create, seed=0, n_steps=70, executor=e) for e in (None, executor))
    here.learn(steps=2000), there.learn(steps=2000)
    np.testing.assert_array_equal(here.policy.params, there.policy.params)
    assert here.collector.state() == there.collector.state()


@pytest.mark.parametrize("executor", ["dask"], indirect=True)
def test_a_lost_dask_worker_costs_only_its_open_episodes(executor, tmp_path):
    def reward(step):
        if step == 7:
            with contextlib.suppress(FileNotFoundError):
                (tmp_path / "armed").unlink()
                os.kill(os.getpid(), 9)
        return 1.0

    policy = random_policy(Counter())
    executor._client.wait_for_workers(2)
    with fastpg.Collector(lambda: Counter(50, reward), num_envs=4, executor=executor) as collector:
        collector.collect(policy, steps=5)
        (tmp_path / "armed").touch()
        with pytest.warns(UserWarning, match="lost.*open episodes"):
            second = collector.collect(policy, steps=5)
        assert sorted(second.times[0]) == [0, 0, 5, 5]
        np.testing.assert_array_equal(second.observations[..., 0], second.times)
        np.testing.assert_array_equal(collector.collect(policy, steps=5).times, second.times + 5)


@pytest.mark.parametrize("executor", ["dask"], indirect=True)  # a process pool would give up
def test_a_killed_worker_changes_nothing(executor, tmp_path):
    def die_once(reward):
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return reward
        os.kill(os.getpid(), 9)

    def create():
        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), die_once)

    there = fastpg.BaselinePG(create, seed=0, executor=executor)
    there.learn(episodes=30)
    assert (tmp_path / "died").exists()
    here = fastpg.BaselinePG(create, seed=0)
    here.learn(episodes=30)
    np.testing.assert_array_equal(here.policy.params, there.policy.params)


def test_ids_registered_at_run_time_reach_the_workers(executor, monkeypatch):
    def register(name, entry_point, **kwargs):
        spec = gymnasium.envs.registration.EnvSpec(name, entry_point, kwargs=kwargs)
        monkeypatch.setitem(gymnasium.registry, name, spec)

    policy = random_policy(Counter())
    for length in (3, 4):  # the second definition replaces the first
        register("Late-v0", "toys:Counter", length=length)
        for env in ("Late-v0", lambda: gymnasium.make("Late-v0")):
            assert {*fastpg.evaluate(env, policy, episodes=4, executor=executor)} == {length}
    register("Inner-v0", lambda: Counter(6))
    register("Outer-v0", lambda: gymnasium.make("Inner-v0"))
    outcome = fastpg.compare("Outer-v0", "vanilla", seeds=2, episodes=2, executor=executor)
    assert outcome.scores["vanilla"].tolist() == [6, 6]
