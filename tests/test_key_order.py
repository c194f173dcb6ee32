import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import SyncVectorEnv
from toys import assert_same_batch, random_policy

import fastpg


class Nested(gymnasium.Env):
    action_space = Discrete(3)

    def __init__(self, direction=1, name="speed"):
        inner = Dict([("x", Box(0, 99, (2,))), (7, Discrete(3))][::direction])
        parts = [(name, Box(0, 99, (1,))), ("parts", Tuple([Discrete(2), inner]))]
        self.observation_space, self.name = Dict(parts[::direction]), name

    def observe(self):
        inner = {"x": np.float32([self.t, 9]), 7: self.t % 3}
        return {self.name: np.float32([self.t / 2]), "parts": (1, inner)}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        return self.observe(), float(action), self.t == 6, False, {}


@pytest.mark.parametrize("budget", [{"steps": 20}, {"episodes": 4}], ids=str)
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: SyncVectorEnv([f] * 2)], ids=["", "vec"])
def test_batches_follow_the_policys_order(budget, wrap):
    policy = random_policy(Nested())
    own, other = (wrap(lambda way=way: Nested(way)) for way in (1, -1))
    assert_same_batch(*(fastpg.rollout(env, policy, seed=0, **budget) for env in (own, other)))


def test_an_open_episode_passes_between_policies_of_either_order():
    collector = fastpg.Collector(Nested(), seed=0)
    collector.collect(random_policy(Nested()), steps=2)
    batch = collector.collect(random_policy(Nested(-1)), steps=1)
    assert batch.observations.ravel().tolist() == [0, 1, 0, 0, 1, 2, 9, 1]


def test_training_resumes_alike_in_either_order(tmp_path):
    agent = fastpg.BaselinePG(Nested(), seed=0)
    agent.learn(episodes=20)
    agent.save(tmp_path / "agent")
    resumed = fastpg.load(tmp_path / "agent", env=Nested(-1))
    agent.learn(episodes=20), resumed.learn(episodes=20)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)
    with pytest.raises(fastpg.CheckpointError, match="keys"):
        fastpg.load(tmp_path / "agent", env=Nested(name="height"))


def test_a_state_without_an_order_takes_the_environments():
    policy = random_policy(Nested(-1))
    policy.restore(random_policy(Nested()).state() | {"key_order": None})
    first = fastpg.rollout(Nested(), policy, steps=1).observations
    assert first.ravel().tolist() == [0, 1, 1, 0, 0, 0, 9, 0]


def test_other_keys_are_refused_but_a_flattened_space_fits():
    policy = random_policy(Nested())
    with pytest.raises(ValueError, match="does not fit"):
        fastpg.evaluate(Nested(name="height"), policy)
    flat = gymnasium.wrappers.FlattenObservation(Nested())
    assert_same_batch(*(fastpg.rollout(env, policy, steps=9, seed=0) for env in (flat, Nested())))
