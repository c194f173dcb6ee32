"""Every estimator against the exact gradient of a small MDP."""

import numpy as np
import pytest
from toys import random_policy

import fastpg


def small_mdp(**options):
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(4), (4, 2))
    arrays = {"transitions": transitions, "rewards": 3 + rng.normal(size=(4, 2))}
    return fastpg.make("TabularMDP", **arrays | {"terminal": [0, 0, 0, 1]} | options)


def statistics(algorithm, env=None, batches=1500, **options):
    env = env or small_mdp()
    options = {"gamma": 0.8, "exact_discounting": True, "learning_rate": 1e-12} | options
    agent = algorithm(env, random_policy(env, scale=0.2), seed=0, **options)
    agent.learn(episodes=200)  # fits any critic, and leaves the policy where it is
    return fastpg.gradient_statistics(agent, batches=batches, seed=1)


def largest_z(result):
    return np.abs(result.bias / (result.standard_error + 1e-9)).max()


@pytest.mark.parametrize("q_estimator", ["reward-to-go", "whole-return"])
def test_vanilla_is_unbiased(q_estimator):
    assert largest_z(statistics(fastpg.VanillaPG, q_estimator=q_estimator, batches=6000)) < 3.5


def test_the_usual_discounting_is_biased():
    assert largest_z(statistics(fastpg.BaselinePG, exact_discounting=False)) > 8


@pytest.mark.parametrize(
    "baseline", ["time", "mean", "min-variance", "gpomdp", "value", lambda states: 7.0 + 0 * states]
)
@pytest.mark.parametrize("episodes", [2, 20])
def test_baselines_are_unbiased_and_lower_the_variance(baseline, episodes):
    result = statistics(fastpg.BaselinePG, baseline=baseline, episodes_per_update=episodes)
    assert largest_z(result) < 3.5
    if episodes == 20:
        assert result.variance < 0.7 * statistics(fastpg.VanillaPG, episodes_per_update=20).variance


@pytest.mark.parametrize(
    "options",
    [
        {"advantage": "exact"},
        {"advantage": "td", "critic": "exact"},
        {"advantage": "td", "n": 3, "critic": "exact"},
        {"advantage": "gae", "critic": "exact"},
        {"advantage": "monte-carlo"},
        {"advantage": "monte-carlo", "critic": "network"},
        {"advantage": "monte-carlo", "features": lambda o: o.reshape(len(o), -1) ** 2.0},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize("env", [small_mdp(), fastpg.make("LQR", horizon=4, shift=2)], ids=str)
def test_advantages_are_unbiased(env, options):
    assert largest_z(statistics(fastpg.AdvantagePG, env, batches=600, **options)) < 3.8


def test_a_users_q_estimator():
    own = statistics(fastpg.VanillaPG, q_estimator=lambda batch: batch.rewards, gamma=0, batches=9)
    np.testing.assert_array_equal(own.mean, statistics(fastpg.VanillaPG, gamma=0, batches=9).mean)


def test_sgd_takes_the_textbook_step():
    agent = fastpg.VanillaPG("CartPole-v1", seed=0, optimizer="sgd", learning_rate=0.5, gamma=1)
    batch = fastpg.rollout("CartPole-v1", agent.policy, episodes=4, seed=0)
    to_go = np.concatenate([np.arange(length, 0, -1) for length in batch.lengths])
    expected = 0.5 * fastpg.policy_gradient(agent.policy, batch, to_go) / 4
    agent.update(batch)
    np.testing.assert_allclose(agent.policy.params, expected)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CliffWalking-v1"])
def test_toy_text_tables_match_gymnasium(env_id):
    env = fastpg.make(env_id, max_steps=30)
    table, policy = fastpg.make(env_id, render_mode="ansi").unwrapped.P, random_policy(env)
    batch = fastpg.rollout(env, policy, episodes=20_000, seed=0)
    steps = (
        batch.observations,
        batch.actions,
        batch.next_observations,
        batch.rewards,
        batch.terminated,
    )
    for state, action, *outcome in np.unique(np.column_stack(steps), axis=0):
        assert outcome in [list(entry[1:]) for entry in table[state][action]]
    error = batch.episode_returns.std() / np.sqrt(20_000)
    assert abs(batch.episode_returns.mean() - env.expected_return(policy)) < 4 * error


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": np.ones((4, 2, 4))}, "add up to 1"),
        ({"rewards": np.ones((2, 4))}, r"\(4, 2, 4\) and \(2, 4\)"),
        ({"terminal": [3]}, "terminal"),
    ],
)
def test_bad_tables(change, message):
    with pytest.raises(ValueError, match=message):
        small_mdp(**change)


def test_a_state_outside_the_table_is_refused():
    env = small_mdp()
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 3"):
        env.state = 4


@pytest.mark.parametrize("algorithm", [fastpg.AdvantagePG, fastpg.NaturalPG, fastpg.PPO])
def test_a_continuing_task(algorithm):
    agent = algorithm(small_mdp(terminal=None), seed=0)
    before = agent.evaluate(steps=1000, seed=0)
    history = agent.learn(steps=50_000)
    assert (agent.episodes, before.shape) == (0, (100,))
    assert history.reward_per_step[-1] > before.mean() + 0.1
    assert agent.evaluate(steps=1000).mean() == pytest.approx(history.reward_per_step[-1], abs=0.15)
    with pytest.raises(ValueError, match="gamma must be below 1"):
        agent.simulator.expected_return(agent.policy)
