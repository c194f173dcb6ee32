import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats

import fastpg
from fastpg.envs.registry import BUILT_IN

# Each state is drawn from this box, which reaches past the ends of episodes and the clipping.
STATE_RANGES = {
    "CartPole-v1": ([-2.5, -3, -0.25, -3], [2.5, 3, 0.25, 3]),
    "Pendulum-v1": ([-80, -8], [80, 8]),
    "Acrobot-v1": ([-3.1, -3.1, -12, -28], [3.1, 3.1, 12, 28]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
}


@pytest.mark.parametrize("env_id", STATE_RANGES)
def test_single_steps_match_gymnasium(env_id):
    ours, theirs = fastpg.make(env_id), gymnasium.make(env_id).unwrapped
    assert (ours.observation_space, ours.action_space, ours.max_steps) == (
        theirs.observation_space,
        theirs.action_space,
        gymnasium.spec(env_id).max_episode_steps,
    )
    rng = np.random.default_rng(0)
    ours.action_space.seed(0)
    for _ in range(2000):
        ours.reset(), theirs.reset()
        ours.state = theirs.state = rng.uniform(*STATE_RANGES[env_id])
        action = ours.action_space.sample()
        action = 1.5 * action if np.ndim(action) else action
        got, expected = ours.step(action), theirs.step(action)
        np.testing.assert_allclose(got[0], expected[0], rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(ours.state, theirs.state, rtol=1e-7, atol=1e-7)
        assert got[1] == pytest.approx(expected[1], rel=1e-6)
        assert got[2] == expected[2]


@pytest.mark.parametrize("env_id", STATE_RANGES)
def test_initial_states_match_gymnasium(env_id):
    ours, theirs = (
        np.array([env.reset(seed=seed)[0] for seed in range(1500)])
        for env in (fastpg.make(env_id), gymnasium.make(env_id))
    )
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 1e-3


@pytest.mark.parametrize("env_id", sorted(BUILT_IN.keys() - {"TabularMDP"}))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_is_a_gymnasium_environment(env_id):
    env = fastpg.make(env_id)
    check_env(env, skip_render_check=True)
    twin = pickle.loads(pickle.dumps(env))
    action = env.action_space.sample()
    np.testing.assert_array_equal(twin.step(action)[0], env.step(action)[0])
    with pytest.raises(AttributeError, match="max_steps is fixed"):
        env.max_steps = 3


def test_lqr_reference_figures():
    env = fastpg.make("LQR")
    policy = fastpg.GaussianPolicy(env, std=0.5)
    assert env.expected_return(policy) == pytest.approx(-229.43, abs=0.005)
    policy.weights = env.optimal_gain
    assert env.expected_return(policy) == pytest.approx(-15.9261, abs=1e-4)
    assert fastpg.make("LQR", noise_std=0.3).expected_return(policy) == pytest.approx(
        -34.7274, 1e-5
    )


@pytest.mark.parametrize(("n", "m"), [(1, 1), (4, 2), (20, 7)])
def test_any_lqr_earns_its_exact_value(n, m):
    rng = np.random.default_rng(n)
    A, B = rng.normal(size=(n, n)) / np.sqrt(2 * n), rng.normal(size=(n, m))
    env = fastpg.make("LQR", A=A, B=B, Q=np.diag(rng.random(n)), horizon=9, noise_std=0.2)
    policy = fastpg.GaussianPolicy(env, std=rng.uniform(0.1, 0.5, m))
    policy.weights, policy.bias = env.optimal_gain / 2, rng.normal(size=m) / 4
    returns = fastpg.evaluate(env, policy, episodes=40_000, seed=0)
    assert abs(returns.mean() - env.expected_return(policy)) < 4 * stats.sem(returns)


def test_ids_in_any_case_and_gymnasium_for_the_rest():
    assert fastpg.make("cartpole").name == "CartPole-v1"
    assert fastpg.make("Blackjack-v1").spec.id == "Blackjack-v1"
    assert fastpg.make("CartPole-v1", sutton_barto_reward=True).spec.id == "CartPole-v1"


@pytest.mark.parametrize(
    ("env_id", "params", "message"),
    [
        ("CartPol-v1", {}, "did you mean 'CartPole-v1'"),
        ("LQR", {"horizn": 3}, "did you mean 'horizon'"),
        ("LQR", {"A": np.eye(3)}, r"\(3, 3\), \(4, 2\)"),
        ("LQR", {"A": [[2.0]], "B": [[0.0]]}, "no gain stabilises"),
        ("CartPole-v1", {"gravity": np.nan}, "finite"),
        ("CartPole-v1", {"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_requests(env_id, params, message):
    with pytest.raises(ValueError, match=message):
        fastpg.make(env_id, **params)
