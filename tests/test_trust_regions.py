import numpy as np
import pytest
from test_policies import SETTINGS
from toys import Counter, random_policy

import fastpg
from fastpg.learning.trust_region import Fisher


@pytest.mark.parametrize(("env", "hidden"), SETTINGS.values(), ids=SETTINGS)
def test_fisher_products_are_the_curvature_of_kl(env, hidden):
    policy = random_policy(env, hidden)
    batch = fastpg.rollout(env, policy, episodes=9, seed=0)
    u, v = np.random.default_rng(0).normal(size=(2, policy.params.size))

    def kl(step):
        exact = policy.decisions_in(batch, np.float64)
        return policy.compare(exact, policy.params + 1e-4 * step)[1].sum() / 1e-8

    product = len(batch) * Fisher(policy, policy.decisions_in(batch), units=np.ones_like(v)).times(
        v
    )
    assert u @ product == pytest.approx(
        (kl(u + v) + kl(-u - v) - kl(u - v) - kl(v - u)) / 4, rel=1e-3
    )


@pytest.mark.parametrize("env", ["CartPole-v1", "LQR"])
def test_kl_is_the_mean_log_ratio(env):
    policy, other = random_policy(env, scale=0.1), random_policy(env, scale=0.2)
    batch = fastpg.rollout(env, policy, episodes=5000, seed=0)
    log_probs, divergences = policy.compare(policy.decisions_in(batch), other.params)
    ratios = batch.log_probs - log_probs
    assert divergences.mean() == pytest.approx(
        ratios.mean(), abs=4 * ratios.std() / len(batch) ** 0.5
    )


def test_trpo_stays_in_its_trust_region():
    divergences = fastpg.TRPO("Pendulum-v1", seed=0, max_kl=0.02).learn(steps=30_000).kl
    assert 0.005 < np.median(divergences) <= divergences.max() <= 0.02


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (fastpg.NaturalPG, {}),
        (fastpg.NaturalPG, {"method": "eNAC", "episodes_per_update": 50}),
        (fastpg.AdvantagePG, {"advantage": "td"}),
        (fastpg.AdvantagePG, {"critic": "network", "n_steps": 40}),
        (fastpg.BaselinePG, {"baseline": "gpomdp"}),
    ],
)
def test_nears_the_lqr_optimum(algorithm, options):
    env = fastpg.make("LQR")
    policy = fastpg.GaussianPolicy(env, learn_std=False)
    algorithm(env, policy, seed=0, gamma=1, **options).learn(episodes=8000)
    assert env.expected_return(policy) > -19


@pytest.mark.parametrize("algorithm", [fastpg.PPO, fastpg.TRPO])
def test_a_supplied_policy_is_not_moved_by_normalisation(algorithm):
    policy = random_policy("Pendulum-v1", (8,))
    agent = algorithm("Pendulum-v1", policy, seed=0)
    batch = fastpg.rollout("Pendulum-v1", policy, episodes=3, seed=0)
    agent.observe(batch)
    assert policy.standardizer.shift.any()
    np.testing.assert_allclose(
        policy.log_prob(batch.observations, batch.actions), batch.log_probs, atol=1e-4
    )


def test_ppo_ignores_the_scale_of_rewards():
    policies = []
    for scale in (1e-3, 1e4):
        agent = fastpg.PPO(Counter(reward=lambda t, k=scale: k * t), seed=0, n_steps=64, n_epochs=2)
        agent.learn(steps=300)
        policies.append(agent.policy.params)
    np.testing.assert_allclose(*policies, atol=1e-4)


def test_target_kl_stops_the_actor():
    def distance(**options):
        return np.sqrt(fastpg.PPO("CartPole-v1", seed=0, **options).learn(steps=1).kl[0])

    assert 0 < distance(target_kl=1e-4) < distance() / 4


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (fastpg.PPO, {"learning_rate": 1e30}),
        (fastpg.VanillaPG, {"optimizer": "sgd", "learning_rate": 1e9}),
    ],
)
def test_divergence_is_named_and_the_last_policy_kept(algorithm, options):
    agent = algorithm("Pendulum-v1", seed=0, **options)
    before = agent.policy.params.copy()
    with pytest.raises(fastpg.DivergenceError, match="step size"):
        agent.learn(steps=50_000)
    np.testing.assert_array_equal(agent.policy.params, before)
    assert np.isfinite(agent.evaluate()).all()
