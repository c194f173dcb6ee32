import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from toys import Counter, Noise, random_policy

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS

# One terminates after 4 steps, and the other is cut off after 5.
MAKERS = [lambda: Counter(4, float), lambda: gymnasium.wrappers.TimeLimit(Counter(9, float), 5)]
every_mode = pytest.mark.parametrize("mode", AutoresetMode)
plain_and_wrapped = pytest.mark.parametrize(
    "wrap", [lambda envs: envs, VectorWrapper], ids=["", "wrapped"]
)


@every_mode
@plain_and_wrapped
@pytest.mark.parametrize("steps", [4, 5, 13])
def test_steps_have_no_fillers_and_continue(mode, wrap, steps):
    envs = wrap(SyncVectorEnv(MAKERS, copy=False, autoreset_mode=mode))
    collector, policy = fastpg.Collector(envs, seed=0), random_policy(Counter())
    for start in range(0, 4 * steps, steps):
        batch = collector.collect(policy, steps=steps)
        times = np.arange(start, start + steps)[:, None] % [4, 5]
        for found in (batch.observations[..., 0], batch.next_observations[..., 0] - 1, batch.times):
            np.testing.assert_array_equal(found, times)
        np.testing.assert_array_equal(batch.rewards, times + 1)
        np.testing.assert_array_equal(batch.terminated, times == [3, -1])
        np.testing.assert_array_equal(batch.truncated, times == 4)
        assert batch.episode_returns.tolist() == [
            (10, 15)[lane] for lane in np.nonzero(times == [3, 4])[1]
        ]


@every_mode
@plain_and_wrapped
def test_whole_episodes_are_shared_evenly(mode, wrap):
    envs, policy = wrap(SyncVectorEnv(MAKERS, autoreset_mode=mode)), random_policy(Counter())
    batch = fastpg.rollout(envs, policy, episodes=21)
    assert batch.lengths.tolist() == [4] * 11 + [5] * 10
    np.testing.assert_array_equal(batch.next_observations[:, 0], batch.times + 1)
    assert fastpg.evaluate(envs, policy, episodes=1).tolist() == [10]


@every_mode
@plain_and_wrapped
def test_masks_and_structured_observations(mode, wrap):
    def create():
        return Noise(Dict(a=Box(0, 1, (2,)), b=Discrete(3)), Discrete(4), masked=True)

    envs = wrap(SyncVectorEnv([create] * 3, autoreset_mode=mode))
    batch = fastpg.rollout(envs, random_policy(create()), steps=60, seed=0)
    assert (batch.action_masks.sum(-1) == 3).all()
    assert batch.observations.shape == (60, 3, 5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_subprocess_environments():
    envs = AsyncVectorEnv(MAKERS)
    batch = fastpg.rollout(envs, random_policy(Counter()), steps=20)
    envs.close()
    np.testing.assert_array_equal(batch.rewards, np.arange(20)[:, None] % [4, 5] + 1)


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_every_algorithm_learns_on_a_native_vector_environment(algorithm):
    agent = algorithm(gymnasium.make_vec("CartPole-v1", 8), seed=0)
    agent.learn(steps=3000 if algorithm is fastpg.ImportanceSamplingPG else 12_000)
    assert agent.evaluate(episodes=16, seed=0).mean() > 40
