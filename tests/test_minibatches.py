"""Losses and the minibatch kernel, against finite differences of the loss as NumPy computes it."""

import math

import numpy as np
import pytest
from toys import random_policy

import fastpg
from fastpg.learning.gradients import parameter_units
from fastpg.learning.losses import Loss
from fastpg.learning.minibatches import Minibatches, train
from fastpg.learning.regressor import Regressor
from fastpg.policies.network import plain_layers

RAW = {"normalize_observations": False, "normalize_rewards": False, "n_epochs": 1, "seed": 0}


def textbook_clip(log_ratio, advantage, clip_range):
    ratio = np.exp(log_ratio)
    return -np.minimum(
        ratio * advantage, np.clip(ratio, 1 - clip_range, 1 + clip_range) * advantage
    )


def every_operation(log_ratio, advantage, clip_range, gamma):
    x = np.tanh(log_ratio) / (2 + np.square(log_ratio)) + np.sqrt(1 + log_ratio**2) * gamma
    x -= abs(log_ratio - advantage) ** 1.5 * ((advantage < 1) & ~(advantage <= -1))
    x += np.log1p(np.exp(log_ratio)) * ((advantage >= 0.5) | (advantage == 0))
    return x + np.expm1(-log_ratio) * (advantage != 7) + (clip_range + 9 + log_ratio) ** -2


def numeric_gradient(function, params):
    nudges = 1e-6 * np.eye(params.size)
    return np.array([function(params + h) - function(params - h) for h in nudges]) / 2e-6


def entropy(policy, observations):
    if isinstance(policy, fastpg.GaussianPolicy):
        return np.log(policy.std).sum()
    each = [policy.log_prob(observations, np.full(observations.shape[:-1], a)) for a in range(3)]
    return -(np.exp(each) * each).sum(0).mean()


def one_step(kind, env, **options):
    """An agent whose policy has moved since it ran the batch, which is one minibatch."""
    policy = random_policy(env, (9, 5), 0.2)
    agent = kind(env, policy, batch_size=200, critic_hidden=(3,), **RAW | options)
    critic = agent.value_function.inner  # whose last layer would be zero, and hide the others
    critic.params = np.float32(np.random.default_rng(3).normal(0, 0.2, critic.params.size))
    batch = fastpg.rollout(env, policy, steps=50, num_envs=3, seed=0)
    policy.params += (0.3 if env == "Acrobot-v1" else 0.1) * np.random.default_rng(2).normal(
        size=policy.params.size
    )
    return agent, batch


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
@pytest.mark.parametrize("loss", [None, every_operation])
def test_the_actor_and_the_critic_follow_their_losses(env, loss):
    kind = type("Own", (fastpg.PPO,), {"loss": staticmethod(loss)}) if loss else fastpg.PPO
    agent, batch = one_step(kind, env, ent_coef=0.1, max_grad_norm=math.inf)
    advantages, targets = agent.advantages(batch)
    advantages = (advantages - advantages.mean()) / advantages.std(ddof=1)
    probe, critic = agent.policy.copy(), agent.value_function.inner

    def actors_objective(params):
        probe.params = params
        log_ratios = probe.log_prob(batch.observations, batch.actions) - batch.log_probs
        assert 0.02 < (np.abs(np.expm1(log_ratios)) > 0.2).mean() < 0.98
        settings = (0.2, agent.gamma) if loss else (0.2,)
        losses = (loss or textbook_clip)(log_ratios, advantages, *settings)
        return 0.1 * entropy(probe, batch.observations) - losses.mean()

    def critics_objective(params):
        rows = batch.observations.reshape(len(batch), -1).astype(np.float64)
        return -0.5 * np.square(critic.layers.evaluate(params, rows)[:, 0] - targets.ravel()).mean()

    actors = numeric_gradient(actors_objective, agent.policy.params)
    actors *= parameter_units(agent.policy, batch.observations, by_fan_in=False)
    critics = numeric_gradient(critics_objective, critic.params.astype(np.float64))
    agent.update(batch)  # after one step, Adam's first moment is a tenth of the gradient
    np.testing.assert_allclose(10 * agent.actor.adam.first, actors, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(10 * critic.adam.first, critics, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("limit", [0.01, 1.0, 1e4])
def test_each_gradient_is_clipped_to_the_norm_on_its_own(limit):
    gradients = []
    for max_grad_norm in (math.inf, limit):
        agent, batch = one_step(fastpg.PPO, "Pendulum-v1", max_grad_norm=max_grad_norm)
        agent.update(batch)
        gradients.append(
            [10 * part.adam.first for part in (agent.actor, agent.value_function.inner)]
        )
    norms = [np.linalg.norm(free) for free in gradients[0]]
    assert 0.01 < norms[0] < 1 < norms[1] < 1e4
    for free, clipped, norm in zip(*gradients, norms, strict=True):
        np.testing.assert_allclose(clipped, free * min(limit / norm, 1), rtol=1e-4)


@pytest.mark.parametrize(("actor", "critic"), [((200, 90, 70), (2,)), ((), (300, 300)), ((8,), ())])
def test_the_critics_shape_does_not_touch_the_actors_training(actor, critic):
    """With no discount and a critic that starts at 0, the first update ignores the critic."""
    agents = [
        fastpg.PPO("Pendulum-v1", hidden=actor, critic_hidden=shape, gamma=0, seed=0)
        for shape in (critic, None)
    ]
    for agent in agents:
        agent.learn(steps=1)
    assert agents[0].value_function.inner.layers.hidden == critic
    np.testing.assert_array_equal(*(agent.policy.params for agent in agents))


@pytest.mark.parametrize("options", [{}, {"target_kl": 1e-4}], ids=["whole", "stopped early"])
@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_threads_share_a_minibatch_and_change_no_bit(threads, env, options):
    results = []
    for count in (1, 2, 7):
        threads(count)
        agent = fastpg.PPO(env, seed=0, n_steps=301, batch_size=1000, n_epochs=3, **options)
        agent.learn(steps=4000)
        results.append(np.append(agent.policy.params, agent.value_function.inner.params))
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])


def test_the_parts_of_a_minibatch_add_up_to_its_gradient():
    rng = np.random.default_rng(0)
    rows, targets = rng.normal(size=(3001, 5)).astype(np.float32), rng.normal(size=3001)

    def gradient(chosen):
        learner = Regressor(plain_layers(5, (70, 70), 1), seed=0)
        train(learner.lesson(rows[chosen], targets[chosen], Minibatches(1, 4000)))
        return learner.adam.first * len(rows[chosen])

    whole = gradient(np.s_[:])
    pieces = [gradient(np.s_[start : start + 100]) for start in range(0, 3001, 100)]
    np.testing.assert_allclose(whole, np.sum(pieces, axis=0), atol=1e-3)


@pytest.mark.parametrize("env", ["Acrobot-v1", "Pendulum-v1"])
def test_the_entropys_gradient(env):
    policy = random_policy(env, (4,))
    batch, probe = fastpg.rollout(env, policy, steps=70, seed=0), policy.copy()

    def total_entropy(params):
        probe.params = params
        return len(batch) * entropy(probe, batch.observations)

    found = fastpg.policy_gradient(policy, batch, 0 * batch.rewards, entropy_weight=2)
    np.testing.assert_allclose(found, 2 * numeric_gradient(total_entropy, policy.params), atol=1e-3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, target: x if x > 0 else target, "use np.where"),
        (lambda x, target: math.exp(x), "np.exp"),
        (lambda x, target: np.mean(x), "cannot use mean"),
        (lambda x, target: np.add.reduce(x), "cannot use reduce"),
        (lambda x, target: target**2, "does not depend on its first argument"),
    ],
)
def test_a_loss_that_cannot_be_differentiated_says_why(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Loss(function)
