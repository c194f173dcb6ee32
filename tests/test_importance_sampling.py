from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from test_policies import SETTINGS
from toys import Counter, random_policy

import fastpg
from fastpg import ImportanceSamplingPG
from fastpg.algorithms.catalog import ALGORITHMS

LQR = fastpg.make("LQR")


def on_lqr(env, episodes, seed=0, hidden=(), **options):
    policy = fastpg.GaussianPolicy(env, learn_std=False, hidden=hidden, seed=seed)
    agent = ImportanceSamplingPG(env, policy, seed=seed, **options)
    agent.learn(episodes=episodes)
    return agent


def pd_law(observation, gains, out):
    out[0] = -gains[0] * observation[0] - gains[1] * np.tanh(observation[1])


DOUBLE_INTEGRATOR = fastpg.make("LQR", A=[[1, 0.2], [0, 1]], B=[[0], [0.2]])


@pytest.mark.parametrize("seed", range(3))
def test_solves_in_tens_of_episodes(seed):
    assert LQR.expected_return(on_lqr(LQR, 50, seed).policy) > -1.05 * 15.9261
    agent = ImportanceSamplingPG(gymnasium.make("CartPole-v1"), seed=seed)
    agent.learn(episodes=50)
    assert agent.evaluate(env="CartPole-v1", seed=0).mean() >= 475


@pytest.mark.parametrize(("scale", "shift"), [(1, 1000), (1e-6, 0), (1e6, -1e7)])
def test_shifting_or_scaling_rewards_changes_nothing(scale, shift):
    plain, changed = (
        on_lqr(TransformReward(fastpg.make("LQR"), change), 12).policy.params
        for change in (float, lambda reward: scale * reward + shift)
    )
    np.testing.assert_allclose(changed, plain, atol=1e-3)


@pytest.mark.parametrize("estimator", ["reinforce", "gpomdp"])
@pytest.mark.parametrize("direction", ["gradient", "natural"])
@pytest.mark.parametrize("baseline", [None, "min-variance"])
def test_the_papers_forms_learn(estimator, direction, baseline):
    agent = on_lqr(
        LQR,
        200,
        estimator=estimator,
        direction=direction,
        baseline=baseline,
        episodes_per_update=10,
    )
    assert LQR.expected_return(agent.policy) > -100


def test_both_guards_shorten_the_step():
    def first_step(**guard):
        literal = {"estimator": "reinforce", "max_kl": np.inf, "window": None, "min_ess": 0} | guard
        history = on_lqr(LQR, 40, episodes_per_update=40, **literal).history
        return history.kl[0], history.ess[0]

    free, floored, charged = first_step(), first_step(min_ess=0.8), first_step(penalty=5)
    assert free[1] < 32 <= floored[1]
    assert 0 < floored[0] < free[0]
    assert 0 < charged[0] < free[0]


def test_a_network_and_wide_observations():
    agent = on_lqr(LQR, 100, hidden=(32, 32))
    assert agent.evaluate(episodes=1000, seed=0).mean() > -25
    env = fastpg.make(
        "LQR", A=0.9 * np.eye(50), B=np.eye(50, 2), Q=np.diag(np.arange(50) < 2) * 1.0
    )
    wide = on_lqr(env, 100)
    assert env.expected_return(wide.policy) > 0.6 * env.expected_return(fastpg.GaussianPolicy(env))


@pytest.mark.parametrize(("env", "hidden"), SETTINGS.values(), ids=SETTINGS)
def test_any_spaces(env, hidden):
    agent = ImportanceSamplingPG(
        env, random_policy(env, hidden), estimator="critic", seed=0, lam=0.5
    )
    assert 0 < np.nanmax(agent.learn(episodes=15).kl) < 0.5


@pytest.mark.parametrize("length", [1, 5])
def test_no_signal_moves_nothing(length):
    agent = ImportanceSamplingPG(Counter(length), seed=0)
    agent.learn(episodes=10)
    assert not agent.policy.params.any()


def test_the_window_is_bounded_but_the_log_is_not(tmp_path):
    agent = on_lqr(LQR, 45, window=7)
    assert (len(agent.store), agent.trials.params.shape) == (7, (45, 10))
    np.testing.assert_array_equal(agent.trials.returns, agent.history.returns)
    assert len(on_lqr(LQR, 10, window_steps=90).store) == 4
    agent.save(tmp_path / "agent")
    np.testing.assert_array_equal(
        fastpg.load(tmp_path / "agent").best_policy.params, agent.best_policy.params
    )


def test_the_starting_policy_is_best_until_another_is_shown_to_be():
    env = Counter(reward=lambda t: -env.resets + np.sin(t * env.resets))  # it only gets worse
    agent = ImportanceSamplingPG(env, seed=0)
    agent.learn(episodes=30)
    assert agent.policy.params.any()
    assert not agent.best_policy.params.any()


def test_a_laws_derivatives():
    policy = fastpg.FunctionPolicy(DOUBLE_INTEGRATOR, pd_law, [1, 2], std=0.5)
    batch = fastpg.rollout(DOUBLE_INTEGRATOR, policy, episodes=5, seed=0)
    slopes = -np.column_stack([batch.observations[:, 0], np.tanh(batch.observations[:, 1])])
    np.testing.assert_allclose(
        policy.act(batch.observations, deterministic=True)[:, 0], slopes @ [1, 2], atol=1e-6
    )
    expected = batch.rewards * (batch.actions[:, 0] - slopes @ [1, 2]) / 0.25 @ slopes
    np.testing.assert_allclose(
        fastpg.policy_gradient(policy, batch, batch.rewards), expected, rtol=1e-4
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_every_algorithm_tunes_a_law_within_its_bounds(algorithm, tmp_path):
    policy = fastpg.FunctionPolicy(
        DOUBLE_INTEGRATOR, pd_law, [0.1, 0.1], bounds=[(0, 0.12), (0, None)]
    )
    before = fastpg.evaluate(DOUBLE_INTEGRATOR, policy, seed=0).mean()
    agent = algorithm(DOUBLE_INTEGRATOR, policy, seed=0)
    agent.learn(episodes=320)
    assert 0 <= policy.params[0] <= 0.12
    assert agent.evaluate(seed=0).mean() > before
    agent.save(tmp_path / "agent")
    with pytest.raises(fastpg.CheckpointError, match="pass policy again"):
        fastpg.load(tmp_path / "agent")
    again = policy.copy()
    again.params = [0, 0]
    np.testing.assert_array_equal(
        fastpg.load(tmp_path / "agent", policy=again).policy.params, policy.params
    )


def test_mistakes_in_a_law_point_at_it():
    def untypeable(observation, gains, out):
        out[0] = observation.position

    with pytest.raises(TypeError, match=r"untypeable\(\) at .*test_importance_sampling.py:\d+"):
        fastpg.FunctionPolicy(DOUBLE_INTEGRATOR, untypeable, [1.0])
    with pytest.raises(ValueError, match=r"pd_law\(\) at .*IndexError"):
        fastpg.evaluate(DOUBLE_INTEGRATOR, fastpg.FunctionPolicy(DOUBLE_INTEGRATOR, pd_law, [1.0]))
    with pytest.raises(ValueError, match="bounds"):
        fastpg.FunctionPolicy(DOUBLE_INTEGRATOR, pd_law, [1.5, 3], bounds=[(0, 1), (2, 5)])


def test_a_law_that_is_undefined_beyond_its_bound():
    def damped(observation, p, out):
        out[0] = -p[0] * observation[0] - 2 * np.sqrt(p[0]) * p[1] * observation[1]

    policy = fastpg.FunctionPolicy(DOUBLE_INTEGRATOR, damped, [0, 1], bounds=[(0, 10), (0, 2)])
    ImportanceSamplingPG(DOUBLE_INTEGRATOR, policy, seed=0).learn(episodes=40)
    assert policy.params[0] > 0.1


def test_ctrl_c_in_an_update_loses_no_trial(tmp_path):
    agent = on_lqr(LQR, 3)
    with (
        mock.patch.object(agent, "propose", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        agent.learn(episodes=1, save_to=tmp_path / "agent")
    agent = fastpg.load(tmp_path / "agent")
    agent.learn(episodes=2)
    np.testing.assert_array_equal(agent.policy.params, on_lqr(LQR, 6).policy.params)
    with pytest.raises(fastpg.CheckpointError, match="another estimator"):
        fastpg.load(tmp_path / "agent", estimator="gpomdp")
