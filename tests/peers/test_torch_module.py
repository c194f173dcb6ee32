import numpy as np
import pytest
from test_policies import SETTINGS
from toys import random_policy

import fastpg

torch = pytest.importorskip("torch")
to_module = pytest.importorskip("fastpg.integrations.torch").to_module


@pytest.mark.parametrize(("env", "hidden"), SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_same_outputs(env, hidden, activation):
    policy = random_policy(env, hidden, activation=activation)
    fastpg.PPO(env, policy, n_steps=64, seed=0).learn(steps=1)
    observations = fastpg.rollout(env, policy, episodes=3, seed=0).observations
    rows = policy.observation_format.rows(observations)[0]
    outputs = to_module(policy)(torch.tensor(observations if policy.model.table else rows))
    expected = policy.outputs(rows.astype(np.float64))
    np.testing.assert_allclose(outputs.detach(), expected, atol=1e-5)


def test_loads_without_fastpg(tmp_path, run_python):
    agent = fastpg.PPO("Pendulum-v1", seed=0)
    agent.learn(steps=5000)
    torch.save(to_module(agent.policy), tmp_path / "policy.pt")
    code = """
        import sys, torch
        sys.modules["fastpg"] = None
        net = torch.load("policy.pt", weights_only=False)
        print(net(torch.tensor([1.0, 0, 500])).clamp(net.low, net.high).item())
    """
    expected = agent.policy.act([1, 0, 500], deterministic=True)[0]
    assert float(run_python(code)) == pytest.approx(expected, abs=1e-5)
