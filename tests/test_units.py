"""An offset or a scale on observations, actions or rewards changes nothing that is learnt."""

from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS

PROBES = np.random.default_rng(0).uniform(-1, 1, (50, 2))


class Units(NamedTuple):
    """Each quantity is shown to the agent as offset + scale * its natural value."""

    seen_offset: np.ndarray = np.zeros(2)
    seen_scale: np.ndarray = np.ones(2)
    action_offset: np.ndarray = np.zeros(2)
    action_scale: np.ndarray = np.ones(2)
    reward_offset: float = 0.0
    reward_scale: float = 1.0

    @classmethod
    def random(cls, seed):
        """Scales over twelve orders of magnitude, and offsets that cost float32 a digit or two."""
        rng = np.random.default_rng(seed)
        scales = 10 ** rng.uniform(-6, 6, (3, 2))
        seen, action, reward = zip(scales * rng.uniform(-30, 30, (3, 2)), scales, strict=True)
        return cls(*seen, *action, reward[0][0], reward[1][0])

    def shown(self, states):
        return self.seen_offset + self.seen_scale * states


class Drift(gymnasium.Env):
    """Hold a point near a target. It ends by "time limit", by the "clock", or by a "fall"."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, units, discrete=False, ending="time limit"):
        self.units, self.discrete, self.ending = units, discrete, ending
        low, high = (units.action_offset + side * units.action_scale for side in (-1, 1))
        self.action_space = Discrete(3) if discrete else Box(low, high, dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.units.shown(self.state), {}

    def step(self, action):
        units = self.units
        push = action - 1 if self.discrete else (action - units.action_offset) / units.action_scale
        self.state, self.steps = 0.9 * self.state + 0.3 * push, self.steps + 1
        reward = units.reward_offset + units.reward_scale * (1 - np.square(self.state - 0.3).sum())
        fell, late = self.ending == "fall" and self.state[0] < -0.7, self.steps == 12
        terminated = bool(fell or (late and self.ending == "clock"))
        return units.shown(self.state), reward, terminated, late and not terminated, {}


def behavior(policy, units):
    """What the policy does in the probes' states, in natural units."""
    seen = units.shown(PROBES)
    if policy.action_format.discrete:
        return np.exp([policy.log_prob(seen, np.full(len(seen), choice)) for choice in range(3)])
    means = policy.act(seen, deterministic=True) - units.action_offset
    return np.vstack([means, policy.std]) / units.action_scale


def learnt(kind, units, discrete, ending, **options):
    """The policy's behaviour after a few updates, before rounding errors have grown."""
    if kind in (fastpg.PPO, fastpg.TRPO):
        options["n_steps"] = 60
    agent = kind(Drift(units, discrete, ending), seed=0, **options)
    agent.learn(steps=10**6, callback=lambda agent: len(agent.history) == 5)
    return behavior(agent.policy, units)


def assert_same_learning(kind, units, discrete, ending, **options):
    # Where episodes can end early, a reward for every step makes it another task. And REINFORCE
    # without a baseline is defined to feel one.
    if ending == "fall" or kind is fastpg.VanillaPG:
        units = units._replace(reward_offset=0.0)
    plain, changed = (learnt(kind, each, discrete, ending, **options) for each in (Units(), units))
    untrained = behavior(fastpg.NetworkPolicy(Drift(Units(), discrete)), Units())
    moved = np.abs(plain - untrained).max()
    assert moved > 0.01
    assert np.abs(changed - plain).max() < 0.05 * moved  # conjugate gradients magnify rounding


@pytest.mark.parametrize("ending", ["time limit", "clock", "fall"])
@pytest.mark.parametrize("discrete", [False, True], ids=["amounts", "choices"])
@pytest.mark.parametrize("kind", ALGORITHMS.values())
@pytest.mark.parametrize("seed", range(3))
def test_every_class_learns_the_same_in_any_units(seed, kind, discrete, ending):
    assert_same_learning(kind, Units.random(seed), discrete, ending)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (fastpg.PPO, {"hidden": ()}),
        (fastpg.TRPO, {"hidden": (), "critic": "least-squares"}),
        (fastpg.BaselinePG, {"hidden": (8,)}),
        (fastpg.BaselinePG, {"baseline": "gpomdp"}),
        (fastpg.AdvantagePG, {"hidden": (8,), "critic": "network", "advantage": "monte-carlo"}),
        (fastpg.NaturalPG, {"hidden": (8,)}),
        (fastpg.NaturalPG, {"method": "enac", "episodes_per_update": 30}),
        (
            fastpg.ImportanceSamplingPG,
            {"hidden": (16, 16), "estimator": "critic", "episodes_per_update": 5},
        ),
        (fastpg.ImportanceSamplingPG, {"estimator": "gpomdp", "direction": "gradient"}),
    ],
)
def test_other_settings_learn_the_same_in_any_units(kind, options):
    assert_same_learning(kind, Units.random(9), False, "clock", **options)


@pytest.mark.parametrize("kind", [fastpg.PPO, fastpg.BaselinePG])
def test_an_untrained_policy_of_the_users_learns_as_the_default_one_does(kind):
    env = Drift(Units.random(0))
    usual = kind(env, hidden=(8,), seed=0)
    supplied = kind(env, usual.policy.copy(), seed=0)
    for agent in (usual, supplied):
        agent.learn(steps=2100)
    np.testing.assert_array_equal(supplied.policy.params, usual.policy.params)


@pytest.mark.parametrize("seen", [Box(-1, 1, (2,)), Discrete(3)])
@pytest.mark.parametrize("hidden", [(), (4,)])
def test_a_new_policy_starts_in_the_middle(seen, hidden):
    largest = np.finfo(np.float32).max
    low, high = np.float32([[16, -np.inf, 3, -largest, 5], [26, np.inf, np.inf, -2, 5]])
    policy = fastpg.GaussianPolicy(fastpg.Spaces(seen, Box(low, high)), hidden=hidden)
    assert policy.is_untrained
    assert policy.act(seen.sample(), deterministic=True).tolist() == [21, 0, 3, -2, 5]
    np.testing.assert_allclose(policy.std, [2.5, 0.5, 0.5, 0.5, 0.5])


@pytest.mark.parametrize("hidden", [(), (8, 8)])
def test_params_alone_are_a_whole_copy(hidden):
    units = Units.random(1)
    agent = fastpg.PPO(Drift(units), hidden=hidden, seed=0, n_steps=200)
    agent.learn(steps=1000)
    twin = fastpg.GaussianPolicy(Drift(units), hidden=hidden)
    twin.params = agent.policy.params.tolist()
    expected = behavior(agent.policy, units)
    assert np.ptp(expected[:-1], axis=0).min() > 0.05
    np.testing.assert_allclose(behavior(twin, units), expected, atol=1e-4)
    twin.observe(units.shown(100 * PROBES + 7))
    np.testing.assert_allclose(behavior(twin, units), expected, atol=1e-4)


def test_weights_and_gradients_are_in_the_users_units():
    env = Drift(Units(np.array([20.0, -3]), np.array([0.5, 8])))
    agent = fastpg.BaselinePG(env, seed=0)
    agent.learn(episodes=50)
    policy, plain = agent.policy, fastpg.GaussianPolicy(env)
    plain.params = policy.params
    batch = fastpg.rollout(env, policy, episodes=5, seed=0)
    means = np.clip(batch.observations @ policy.weights.T + policy.bias, -1, 1)
    np.testing.assert_allclose(policy.act(batch.observations, deterministic=True), means, atol=1e-5)
    for gradient in (
        lambda each: fastpg.policy_gradient(each, batch, batch.rewards, per_episode=True),
        lambda each: fastpg.BaselinePG(env, each).gradient(batch),
    ):
        np.testing.assert_allclose(gradient(policy), gradient(plain), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("ending", ["time limit", "clock"])
def test_state_values_are_in_the_rewards_units(ending):
    units = Units(reward_offset=500.0, reward_scale=3.0)
    agent = fastpg.PPO(Drift(units, ending=ending), gamma=0.8, seed=0, n_steps=600, learning_rate=0)
    agent.critic_learning_rate, agent.noise_hold = 1e-3, 1
    agent.learn(steps=6000)
    batch = fastpg.rollout(agent.env, agent.policy, episodes=100, seed=0)
    values = agent.state_values(batch.observations, times=batch.times)
    later = agent.state_values(batch.next_observations, times=batch.times + 1)
    errors = batch.rewards + 0.8 * later * ~batch.terminated - values
    assert values[0] > 2000
    assert abs(errors.mean()) < 0.5
    assert errors.std() < 3


def test_a_network_learns_again_from_its_first_params():
    units = Units(seen_offset=np.array([1000.0, -500]))
    agent = fastpg.PPO(lambda: Drift(units), n_steps=32, seed=0)
    first, best = agent.policy.params.copy(), []
    for _ in range(2):
        agent.policy.params = first
        agent.learn(steps=8000)
        best.append(agent.evaluate(deterministic=True, seed=0).mean())
    assert best[1] == pytest.approx(best[0], rel=0.03)


def test_a_loop_of_your_own_learns_the_same_in_any_units():
    behaviors = []
    for units in (Units(), Units.random(0)._replace(reward_offset=0.0)):
        policy = fastpg.GaussianPolicy(env := Drift(units), seed=0)
        ascent = fastpg.Ascent(policy)
        for seed in range(5):
            batch = fastpg.rollout(env, policy, episodes=5, seed=seed)
            ascent.step(fastpg.policy_gradient(policy, batch, batch.rewards), batch, 0.1)
        behaviors.append(behavior(policy, units))
    np.testing.assert_allclose(*behaviors, atol=1e-3)


def test_a_subclass_sees_whole_values_in_its_critic():
    class Own(fastpg.ActorCritic):
        def update(self, batch):
            _, reached = self.value_function.values(batch)
            self.value_function.fit(batch, batch.rewards + self.gamma * reached)
            return {}

    agent = Own(lambda: Drift(Units(reward_offset=1.0, reward_scale=0.0)), gamma=0.9, seed=0)
    agent.learn(steps=5000)
    assert agent.state_values([0, 0]) == pytest.approx(10, rel=0.01)
