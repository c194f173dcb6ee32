"""Small environments and policies for tests."""

import gymnasium
import numpy as np
from gymnasium import spaces

import fastpg

FIELDS = ("observations", "actions", "log_probs", "rewards", "terminated", "truncated")


class Counter(gymnasium.Env):
    """Observes its step count, pays 1, and terminates after `length` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, reward=lambda t: 1.0):
        self.length, self.reward = length, reward
        self.resets = self.total_steps = 0
        self.closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.resets = 0, self.resets + 1
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.t < self.length
        self.t, self.total_steps = self.t + 1, self.total_steps + 1
        return np.float32([self.t]), self.reward(self.t), self.t == self.length, False, {}

    def close(self):
        self.closed = True


class Noise(gymnasium.Env):
    """Random observations from any space. It insists on valid actions."""

    def __init__(self, observation_space, action_space, masked=False):
        self.observation_space, self.action_space = observation_space, action_space
        self.masked = masked

    def observe(self):
        self.mask = np.ones(getattr(self.action_space, "n", 1), np.int8)
        self.mask[self.np_random.integers(len(self.mask))] = not self.masked
        return self.observation_space.sample(), {"action_mask": self.mask} if self.masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action)
        assert not self.masked or self.mask[action]
        observation, info = self.observe()
        return observation, self.np_random.normal(), self.np_random.random() < 0.1, False, info


def random_policy(env, hidden=(), scale=0.3, **options):
    env = fastpg.make(env) if isinstance(env, str) else env
    continuous = isinstance(env.action_space, spaces.Box)
    kind = fastpg.GaussianPolicy if continuous else fastpg.CategoricalPolicy
    policy = kind(env, hidden=hidden, seed=0, **options)
    policy.params = scale * np.random.default_rng(1).normal(size=policy.params.size)
    return policy


def assert_same_batch(first, second):
    for name in (*FIELDS, "next_observations", "episode_returns"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)


def vector_of(kind, makers, mode="NextStep"):
    """A vector environment: "sync", "async", or "piped" for one without shared memory."""
    if kind == "sync":
        return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    shared = kind == "async"
    return gymnasium.vector.AsyncVectorEnv(makers, shared_memory=shared, autoreset_mode=mode)


class Opaque(gymnasium.vector.VectorWrapper):
    """A vector wrapper with a `step` of its own, which may therefore count on filler steps."""

    def step(self, actions):
        return self.env.step(actions)
