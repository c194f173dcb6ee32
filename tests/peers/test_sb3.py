from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation

sb3, contrib = map(pytest.importorskip, ("stable_baselines3", "sb3_contrib"))
adapter = pytest.importorskip("fastpg.integrations.sb3")


def cartpole(kind):
    env = gymnasium.make("CartPole-v1", max_episode_steps=15)
    env.unwrapped.action_masks = lambda: np.ones(2, bool)
    space = gymnasium.spaces.Dict(state=env.observation_space)
    return TransformObservation(env, lambda o: {"state": o}, space) if kind == "dict" else env


class MaskableBuffer(adapter.FastAdvantages, contrib.common.maskable.buffers.MaskableRolloutBuffer):
    pass


def train(kind, buffer):
    algorithm = contrib.MaskablePPO if kind == "maskable" else sb3.PPO
    envs = sb3.common.env_util.make_vec_env(lambda: cartpole(kind), 3, seed=0)
    policy = "MultiInputPolicy" if kind == "dict" else "MlpPolicy"
    options = {"n_steps": 64, "n_epochs": 1, "seed": 0, "rollout_buffer_class": buffer}
    return algorithm(policy, envs, **options).learn(3 * 3 * 64)


@pytest.mark.parametrize(
    ("kind", "buffer"),
    [
        ("box", adapter.RolloutBuffer),
        ("dict", adapter.DictRolloutBuffer),
        ("maskable", MaskableBuffer),
    ],
)
def test_training_gives_the_stock_advantages(kind, buffer):
    with mock.patch.object(adapter, "gae", wraps=adapter.gae) as spy:
        ours, stock = train(kind, buffer).rollout_buffer, train(kind, None).rollout_buffer
    assert spy.call_count == 3
    assert (stock.rewards != 1).any()  # some episodes met the time limit
    assert ours.advantages.dtype == np.float32
    np.testing.assert_allclose(ours.advantages, stock.advantages, atol=1e-4)
    np.testing.assert_allclose(ours.returns, stock.returns, atol=1e-4)


def test_saving_with_and_without_fastpg(tmp_path, run_python):
    model = train("box", adapter.RolloutBuffer)
    model.save(tmp_path / "with")
    assert type(sb3.PPO.load(tmp_path / "with").rollout_buffer) is adapter.RolloutBuffer
    model.save(tmp_path / "without", exclude=["rollout_buffer_class", "rollout_buffer_kwargs"])
    code = """
        import sys, stable_baselines3
        sys.modules["fastpg"] = None
        print(type(stable_baselines3.PPO.load("without").rollout_buffer).__module__)
    """
    assert run_python(code) == "stable_baselines3.common.buffers\n"
