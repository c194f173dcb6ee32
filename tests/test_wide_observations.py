"""The least-squares critics, where observations are too wide for an exact solution."""

import numpy as np
from gymnasium.spaces import Box, Discrete

import fastpg
from fastpg.learning.critics import least_squares
from fastpg.learning.critics.temporal_difference import terms_of


def wide_system(size):
    """Only two of its readings cost anything."""
    charged = np.diag(np.isin(np.arange(size), (7, size - 3))) * 1.0
    return fastpg.make("LQR", A=0.8 * np.eye(size), B=np.eye(size, 2, -7), Q=charged)


def test_a_wide_critic_learns_the_values():
    agent = fastpg.AdvantagePG(
        wide_system(100), seed=0, learning_rate=0, episodes_per_update=100, std=0.1
    )
    history = agent.learn(episodes=1000)
    assert agent.value_function.inner.gram.ndim == 1
    batch = fastpg.rollout(agent.env, agent.policy, episodes=200, seed=1)
    returns = fastpg.discounted_returns(
        batch.rewards, gamma=agent.gamma, terminated=batch.terminated | batch.truncated
    )
    errors = agent.state_values(batch.observations, times=batch.times) - returns
    assert len(history) == 10
    assert np.square(errors).mean() < 0.5 * returns.var()


def test_a_wide_critic_remembers_earlier_batches_of_redundant_readings():
    rng, size = np.random.default_rng(0), 200
    spaces = fastpg.Spaces(Box(-9, 9, (size,)), Discrete(2))
    agent = fastpg.AdvantagePG(spaces, seed=0, learning_rate=0, episodes_per_update=10)
    seen = np.tile(rng.normal(size=(10, 1, 1)), size)  # one number, read many times
    for slope in [1] * 8 + [-1]:
        for rows in seen:
            agent.tell(rows, [0], slope * rows[:, 0], terminated=True)
    # The last batch weighs as much as all before it.
    assert np.abs(agent.state_values(seen[:, 0])).max() < 0.1 * np.abs(seen).max()


def test_what_a_wide_critic_keeps_is_in_proportion(tmp_path):
    size, rng = 10_000, np.random.default_rng(0)
    agent = fastpg.NaturalPG(fastpg.Spaces(Box(-9, 9, (size,)), Discrete(2)), seed=0)
    for _ in range(10):
        seen, actions = rng.normal(size=(20, size)), rng.integers(2, size=20)
        agent.tell(seen, actions, rng.random(20), terminated=True)
    agent.save(tmp_path / "agent")
    assert (tmp_path / "agent").stat().st_size < 500 * size
    np.testing.assert_array_equal(
        fastpg.load(tmp_path / "agent", env=agent.env).state_values(seen), agent.state_values(seen)
    )


def test_a_run_that_was_saved_with_an_exact_fit_goes_on_with_it(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(least_squares, "_MOST_SOLVED_EXACTLY", 1000)
        agent = fastpg.AdvantagePG(wide_system(70), seed=0)
    agent.learn(episodes=20)
    agent.save(tmp_path / "agent")
    loaded = fastpg.load(tmp_path / "agent")
    for each in (agent, loaded):
        each.learn(episodes=20)
    np.testing.assert_array_equal(loaded.policy.params, agent.policy.params)


def test_temporal_differences_keep_the_readings_that_matter():
    env = wide_system(250)
    policy = fastpg.GaussianPolicy(env, std=0.1)
    batch = fastpg.rollout(env, policy, episodes=100, seed=0)
    terms = terms_of(batch, policy.observation_format).now
    assert terms.shape[1] == 128
    for reading in (7, 247):
        assert np.corrcoef(batch.observations[:, reading], terms.T)[0, 1:].max() > 0.999
