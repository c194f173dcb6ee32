"""PPO on Python simulators in two workers, against one process and against peers."""

import contextlib

import envpool
import numpy as np
import pytest
import sbx
import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import fastpg

ENVS, STEPS = 8, 16_384  # a turn's steps: eight updates
SETTINGS = {"n_steps": 256, "batch_size": 256, "n_epochs": 10, "seed": 0}  # fastpg's defaults


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield lambda resource: stack.enter_context(contextlib.closing(resource))


def turn_of(agent):
    return lambda: agent.learn(steps=STEPS, progress=False)


@pytest.mark.parametrize("env_id", ["Hopper-v5", "LunarLander-v3"])
def test_against_one_process(race, closing, env_id):
    shared, alone = (closing(fastpg.PPO(env_id, workers=n, seed=0)) for n in (2, None))
    race(turn_of(shared), {"one process": turn_of(alone)}, target=1.7, steps=STEPS, rounds=7)
    np.testing.assert_array_equal(shared.policy.params, alone.policy.params)


def test_against_peers(race, closing):
    torch.set_num_threads(1)
    peers = {}
    for library in (stable_baselines3, sbx):
        for vector in (DummyVecEnv, SubprocVecEnv):
            envs = closing(make_vec_env("Hopper-v5", ENVS, vec_env_cls=vector))
            model = library.PPO("MlpPolicy", envs, device="cpu", **SETTINGS)
            peers[f"{library.__name__} {vector.__name__}"] = lambda model=model: model.learn(
                STEPS, reset_num_timesteps=False
            )
    agent = closing(fastpg.PPO("Hopper-v5", workers=2, num_envs=ENVS, **SETTINGS))
    race(turn_of(agent), peers, target=3.5, steps=STEPS, rounds=3)


def test_against_envpool_merely_stepping(race, closing):
    pool = closing(envpool.make_gymnasium("Hopper-v5", num_envs=ENVS, num_threads=2))
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS // ENVS, ENVS, 3))
    pool.reset()

    def step():
        for action in actions:
            pool.step(action)

    agent = closing(fastpg.PPO("Hopper-v5", workers=2, num_envs=ENVS, **SETTINGS))
    race(turn_of(agent), {"EnvPool": step}, target=1, steps=STEPS, rounds=7)
