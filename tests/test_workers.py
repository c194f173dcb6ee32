"""`workers=n`: the same bits, failures that say where, and no process left behind."""

import ctypes
import os
import signal
import threading
import time

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.spaces import Box, Discrete
from toys import Counter, Noise, assert_same_batch, random_policy

import fastpg
from fastpg.runtime.pools import workers


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=37)


def living_workers(parent=None):
    children = (parent or psutil.Process()).children(recursive=True)
    return [each for each in children if "fastpg-worker" in each.cmdline()]


@pytest.fixture(autouse=True)
def none_is_left():
    yield
    assert not living_workers()


def test_batches_equal_those_of_one_process():
    def masked():
        return Noise(Box(-1, 1, (2,)), Discrete(3), masked=True)

    policy, budgets = random_policy(masked()), [("steps", 9)] * 2 + [("episodes", 7), ("steps", 4)]
    with (
        fastpg.Collector(masked, num_envs=5, seed=0) as here,
        fastpg.Collector(masked, num_envs=5, seed=0, workers=2) as there,
    ):
        for unit, amount in budgets:
            ours, theirs = (each.collect(policy, **{unit: amount}) for each in (here, there))
            assert_same_batch(ours, theirs)
            np.testing.assert_array_equal(ours.action_masks, theirs.action_masks)
            np.testing.assert_array_equal(ours.times, theirs.times)
        assert len(living_workers()) == 2


def test_training_evaluating_and_resuming_equal_one_process(tmp_path):
    results = []
    for count in (None, 3):
        agent = fastpg.PPO(pendulum, seed=0, n_steps=50, workers=count)
        agent.learn(steps=800, callback=fastpg.Evaluation(every=400, episodes=3))
        agent.save(tmp_path / "agent")
        agent.close()
        resumed = fastpg.load(tmp_path / "agent", env=pendulum)
        assert resumed.workers is None
        history = resumed.learn(steps=400)
        results.append((resumed.policy.params, history.returns, history.evaluation))
    np.testing.assert_equal(*results)


def test_a_compiled_simulator_needs_none():
    agent = fastpg.PPO("CartPole-v1", workers=2)
    agent.learn(steps=1)
    assert not living_workers()


def test_compare_in_threads_and_in_workers(threads):
    def scores(count, **where):
        threads(count)
        return fastpg.compare("LQR", ["vanilla", "ppo"], seeds=3, steps=2048, **where).scores

    alone = scores(1)
    np.testing.assert_equal(scores(3), alone)
    np.testing.assert_equal(scores(1, workers=2), alone)


def failing_with(fail):
    """Its third instance fails in the fourth step of its second episode."""

    class Failing(Counter):
        def reset(self, *, seed=None, options=None):
            self.is_doomed = seed == doomed_seed
            return super().reset(seed=seed)

        def step(self, action):
            if self.is_doomed and self.t == 3:
                fail()
            return super().step(action)

    class Noting(Counter):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    seeds = []
    fastpg.evaluate(Noting(), random_policy(Counter()), episodes=8, seed=0)
    doomed_seed = seeds[7]
    return Failing


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raising(error):
    def fail():
        raise error()

    return fail


FAILURES = {
    "exception": (raising(lambda: KeyError("valve")), "KeyError.'valve'"),
    "odd exception": (raising(lambda: Unpicklable(1, 2)), "1 and 2"),
    "crash": (lambda: ctypes.string_at(0), "killed by SIGSEGV"),
    "exit": (lambda: os._exit(3), "exited with 3"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_names_its_episode(failure):
    fail, complaint = FAILURES[failure]
    env, policy = failing_with(fail), random_policy(Counter())
    with pytest.raises(fastpg.SimulatorError, match=f"episode 7, step 3: .*{complaint}") as raised:
        fastpg.rollout(env, policy, steps=20, num_envs=4, seed=0, workers=2)
    assert isinstance(raised.value.__cause__, KeyError) == (failure == "exception")


def test_episodes_that_ended_before_a_crash_are_kept():
    env, policy = failing_with(lambda: os._exit(1)), random_policy(Counter())
    with pytest.raises(fastpg.SimulatorError, match="episode 7, step 3") as raised:
        fastpg.rollout(env, policy, episodes=9, seed=0, workers=2)
    assert len(raised.value.finished.lengths) == 7


def test_a_hang_is_reported_and_then_ended(monkeypatch):
    monkeypatch.setattr(workers, "WARNING_SECONDS", 0.3)
    monkeypatch.setattr(workers, "_GRACE_SECONDS", 0.2)
    monkeypatch.setenv("FASTPG_WORKER_TIMEOUT", "1")
    silence = workers._Worker.silence  # on a busy machine, the set-up alone outlasts that limit
    monkeypatch.setattr(
        workers._Worker, "silence", lambda own: silence(own) * (own.place != "its set-up")
    )
    env = failing_with(lambda: ctypes.PyDLL(None).sleep(1000) and time.sleep(1000))
    with (
        pytest.warns(UserWarning, match="has been in episode 7, step 3"),
        pytest.raises(fastpg.SimulatorError, match="episode 7, step 3: its worker hung for 1 s"),
    ):
        fastpg.rollout(env, random_policy(Counter()), steps=20, num_envs=4, seed=0, workers=1)


def test_environments_are_closed_when_the_agent_is_dropped(tmp_path):
    class Closing(Counter):
        def close(self):
            (tmp_path / f"{os.getpid()}-{id(self)}").touch()

    agent = fastpg.PPO(Closing, num_envs=3, n_steps=4, workers=2)
    agent.learn(steps=1)
    del agent
    assert len([each for each in tmp_path.iterdir() if f"{os.getpid()}-" not in each.name]) == 3


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_script_needs_no_guard_and_leaves_no_worker(start_python, ending):
    script = start_python("""
        import time, fastpg, gymnasium
        def stuck(reward):
            print("stepping", flush=True)
            time.sleep(1000)
        def create():
            return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), stuck)
        fastpg.PPO(create, workers=2).learn(steps=1)
    """)
    assert "stepping" in script.stdout.readline()
    started = living_workers(psutil.Process(script.pid))
    script.send_signal(ending)
    script.communicate(timeout=60)  # which ends once they have all closed its pipes
    assert len(started) == 2
    assert not psutil.wait_procs(started, timeout=10)[1]


def test_the_command_line_uses_them(run_python, tmp_path):
    (tmp_path / "plant.py").write_text(
        "import os, gymnasium\n"
        "def create():\n"
        "    open(f'{os.getpid()}.pid', 'w').close()\n"
        "    return gymnasium.make('CartPole-v1')\n"
    )
    code = """
        import sys, fastpg.cli, fastpg.runtime.limits
        fastpg.runtime.limits.usable_cpus = lambda: 2
        sys.exit(fastpg.cli.main("train plant:create --steps 1 --seed 0".split() + sys.argv[1:]))
    """
    alone = run_python(code, "--workers", "0")
    assert len(list(tmp_path.glob("*.pid"))) == 1
    assert run_python(code).split("time")[-2][-80:] == alone.split("time")[-2][-80:]
    assert len(list(tmp_path.glob("*.pid"))) == 4


def test_what_is_refused():
    policy, lock = random_policy(Counter()), threading.Lock()
    for env, options, complaint in [
        (Counter(), {"workers": 2}, "function that makes one"),
        (Counter, {"workers": -1}, "workers"),
        (Counter, {"workers": 2, "executor": object()}, "either workers or executor"),
        (lambda: lock and Counter(), {"workers": 2}, "cannot be sent to workers.*lock"),
    ]:
        with pytest.raises((ValueError, TypeError), match=complaint):
            fastpg.evaluate(env, policy, **options)
