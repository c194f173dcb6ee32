"""Each adapter's call against the stock one, with values precomputed."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from stable_baselines3.common import buffers
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.modules import OneHotCategorical, ProbabilisticActor
from torchrl.objectives import value as stock

from fastpg.integrations import sb3, torchrl

narrow_and_wide = pytest.mark.parametrize(
    ("steps", "envs"), [(2048, 1), (128, 8), (128, 1024), (32, 4096)]
)


@narrow_and_wide
def test_sb3_buffer(race, steps, envs):
    rng, calls, both = np.random.default_rng(0), [], []
    rewards, values = rng.normal(size=(2, steps, envs))
    starts, last = rng.random((steps + 1, envs)) < 0.01, torch.zeros(envs, 1)
    for kind in (sb3.RolloutBuffer, buffers.RolloutBuffer):
        both.append(buffer := kind(steps, Discrete(1), Discrete(1), "cpu", 0.95, 0.99, envs))
        buffer.rewards[:], buffer.values[:], buffer.episode_starts[:] = rewards, values, starts[:-1]
        calls.append(lambda buffer=buffer: buffer.compute_returns_and_advantage(last, starts[-1]))
        calls[-1]()
    np.testing.assert_allclose(both[0].returns, both[1].returns, atol=1e-4)
    race(calls[0], {"stock": calls[1]}, target=5)


@narrow_and_wide
@pytest.mark.parametrize("name", ["GAE", "TDLambdaEstimator", "VTrace"])
def test_torchrl_module(race, name, steps, envs):
    torch.manual_seed(0)
    rewards, values, next_values, log_probs = torch.randn(4, envs, steps, 1)
    done = torch.rand(envs, steps, 1) < 0.01
    next_values = torch.where(done, next_values, values.roll(-1, 1))
    following = {"reward": rewards, "state_value": next_values, "done": done, "terminated": done}
    fields = {"state_value": values, "next": following, "action_log_prob": log_probs[..., 0]}
    fields |= {"logits": torch.randn(envs, steps, 2), "action": torch.eye(2)[done[..., 0].long()]}
    data, options, forms = (
        TensorDict(fields, (envs, steps)),
        {"gamma": 0.99, "value_network": None},
        {},
    )
    if name == "VTrace":
        unchanged = TensorDictModule(torch.nn.Identity(), ["logits"], ["logits"])
        options["actor_network"] = ProbabilisticActor(
            unchanged, ["logits"], distribution_class=OneHotCategorical, return_log_prob=True
        )
        forms["stock"] = stock.VTrace(**options)
    else:
        options["lmbda"] = 0.95
        for form in ("vectorized", "loop"):
            forms[form] = getattr(stock, name)(vectorized=form != "loop", **options)
    ours = getattr(torchrl, name)(**options)
    for module in forms.values():
        torch.testing.assert_close(
            ours(data.clone())["advantage"], module(data.clone())["advantage"], atol=1e-3, rtol=1e-3
        )
    race(
        lambda: ours(data),
        {form: lambda m=m: m(data) for form, m in forms.items()},
        target=2,
        rounds=7,
    )
