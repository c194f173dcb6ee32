"""What keeps a run that has learnt from unlearning: the step size, the s.d. and a true KL."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS


class Dial(gymnasium.Env):
    """One step, which pays a function of the action. What it shows drifts ever further."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, reward, bound=1.0):
        self.reward, self.action_space, self.resets = reward, Box(-bound, bound, (1,)), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        return np.float32([self.resets * self.np_random.uniform()]), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.reward(action[0])), True, False, {}


def watched(kind):
    """A subclass that keeps the last batch that it learnt from."""

    def update(self, batch):
        self.batch = batch
        return kind.update(self, batch)

    return type("Watched", (kind,), {"update": update})


def gaussian_kl(old, new, observations):
    (mean, std), (new_mean, new_std) = (
        (each.outputs(observations.reshape(-1, each.model.inputs).astype(float)), each.std)
        for each in (old, new)
    )
    terms = np.log(new_std / std) + (std**2 + (mean - new_mean) ** 2) / (2 * new_std**2) - 0.5
    return terms.sum(axis=1).mean()


@pytest.mark.parametrize("name", sorted(ALGORITHMS.keys() - {"importance-sampling"}))
def test_the_historys_kl_is_the_whole_change_while_the_units_move(name):
    options = {"n_steps": 64} if name in ("ppo", "trpo") else {}
    agent = watched(ALGORITHMS[name])(Dial(lambda a: -abs(a - 0.5)), hidden=(8,), seed=0, **options)
    for _ in range(6):
        before = agent.policy.copy()
        agent.learn(steps=1)
        expected = gaussian_kl(before, agent.policy, agent.batch.observations)
        assert agent.history.kl[-1] == pytest.approx(expected, rel=2e-3, abs=1e-6)
    assert agent.history.kl.max() > 1e-4


def test_a_rate_that_is_far_too_high_falls_to_the_kl_that_was_asked_for():
    history = fastpg.PPO("Pendulum-v1", learning_rate=0.1, seed=0).learn(steps=60_000)
    assert history.kl.max() <= 4 * 0.015
    assert history.step_size[-1] < 0.01
    assert 0.015 / 2 < history.kl[-10:].mean() < 0.015 * 2


def test_the_rate_never_passes_the_learning_rate_and_can_be_fixed():
    slow = fastpg.PPO("Pendulum-v1", learning_rate=1e-5, seed=0).learn(steps=10_000)
    fixed = fastpg.PPO("Pendulum-v1", learning_rate=0.1, kl_per_update=None, seed=0)
    assert (slow.step_size == 1e-5).all()
    assert (fixed.learn(steps=10_000).step_size == 0.1).all()
    assert fixed.history.kl.max() > 4 * 0.015


def test_a_rate_that_fell_recovers():
    agent = fastpg.PPO("Pendulum-v1", kl_per_update=1e-5, seed=0)
    assert agent.learn(steps=30_000).step_size[-1] < 1e-4
    agent.kl_per_update = 1.0
    assert agent.learn(steps=60_000).step_size[-1] == agent.learning_rate


@pytest.mark.parametrize(
    ("reward", "bound", "limit"),
    [(lambda a: -np.log(abs(a)), 1.0, 0.5e-4), (abs, 1.0, 1.0), (abs, np.inf, 500.0)],
    ids=["narrowest", "half the range", "widest"],
)
def test_the_noise_stops_at_its_limits(reward, bound, limit):
    env = Dial(reward, bound)
    policy = fastpg.GaussianPolicy(env, seed=0)
    still = np.zeros(policy.model.size)  # so that only the s.d. can earn anything
    policy.bounds = np.append(still, -np.inf), np.append(still, np.inf)
    agent = fastpg.BaselinePG(env, policy, learning_rate=1.0, episodes_per_update=30, seed=0)
    stds = agent.learn(episodes=3000).std
    assert (stds.min() if limit < 0.5 else stds.max()) == pytest.approx(limit)


@pytest.mark.parametrize("kind", [fastpg.PPO, fastpg.TRPO])
def test_a_mean_comes_back_from_where_every_draw_is_clipped(kind):
    agent = kind(Dial(lambda a: -abs(a)), std=0.3, n_steps=32, noise_hold=1, seed=0)
    agent.policy.params[agent.policy.model.size - 1] = 3  # the output's bias; the bound is 1
    agent.learn(steps=30_000)
    assert agent.evaluate(deterministic=True, seed=0).mean() > -0.3


def test_the_historys_columns_mean_what_they_say():
    agent = watched(fastpg.PPO)("Pendulum-v1", seed=0)
    agent.learn(steps=6000)
    before = agent.policy.copy()
    critic = fastpg.PPO("Pendulum-v1")
    critic.restore(agent.state())
    row, batch = agent.learn(steps=1).latest, agent.batch

    values = critic.state_values(batch.observations)
    ends = {"terminated": batch.terminated, "truncated": batch.truncated}
    following = critic.state_values(batch.next_observations)
    errors = fastpg.gae(
        batch.rewards, values, gamma=agent.gamma, lam=agent.lam, next_values=following, **ends
    )
    new, old = (each.log_prob(batch.observations, batch.actions) for each in (agent.policy, before))
    expected = {
        "value_loss": np.square(errors).mean(),
        "explained_variance": 1 - errors.var() / (errors + values).var(),
        "clip_fraction": (np.abs(np.expm1(new - old)) > agent.clip_range).mean(),
        "std": agent.policy.std[0],
        "episode_length": 200,
    }
    assert expected["clip_fraction"] > 0
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=0.01)
