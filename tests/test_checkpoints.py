import numpy as np
import pytest
from toys import Counter

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
@pytest.mark.parametrize("env", ["CartPole-v1", "LQR"])
@pytest.mark.parametrize("budget", [{"episodes": 23}, {"steps": 3000}], ids=str)
def test_resumes_to_the_same_bits(tmp_path, algorithm, env, budget):
    agent = algorithm(env, seed=0)
    agent.learn(**budget)
    agent.save(tmp_path / "agent")
    resumed = fastpg.load(tmp_path / "agent")
    for twin in (agent, resumed):
        twin.learn(**budget)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)
    np.testing.assert_array_equal(resumed.history.returns, agent.history.returns)
    np.testing.assert_array_equal(*(twin.policy.act(np.ones((9, 4))) for twin in (agent, resumed)))


def test_environment_parameters_are_kept(tmp_path):
    env = fastpg.make("LQR", A=[[0.5]], B=np.ones((1, 1)), horizon=3, max_steps=2)
    agent = fastpg.VanillaPG(env, fastpg.GaussianPolicy(env, std=0.1, learn_std=False))
    agent.save(tmp_path / "agent")
    np.testing.assert_array_equal(
        fastpg.load(tmp_path / "agent").evaluate(seed=0), agent.evaluate(seed=0)
    )


def test_own_code_is_passed_again(tmp_path):
    fastpg.VanillaPG(Counter()).save(tmp_path / "agent")
    with pytest.raises(fastpg.CheckpointError, match="pass env again"):
        fastpg.load(tmp_path / "agent")
    with pytest.raises(fastpg.CheckpointError, match="params"):
        fastpg.load(tmp_path / "agent", env="CartPole-v1")
    assert fastpg.load(tmp_path / "agent", env=Counter()).evaluate().mean() == 5


def test_a_failed_load_changes_no_policy(tmp_path):
    agent = fastpg.BaselinePG("CartPole-v1", seed=0)
    agent.learn(episodes=20)
    agent.save(tmp_path / "agent")
    policy = fastpg.CategoricalPolicy("CartPole-v1")
    for change, message in [({"baseline": "value"}, "does not suit"), ({"gama": 1}, "'gamma'")]:
        with pytest.raises(fastpg.CheckpointError, match=message):
            fastpg.load(tmp_path / "agent", policy=policy, **change)
    assert not policy.params.any()
    with pytest.raises(fastpg.CheckpointError, match="relu"):
        fastpg.load(tmp_path / "agent", policy=type(policy)("CartPole-v1", activation="relu"))
