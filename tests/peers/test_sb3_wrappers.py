import gymnasium
import pytest
from toys import Counter, random_policy

import fastpg

monitor = pytest.importorskip("stable_baselines3.common.monitor")
wrappers = pytest.importorskip("sb3_contrib.common.wrappers")


@pytest.mark.parametrize(("limit", "expected"), [(3, 6), (9, 15)])
def test_a_monitor_and_an_action_masker(limit, expected):
    env = wrappers.ActionMasker(monitor.Monitor(Counter(5, float)), lambda env: [False, True])
    env = gymnasium.wrappers.TimeLimit(gymnasium.wrappers.ClipReward(env, 0, 1), limit)
    batch = fastpg.rollout(env, random_policy(env), episodes=4, seed=0)
    assert batch.episode_returns.tolist() == [expected] * 4
    assert batch.actions.all()
