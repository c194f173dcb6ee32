import numpy as np
import pytest
from toys import random_policy

import fastpg
from fastpg.learning.gradients import parameter_units

torch = pytest.importorskip("torch")


def torch_outputs(layers, params, observations):
    x, start = torch.tensor(observations, dtype=torch.float64), 0
    for layer, (rows, columns) in enumerate(layers.shapes):
        matrix = params[start : start + rows * columns].reshape(rows, columns)
        x, start = (
            (torch.tanh(x) if layer else x) @ matrix[:-1] + matrix[-1],
            start + rows * columns,
        )
    return x


@pytest.mark.parametrize("env", ["Acrobot-v1", "LQR"])
def test_loss_gradients_equal_autograds(env):
    policy = random_policy(env, (64, 33), 0.1)
    plain = {"normalize_observations": False, "normalize_rewards": False, "max_grad_norm": np.inf}
    agent = fastpg.PPO(env, policy, seed=0, n_epochs=1, batch_size=200, ent_coef=0.1, **plain)
    network = agent.value_function.inner  # whose last layer would be zero, and hide the others
    network.params = np.float32(np.random.default_rng(3).normal(0, 0.1, network.params.size))
    batch = fastpg.rollout(env, policy, steps=200, seed=0)
    policy.params += (0.04 if env == "LQR" else 0.12) * np.random.default_rng(2).normal(
        size=policy.params.size
    )
    advantages, targets = (torch.tensor(array[:, 0]) for array in agent.advantages(batch))
    actor, critic = (
        torch.tensor(params, dtype=torch.float64, requires_grad=True)
        for params in (policy.params, agent.value_function.inner.params)
    )

    outputs = torch_outputs(policy.model, actor, batch.observations[:, 0])
    if env == "LQR":
        normal = torch.distributions.Normal(outputs, actor[-2:].exp())
        distribution = torch.distributions.Independent(normal, 1)
    else:
        distribution = torch.distributions.Categorical(logits=outputs)
    log_probs = distribution.log_prob(torch.tensor(batch.actions[:, 0]))
    ratios = (log_probs - torch.tensor(batch.log_probs[:, 0])).exp()
    assert 0.05 < ((ratios - 1).abs() > 0.2).double().mean() < 0.95
    advantages = (advantages - advantages.mean()) / advantages.std()
    surrogate = torch.min(ratios * advantages, ratios.clamp(0.8, 1.2) * advantages).mean()
    values = torch_outputs(agent.value_function.inner.layers, critic, batch.observations[:, 0])[
        :, 0
    ]
    (
        surrogate + 0.1 * distribution.entropy().mean() - 0.5 * ((values - targets) ** 2).mean()
    ).backward()

    units = parameter_units(policy, batch.observations, by_fan_in=False)
    agent.update(batch)  # after one step, Adam's first moment is a tenth of the gradient
    np.testing.assert_allclose(10 * agent.actor.adam.first, actor.grad.numpy() * units, atol=2e-6)
    np.testing.assert_allclose(
        10 * agent.value_function.inner.adam.first, critic.grad, rtol=1e-4, atol=2e-5
    )
