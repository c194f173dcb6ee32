"""Held noise, the search for a sparse reward, and how far ahead advantages look."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from toys import random_policy

import fastpg

SPARSE = "MountainCarContinuous-v0"


class Watched(fastpg.PPO):
    def update(self, batch):
        self.batch = batch
        return super().update(batch)


def test_a_draw_lasts_as_long_as_asked_and_evaluations_do_not_hold_it():
    agent = Watched("Pendulum-v1", noise_hold=5, n_steps=200, learning_rate=0, seed=0)
    agent.learn(steps=1)
    stretches = agent.batch.actions[..., 0].reshape(40, 5, 8)  # a new policy's mean is 0
    assert (stretches == stretches[:, :1]).all()
    assert len(np.unique(stretches)) == 40 * 8
    assert stretches.std() == pytest.approx(agent.policy.std[0], rel=0.15)
    usual = fastpg.evaluate("Pendulum-v1", agent.policy, seed=1)
    np.testing.assert_array_equal(agent.evaluate(seed=1), usual)


@pytest.mark.parametrize(
    ("env", "searches"),
    [(SPARSE, True), ("MountainCar-v0", True), ("Pendulum-v1", False), ("CartPole-v1", False)],
)
def test_only_a_task_that_gives_no_lead_is_searched(env, searches):
    agent = fastpg.PPO(env, seed=0)
    agent.learn(steps=1)
    assert (agent.quota().noise_hold > 1) == searches


def test_a_trained_policy_is_not_shaken_by_a_search():
    agent = fastpg.PPO(SPARSE, random_policy(SPARSE, (8,), 0.01), seed=0)
    agent.learn(steps=1)
    assert agent.quota().noise_hold == 1


def test_the_search_finds_the_reward_and_ends():
    agent = fastpg.PPO(SPARSE, seed=0)
    agent.learn(steps=150_000)
    assert agent.quota().noise_hold == 1
    assert agent.evaluate(deterministic=True, seed=0).mean() > 90


def test_a_search_has_the_same_bits_when_resumed_or_on_an_executor(tmp_path):
    agent = fastpg.PPO(SPARSE, n_steps=100, seed=0)
    agent.learn(steps=2000, save_to=tmp_path / "agent")
    with ThreadPoolExecutor(2) as pool:
        twins = [fastpg.load(tmp_path / "agent", executor=each) for each in (None, pool)]
        for each in (agent, *twins):
            each.learn(steps=2000)
    assert agent.quota().noise_hold > 1
    for twin in twins:
        np.testing.assert_array_equal(twin.policy.params, agent.policy.params)


@pytest.mark.parametrize(("size", "lam"), [(1, 0.95), (4, 0.9), (30, 0.85)])
def test_lambda_follows_the_actions_size_unless_it_is_given(size, lam):
    env = fastpg.make("LQR", A=[[0.5]], B=np.ones((1, size)))
    assert fastpg.PPO(env).lam == pytest.approx(lam)
    assert fastpg.PPO(env, lam=0.3).lam == 0.3
