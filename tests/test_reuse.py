import numpy as np
import pytest
from scipy import optimize, stats
from toys import random_policy

import fastpg
from fastpg import ImportanceSampledValue
from fastpg.experiments.diagnostics import exact_gradient

FORMS = [
    {"per_decision": per_decision, "normalized": normalized}
    for per_decision in (False, True)
    for normalized in (False, True)
]
every_form = pytest.mark.parametrize("form", FORMS, ids=str)


def gathered(env, form, episodes=6, seed=0, spread=0.1):
    """An estimate from three policies, fixed in advance, and a fourth policy near them."""
    policy, rng = random_policy(env, scale=0.1), np.random.default_rng(0)
    estimate, centre = ImportanceSampledValue(policy, gamma=0.9, **form), policy.params
    for index in range(3):
        policy.params = centre + spread * rng.normal(size=centre.size)
        estimate.add(fastpg.rollout(env, policy, episodes=episodes + index, seed=3 * seed + index))
    policy.params = centre
    return estimate, policy


@pytest.mark.parametrize("env", ["CartPole-v1", "LQR"])
def test_the_central_identity(env):
    policy = random_policy(env, scale=0.1)
    batch = fastpg.rollout(env, policy, episodes=30, seed=0)
    returns = np.repeat(batch.episode_returns, batch.lengths)
    to_go = fastpg.discounted_returns(batch.rewards, gamma=1, terminated=batch.terminated)
    for form, weights in zip(
        FORMS, (returns, returns - batch.episode_returns.mean(), to_go), strict=False
    ):
        estimate = ImportanceSampledValue(policy, **form)
        estimate.add(batch)
        expected = fastpg.policy_gradient(policy, batch, weights) / 30
        np.testing.assert_allclose(
            estimate.gradient(), expected, atol=1e-5 * np.abs(expected).max()
        )
        value, variance, ess = estimate.estimate()
        assert (value, ess) == pytest.approx((batch.episode_returns.mean(), 30))
        assert variance == pytest.approx(stats.sem(batch.episode_returns) ** 2)


@every_form
def test_the_variance_is_that_of_repeated_estimates(form):
    env = fastpg.make("LQR", horizon=3)
    repeats = [gathered(env, form, 100, seed, spread=0.05)[0].estimate() for seed in range(300)]
    values, variances, _ = np.transpose(repeats)
    assert variances.mean() == pytest.approx(values.var(), rel=0.25)


@every_form
@pytest.mark.parametrize("env", ["CartPole-v1", "LQR"])
@pytest.mark.parametrize("penalty", [0, 2])
def test_the_gradient_is_the_objectives(form, env, penalty):
    estimate, policy = gathered(env, form)
    loss, gradient = estimate.loss(policy.params, penalty)
    steps = 1e-6 * np.eye(gradient.size)
    ahead, behind = (
        [estimate.objective(policy.params + s * h, penalty) for h in steps] for s in (1, -1)
    )
    np.testing.assert_allclose(-gradient, np.subtract(ahead, behind) / 2e-6, rtol=1e-5, atol=1e-6)
    assert loss == -estimate.objective(policy.params, penalty)


@every_form
def test_matches_the_exact_lqr_value(form):
    env = fastpg.make("LQR", horizon=4)
    estimate, policy = gathered(env, form, episodes=20_000, spread=0.05)
    value, variance, ess = estimate.estimate()
    assert abs(value - env.expected_return(policy, 0.9)) < 3.5 * variance**0.5 < 0.02 * abs(value)
    assert 10_000 < ess < 60_003


@pytest.mark.parametrize("per_decision", [False, True])
def test_min_variance_baselines_keep_the_mean_and_cut_the_variance(per_decision):
    env, form = (
        fastpg.make("LQR", horizon=4, shift=50),
        {"per_decision": per_decision, "normalized": False},
    )
    estimates = [gathered(env, form, seed=seed, spread=0.03) for seed in range(300)]
    plain, baselined = (
        np.array([estimate.gradient(baseline=baseline) for estimate, _ in estimates])
        for baseline in (None, "min-variance")
    )
    exact = exact_gradient(env, estimates[0][1], 0.9)
    assert np.abs((baselined.mean(0) - exact) / stats.sem(baselined)).max() < 3.7
    assert baselined.var(0).sum() < plain.var(0).sum() / 5


def test_the_incremental_mixture_is_the_mixture():
    estimate, policy = gathered("CartPole-v1", {})
    store = estimate.store
    for counts in ([6, 7, 8], [0, 5, 8]):
        store.keep_latest(sum(counts))
        runners = store.state()["runners"]
        behavior = [store.traces(params) for params in runners]
        expected = fastpg.mixture_log_weights(
            store.traces(policy.params), behavior, counts[-len(runners) :]
        )
        np.testing.assert_allclose(store.log_weights(policy.params), expected, atol=1e-12)


def test_logged_episodes_with_scipy():
    env = fastpg.make("LQR", horizon=3)
    policy = fastpg.GaussianPolicy(env, learn_std=False)
    estimate = ImportanceSampledValue(policy, mixture=False)
    for seed in range(300):
        log = fastpg.rollout(env, policy, episodes=1, seed=seed)
        estimate.add_episode(
            log.observations.tolist(), log.actions, log.rewards, log_probs=log.log_probs
        )
    found = optimize.minimize(
        estimate.loss, policy.params, (3.0,), jac=True, bounds=[(-0.3, 0.3)] * 10
    )
    before, policy.params = env.expected_return(policy), found.x
    assert found.success
    assert env.expected_return(policy) > 0.9 * before
    with pytest.raises(ValueError, match="one per action"):
        estimate.add_episode(np.zeros((4, 4)), np.zeros((3, 2)), np.zeros(3))
    with pytest.raises(ValueError, match="no episodes yet"):
        ImportanceSampledValue(policy).value()
