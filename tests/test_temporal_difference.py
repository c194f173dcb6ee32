"""The critic and the weights behind the default importance-sampling learner."""

import numpy as np
import pytest
from toys import random_policy

import fastpg
from fastpg.learning.critics.temporal_difference import td_errors, terms_of


def fitted_errors(policy, batch, gamma):
    nothing, weights = np.zeros((len(batch), 0)), np.full(len(batch), 1 / len(batch))
    terms = terms_of(batch, policy.observation_format)
    return td_errors(batch, terms, weights, gamma, nothing, nothing)


def test_td_errors_are_those_of_the_true_values():
    """The moves are certain, so the Bellman residual has the true values as its solution too."""
    rng = np.random.default_rng(0)
    moves = np.repeat(np.eye(4)[[1, 2, 3, 0], None], 2, axis=1)
    pay = rng.normal(size=(4, 2))
    env = fastpg.make("TabularMDP", transitions=moves, rewards=pay, max_steps=41)
    policy = random_policy(env)
    batch = fastpg.rollout(env, policy, episodes=1000, seed=0)
    now, reached = (
        env.values(policy, 0.7, states, batch.times)
        for states in (batch.observations, batch.next_observations)
    )
    errors, _, gamma = fitted_errors(policy, batch, 0.7)
    assert gamma == pytest.approx(0.7)
    assert np.abs(batch.rewards - errors).max() > 0.3
    np.testing.assert_allclose(errors, batch.rewards + 0.7 * reached - now, atol=0.04)


@pytest.mark.parametrize(("growth", "expected"), [(0.8, 0.9), (1.2, 0.9 / 1.2**4)])
def test_the_discount_is_lowered_only_where_the_features_grow(growth, expected):
    env = fastpg.make("LQR", A=[[growth]], B=[[1e-9]], P=0, noise_std=0, horizon=99, max_steps=9)
    policy = fastpg.GaussianPolicy(env)
    batch = fastpg.rollout(env, policy, episodes=200, seed=0)
    assert fitted_errors(policy, batch, 0.9).gamma == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("decay", [0, 0.3, 1])
def test_earlier_ratios_fade_by_the_trace_decay(decay):
    agent = fastpg.ImportanceSamplingPG("CartPole-v1", trace_decay=decay, seed=0)
    agent.learn(episodes=4)
    store = agent.store
    batch, target = store.batch, random_policy("CartPole-v1")
    ratios = target.log_prob(batch.observations, batch.actions) - batch.log_probs
    expected = [
        sum(decay**back * ratios[row - back] for back in range(time + 1))
        for row, time in enumerate(batch.times)
    ]
    np.testing.assert_allclose(store.log_weights(target.params), expected, atol=1e-9)
