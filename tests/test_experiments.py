"""Comparisons and training returns that do not mislead."""

import functools

import numpy as np
import pytest
from toys import Counter

import fastpg


class Lottery(Counter):
    """Four episodes in five last 3 steps and pay 1. The rest last 200 and pay -9: a mean of -1."""

    def reset(self, **arguments):
        outcome = super().reset(**arguments)
        self.length, prize = (3, 1.0) if self.np_random.random() < 0.8 else (200, -9.0)
        self.reward = lambda t: prize * (t == self.length)
        return outcome


def test_returns_never_favour_short_episodes():
    agent = fastpg.PPO(Lottery, seed=0, num_envs=100, n_steps=30, n_epochs=1)
    history = agent.learn(steps=60_000, callback=fastpg.EarlyStopping(0.5, episodes=50))
    assert agent.steps == 60_000
    assert np.isnan(history.returns[:6]).all()
    assert history.episodes[5] > 300
    counts = np.diff(history.counted, prepend=0)
    for row in np.flatnonzero(counts):  # the returns' s.d. is 4
        assert history.returns[row] == pytest.approx(-1, abs=3.5 * 4 / np.sqrt(counts[row]))
    assert history.recent_return(history.counted[-1]) == pytest.approx(-1, abs=0.35)


def test_exactly_the_episodes_older_than_every_open_one_are_counted():
    agent = fastpg.PPO("CartPole-v1", seed=0, num_envs=5, n_steps=13, learning_rate=0)
    batches, collect = [], agent.collector.collect
    agent.collector.collect = lambda *a, **k: batches.append(collect(*a, **k)) or batches[-1]
    history = agent.learn(steps=1800)
    ended = np.concatenate([batch.terminated for batch in batches])
    episodes, open_since = [], []
    for lane in ended.T:
        starts = np.append(0, np.flatnonzero(lane) + 1)
        episodes += zip(starts, np.diff(starts), strict=False)
        open_since.append(starts[-1])
    fair = [length for start, length in episodes if start < min(open_since)]
    assert history.counted[-1] == len(fair) < len(episodes)
    assert history.recent_return(len(fair)) == pytest.approx(np.mean(fair))


def test_episodes_that_waited_for_dropped_ones_are_not_counted():
    agent = fastpg.PPO(Lottery, seed=0, num_envs=50, n_steps=20, n_epochs=1)
    history = agent.learn(steps=15_000, callback=fastpg.Agent.close)
    assert (history.episodes[-1] > 1000, history.counted[-1]) == (True, 0)


def test_each_run_trains_its_own_copy_of_a_supplied_policy():
    policy = fastpg.GaussianPolicy("LQR")
    start = policy.params.copy()
    rivals = {
        "shared": lambda env, seed: fastpg.NaturalPG(env, policy, seed=seed),
        "own": lambda env, seed: fastpg.NaturalPG(env, fastpg.GaussianPolicy(env), seed=seed),
    }
    scores = fastpg.compare("LQR", rivals, seeds=3, episodes=30).scores
    np.testing.assert_array_equal(scores["shared"], scores["own"])
    np.testing.assert_array_equal(policy.params, start)


def test_rivals_with_one_name_are_all_kept():
    rivals = [type("Mine", (kind,), {}) for kind in (fastpg.VanillaPG, fastpg.NaturalPG)]
    scores = fastpg.compare("LQR", [*rivals, "ppo", "ppo"], seeds=2, episodes=20).scores
    assert list(scores) == ["Mine", "Mine (2)", "ppo", "ppo (2)"]
    assert (scores["Mine"] != scores["Mine (2)"]).all()


def test_repeated_seeds_and_reused_agents_are_refused():
    with pytest.raises(ValueError, match="seed that is repeated"):
        fastpg.compare("LQR", "vanilla", seeds=[1, 2, 1], episodes=10)
    agent = fastpg.VanillaPG("LQR")
    with pytest.raises(ValueError, match="needs a new agent"):
        fastpg.compare("LQR", lambda env, seed: agent, seeds=2, episodes=10)


def test_all_runs_are_scored_in_one_unit():
    rivals = {n: functools.partial(fastpg.PPO, num_envs=1, n_steps=n) for n in (5, 50)}
    result = fastpg.compare(lambda: Counter(20), rivals, seeds=1, steps=1, eval_episodes=2)
    assert [scores.tolist() for scores in result.scores.values()] == [[1], [1]]
