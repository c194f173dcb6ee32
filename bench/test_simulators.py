"""Own simulators against the built-in, and PPO on Python ones against Stable-Baselines3."""

import functools
import math
import subprocess
import time
import timeit
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from processes import python
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import fastpg


def reset(state, params, rng):
    for index in range(4):
        state[index] = rng.uniform(-0.05, 0.05)


def step(state, action, params, rng):
    x, speed, angle, spin = state
    sine, cosine = math.sin(angle), math.cos(angle)
    drive = ((10.0 if action == 1 else -10.0) + 0.05 * spin**2 * sine) / 1.1
    turn = (9.8 * sine - cosine * drive) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
    state[0] = x + 0.02 * speed
    state[1] = speed + 0.02 * (drive - 0.05 * turn * cosine / 1.1)
    state[2] = angle + 0.02 * spin
    state[3] = spin + 0.02 * turn
    return 1.0, abs(state[0]) > 2.4 or abs(state[2]) > 12 * math.pi / 180


@pytest.mark.parametrize("num_envs", [1024, 16])
@pytest.mark.parametrize("kind", ["numba", "c-blocks", "c-objects"])
def test_own_cartpole(race, tmp_path, kind, num_envs):
    built_in = fastpg.make("CartPole-v1")
    if kind == "numba":
        spaces = {
            "observation_space": built_in.observation_space,
            "action_space": built_in.action_space,
        }
        own = fastpg.NumbaEnv(reset, step, max_steps=500, **spaces)
    else:
        flags = [
            "-O3",
            "-march=native",
            "-ffast-math",
            "-fopenmp-simd",
            "-fPIC",
            f"-I{fastpg.get_include()}",
        ]
        source = Path(__file__).with_name("cartpole.c")
        subprocess.run(["cc", *flags, "-c", source, "-o", "c.o"], cwd=tmp_path, check=True)
        # Linking with -ffast-math would switch off denormals in the whole process.
        subprocess.run(["cc", "-shared", "c.o", "-lm", "-o", "c.so"], cwd=tmp_path, check=True)
        own = fastpg.NativeEnv(tmp_path / "c.so", symbol=kind[2:])
    policy, steps = fastpg.CategoricalPolicy(built_in), 2**18 // num_envs
    ours, theirs = (
        lambda env=env: fastpg.rollout(env, policy, steps=steps, num_envs=num_envs, seed=0)
        for env in (own, built_in)
    )
    np.testing.assert_allclose(
        ours().episode_returns.mean(), theirs().episode_returns.mean(), rtol=0.03
    )
    race(
        ours,
        {"built-in": theirs},
        target=1 / (1.2 if kind == "numba" else 1.5),
        steps=2**18,
        rounds=21,
    )


class Timed(gymnasium.Wrapper):
    seconds = 0.0

    def step(self, action):
        began = time.perf_counter()
        outcome = self.env.step(action)
        Timed.seconds += time.perf_counter() - began
        return outcome

    def reset(self, **arguments):
        began = time.perf_counter()
        outcome = self.env.reset(**arguments)
        Timed.seconds += time.perf_counter() - began
        return outcome


@pytest.mark.parametrize("num_envs", [1, 8])
def test_ppo_on_gymnasium(race, report, num_envs):
    settings = {
        "n_steps": 2048 // num_envs,
        "batch_size": 256,
        "n_epochs": 4,
        "gamma": 0.99,
        "seed": 0,
    }
    settings["learning_rate"], steps = 1e-3, 16_384

    def ours():
        agent = fastpg.PPO(lambda: gymnasium.make("CartPole-v1"), num_envs=num_envs, **settings)
        agent.learn(steps=steps)
        return agent

    def theirs(threads):
        torch.set_num_threads(threads)
        PPO("MlpPolicy", make_vec_env("CartPole-v1", num_envs), **settings).learn(steps)

    peers = {f"SB3 on {threads}": lambda n=threads: theirs(n) for threads in (1, 2)}
    race(ours, peers, target=3, steps=steps, rounds=3)
    policy, Timed.seconds = ours().policy, 0.0
    began = time.perf_counter()
    fastpg.rollout(
        lambda: Timed(gymnasium.make("CartPole-v1")), policy, steps=steps, num_envs=num_envs
    )
    report(f"fastpg's share of collection: {1 - Timed.seconds / (time.perf_counter() - began):.0%}")


def test_mujoco(report):
    """Not a race: a check on a real physics engine, with every option at its default."""
    for env_id, steps in (("InvertedPendulum-v5", 50_000), ("HalfCheetah-v5", 300_000)):
        agent = fastpg.PPO(env_id, seed=0)
        history = agent.learn(steps=steps)
        score = agent.evaluate(episodes=10, seed=0, deterministic=True).mean()
        report(f"{env_id}: {score:.0f} after {steps:,} steps and {history.time[-1]:.0f} s")


def test_a_second_process(report, tmp_path):
    """From the start of a process to its first update, on a simulator that uses linear algebra."""
    code = """
        import numpy as np, fastpg
        from gymnasium.spaces import Box

        def reset(state, params, rng):
            for index in range(3):
                state[index] = rng.normal()

        def step(state, action, params, rng):
            inertia = np.diag(params)
            state += 0.05 * np.linalg.solve(inertia, action - np.cross(state, inertia @ state))
            return -np.linalg.norm(state), False

        spaces = {"observation_space": Box(-99, 99, (3,)), "action_space": Box(-1, 1, (3,))}
        env = fastpg.NumbaEnv(reset, step, params=[1, 2, 3], max_steps=100, **spaces)
        fastpg.PPO(env, seed=0).learn(steps=1)
    """
    run = functools.partial(python, code, NUMBA_CACHE_DIR=tmp_path)
    report("{:.1f} s, and then {:.2f} s (target 2)".format(*timeit.repeat(run, number=1, repeat=2)))
