import numpy as np
import pytest
from gymnasium.wrappers import vector
from toys import Opaque, random_policy

import fastpg

envpool = pytest.importorskip("envpool")
pytestmark = pytest.mark.filterwarnings("error:.*EnvPool seeds")


def pool(**options):
    return envpool.make_gymnasium("CartPole-v1", num_envs=5, seed=0, **options)


@pytest.mark.parametrize(
    "wrap", [lambda envs: envs, Opaque, vector.RecordEpisodeStatistics], ids=["", "own", "recorder"]
)
def test_every_step_is_a_real_one(wrap):
    collector = fastpg.Collector(wrap(pool(max_episode_steps=25)), seed=0)
    for budget in ({"steps": 90}, {"steps": 40}, {"episodes": 12}):
        batch = collector.collect(random_policy("CartPole-v1"), **budget)
        position, speed = batch.observations[..., 0], batch.observations[..., 1]
        np.testing.assert_allclose(
            batch.next_observations[..., 0], position + speed / 50, atol=1e-6
        )
        pushed_right = batch.next_observations[..., 1] > speed
        np.testing.assert_array_equal(pushed_right, batch.actions)
        np.testing.assert_array_equal(batch.episode_returns, batch.episode_lengths)
        assert np.abs(batch.observations[batch.times == 0]).max() <= 0.05
        assert (batch.times[batch.truncated] == 24).all()


def test_an_agent_learns():
    agent = fastpg.PPO(pool(), seed=0)
    agent.learn(steps=12_000)
    assert agent.evaluate(episodes=10).mean() > 60


def test_an_asynchronous_pool_is_refused():
    with pytest.raises(ValueError, match="batch_size"):
        fastpg.Collector(pool(batch_size=2))
