import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from scipy import special, stats
from toys import Noise, random_policy

import fastpg

VECTOR = Box(-1, 1, (3,))
SETTINGS = {
    "linear": (Noise(VECTOR, Discrete(3)), ()),
    "masked": (Noise(VECTOR, Discrete(4), masked=True), (5,)),
    "multi-discrete": (Noise(VECTOR, MultiDiscrete([2, 3], start=[-1, 4])), (17, 4)),
    "table": (Noise(Discrete(6, start=2), Discrete(3, start=-1)), ()),
    "embedding": (Noise(Discrete(5), Box(-1, 1, (2,))), (6,)),
    "gaussian": (Noise(Box(-1, 1, (2, 10)), Box(-0.1, 0.1, (3,), np.float64)), ()),
    "wide": (Noise(VECTOR, Box(-1, 1, (1,))), (70, 3)),
    "structured": (Noise(Dict(a=VECTOR, b=Tuple([Discrete(2), VECTOR])), Discrete(2)), (4,)),
}


def reference_outputs(policy, observations, activation=np.tanh):
    *hidden, last = policy.model.matrices(policy.params)
    x = observations
    for matrix in hidden:
        x = activation(x @ matrix[:-1] + matrix[-1])
    return x @ last[:-1] + last[-1]


@pytest.mark.parametrize("hidden", [(), (1,), (64, 64), (130, 17, 65)])
@pytest.mark.parametrize("activation", ["tanh", "ReLU"])
def test_forward_pass_at_every_batch_size(hidden, activation):
    env = Noise(Box(-1, 1, (19,)), Box(-np.inf, np.inf, (18,)))
    policy = random_policy(env, hidden, 0.1, activation=activation)
    observations = np.random.default_rng(0).normal(size=(200, 19))
    means = policy.act(observations, deterministic=True)
    function = np.tanh if activation == "tanh" else lambda x: np.maximum(x, 0)
    np.testing.assert_allclose(means, reference_outputs(policy, observations, function), atol=3e-6)
    for count in (0, 1, 2, 8, 9, 17, 65):
        np.testing.assert_array_equal(
            policy.act(observations[:count], deterministic=True), means[:count]
        )


@pytest.mark.parametrize(("env", "hidden"), SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_gradient_matches_finite_differences(env, hidden, activation):
    policy = random_policy(env, hidden, activation=activation)
    batch = fastpg.rollout(env, policy, episodes=12, seed=0)
    weights, start = np.random.default_rng(0).normal(size=len(batch)), policy.params

    def log_probs(params):
        policy.params = params
        return policy.log_prob(batch.observations, batch.actions, action_mask=batch.action_masks)

    steps = 1e-7 * np.eye(start.size)
    scores = np.array([log_probs(start + step) - log_probs(start - step) for step in steps]) / 2e-7
    np.testing.assert_allclose(log_probs(start), batch.log_probs, atol=2e-5)
    expected = np.add.reduceat(scores * weights, np.cumsum(batch.lengths) - batch.lengths, 1).T
    per_episode = fastpg.policy_gradient(policy, batch, weights, per_episode=True)
    np.testing.assert_allclose(per_episode, expected, atol=2e-4)
    total = fastpg.policy_gradient(policy, batch, weights)
    np.testing.assert_allclose(total, expected.sum(0), atol=2e-4)


def test_categorical_samples_follow_the_softmax():
    policy = random_policy(Noise(VECTOR, MultiDiscrete([2, 3])), scale=0.7)
    observation = np.array([0.3, -0.5, 0.9])
    logits = reference_outputs(policy, observation)
    joint = np.outer(special.softmax(logits[:2]), special.softmax(logits[2:]))
    actions, log_probs = policy.sample(np.tile(observation, (200_000, 1)))
    assert stats.chisquare(np.bincount(actions @ [3, 1]), 200_000 * joint.ravel()).pvalue > 1e-3
    np.testing.assert_allclose(log_probs, np.log(joint[tuple(actions.T)]), atol=1e-6)
    greedy = policy.act(observation, deterministic=True)
    assert tuple(greedy) == np.unravel_index(joint.argmax(), joint.shape)


def test_gaussian_samples_are_independent_normals():
    policy = fastpg.GaussianPolicy(Noise(VECTOR, Box(-1, 1, (2,))), std=[0.5, 2], seed=0)
    policy.bias = [0.25, -1]
    actions, log_probs = policy.sample(np.zeros((400_000, 3)))
    z = (actions - policy.bias) / policy.std
    assert min(stats.kstest(column, "norm").pvalue for column in z.T) > 1e-3
    assert np.abs(np.corrcoef([*z[1:].T, *z[:-1].T]) - np.eye(4)).max() < 0.007
    expected = stats.norm.logpdf(actions, policy.bias, policy.std).sum(1)
    np.testing.assert_allclose(log_probs, expected, atol=1e-5)
    assert np.abs(policy.act(np.zeros((100, 3)))).max() == 1


def test_masked_actions_are_never_taken():
    policy = fastpg.CategoricalPolicy(Noise(VECTOR, Discrete(4)), seed=0)
    policy.bias = [50, 0, 0, 50]
    actions, log_probs = policy.sample(np.zeros((999, 3)), action_mask=[[0, 1, 1, 0]] * 999)
    assert set(actions) == {1, 2}
    np.testing.assert_allclose(log_probs, np.log(0.5), rtol=1e-6)
    assert policy.log_prob(np.zeros(3), 0, action_mask=[0, 1, 1, 0]) == -np.inf
    with pytest.raises(ValueError, match="no valid action"):
        policy.act(np.zeros(3), action_mask=[0, 0, 0, 0])


def test_defaults_and_assignment():
    policy = fastpg.GaussianPolicy("Pendulum-v1")
    assert not policy.weights.any()
    assert policy.std == 1
    assert fastpg.GaussianPolicy("LQR", learn_std=False).params.size == 10
    params = np.arange(5.0)
    policy.params = params
    params[0] = 99
    np.testing.assert_array_equal(policy.weights, [[0, 1, 2]])
    assert type(fastpg.CategoricalPolicy("CartPole-v1").act([0, 0, 0, 0])) is int


def test_weights_are_in_the_observations_own_units():
    policy = fastpg.GaussianPolicy("LQR")
    policy.observe([[0, 1, 2, 3], [1, 3, 5, 7]])
    policy.weights, policy.bias = [[1, 2, 3, 4], [0, 0, 0, 1]], [5, 6]
    np.testing.assert_allclose(policy.act([1, 1, 1, 2], deterministic=True), [19, 8], rtol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: p.act(np.zeros(5)), r"shape \(4,\).*not \(5,\)"),
        (lambda p: p.act([np.nan, 0, 0, 0]), "observations must be finite"),
        (lambda p: p.log_prob(np.zeros(4), 2), "actions must be whole numbers from 0 to 1"),
        (lambda p: p.log_prob(np.zeros((3, 4)), [0, 1]), r"\(3,\).*\(2,\)"),
        (lambda p: setattr(p, "params", np.zeros(3)), r"\(10,\), not \(3,\)"),
        (lambda p: setattr(p, "params", np.full(10, np.inf)), "params must be finite"),
        (lambda p: setattr(p, "params", p.params.__iadd__(np.nan)), "params must be finite"),
        (lambda p: fastpg.CategoricalPolicy("Blackjack-v1").act((14, -1, 0)), "from 0 to 10"),
        (lambda p: fastpg.CategoricalPolicy("Blackjack-v1").act([14, 3]), "not an observation"),
        (lambda p: fastpg.GaussianPolicy("CartPole-v1"), "use CategoricalPolicy"),
        (lambda p: fastpg.GaussianPolicy("LQR", std=0), "std must be positive"),
        (lambda p: fastpg.GaussianPolicy("LQR", hidden=64), "hidden"),
        (lambda p: fastpg.CategoricalPolicy("FrozenLake-v1").act(16), "from 0 to 15"),
    ],
)
def test_bad_input(mistake, message):
    policy = fastpg.CategoricalPolicy("CartPole-v1")
    with pytest.raises(ValueError, match=message):
        mistake(policy)
    assert not policy.params.any()


@pytest.mark.parametrize("size", [1e-60, 1e60])
def test_gradient_weights_beyond_single_precision(size):
    policy = random_policy("CartPole-v1")
    batch = fastpg.rollout("CartPole-v1", policy, episodes=2, seed=0)
    plain, scaled = (fastpg.policy_gradient(policy, batch, k * batch.rewards) for k in (1, size))
    np.testing.assert_allclose(scaled, size * plain)
