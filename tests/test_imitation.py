"""Fitting a policy to demonstrations."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import fastpg

ROOM = fastpg.Spaces(Box(-np.inf, np.inf, (2,)), Box(16, 26, (1,)))
MENU = fastpg.Spaces(Box(-1, 1, (1,)), Discrete(3))
NATURAL = np.random.default_rng(0).normal(size=(500, 2))
SEEN = [293, 1e5] + NATURAL * [2, 300]  # kelvins and pascals


def test_a_linear_policy_gets_the_least_squares_fit_and_keeps_its_noise():
    actions = 21 + NATURAL @ [[1], [-0.5]] + np.random.default_rng(1).normal(size=(500, 1))
    policy = fastpg.GaussianPolicy(ROOM, std=0.7)
    likelihood = fastpg.imitate(policy, SEEN, actions)
    best = np.linalg.lstsq(np.column_stack([SEEN, np.ones(500)]), actions)[0]
    np.testing.assert_allclose([*policy.weights[0], *policy.bias], best[:, 0], rtol=2e-3)
    assert policy.std == pytest.approx([0.7])
    assert likelihood == pytest.approx(policy.log_prob(SEEN, actions).mean())


def test_a_network_follows_a_curve_between_its_demonstrations():
    actions = 21 + 2 * np.sin(NATURAL[:, :1]) * np.tanh(NATURAL[:, 1:])
    policy = fastpg.GaussianPolicy(ROOM, hidden=(32, 32), seed=0)
    fastpg.imitate(policy, SEEN[:400], actions[:400])
    errors = policy.act(SEEN[400:], deterministic=True) - actions[400:]
    assert errors.std() < 0.2 * actions.std()


def test_a_choice_that_was_forced_is_no_evidence():
    actions = [0] * 30 + [1] * 10 + [2] * 10 + [2] * 200
    masks = [[1, 1, 1]] * 50 + [[0, 0, 1]] * 200
    policy = fastpg.CategoricalPolicy(MENU)
    fastpg.imitate(policy, np.zeros((250, 1)), actions, action_mask=masks)
    chances = np.exp(policy.log_prob(np.zeros((3, 1)), [0, 1, 2]))
    np.testing.assert_allclose(chances, [0.6, 0.2, 0.2], atol=0.005)


def test_a_law_keeps_to_its_bounds():
    def law(observation, params, out):
        out[0] = params[0] + params[1] * (observation[0] - 293)

    policy = fastpg.FunctionPolicy(ROOM, law, [20, 0], bounds=[(16, 26), (-0.25, 0.25)])
    fastpg.imitate(policy, SEEN, 22 + NATURAL[:, :1])
    np.testing.assert_allclose(policy.params[:2], [22 + NATURAL[:, 0].mean() / 2, 0.25], atol=1e-3)


def test_an_agent_goes_on_from_what_was_imitated():
    seen = np.random.default_rng(0).normal(size=(300, 4)) * [1, 0.5, 0.05, 0.5]
    agent = fastpg.PPO("CartPole-v1", seed=0)
    fastpg.imitate(agent.policy, seen, seen @ [0.1, 0.3, 10, 1] > 0)
    for _ in range(3):
        assert agent.evaluate(deterministic=True, seed=0).mean() > 475
        agent.learn(steps=4096)


@pytest.mark.parametrize(
    ("spaces", "observations", "actions", "masks", "message"),
    [
        (ROOM, np.zeros((0, 2)), np.zeros((0, 1)), None, "no demonstrations"),
        (ROOM, SEEN, np.zeros((499, 1)), None, "actions"),
        (ROOM, [[1, np.nan]], [[20]], None, "observations"),
        (ROOM, [[1, 2]], [[np.inf]], None, "actions"),
        (MENU, [[0]], [3], None, "actions"),
        (MENU, [[0]], [0], [[0, 1, 1]], "forbids"),
    ],
)
def test_bad_demonstrations_change_nothing(spaces, observations, actions, masks, message):
    policy = fastpg.NetworkPolicy(spaces, hidden=(4,), seed=0)
    before = policy.fingerprint()
    with pytest.raises(ValueError, match=message):
        fastpg.imitate(policy, observations, actions, action_mask=masks)
    assert policy.fingerprint() == before
