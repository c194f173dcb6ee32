import math
import pickle

import numba
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy import stats
from toys import assert_same_batch, random_policy

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS


def reset(state, params, rng):
    state[:] = rng.uniform(-1, 1, size=len(state))


@numba.njit
def step(state, action, params, rng):
    state[0] += params[0] * (action - 1) + 0.01 * rng.standard_normal()
    return -abs(state[0]), abs(state[0]) > 3


def no_standing_still(state, params, out):
    out[1] = False


def line(step=step, reset=reset, size=1, **options):
    spaces = {"observation_space": Box(-np.inf, np.inf, (size,)), "action_space": Discrete(3)}
    return fastpg.NumbaEnv(reset, step, **spaces | {"params": [0.2], "max_steps": 20} | options)


@pytest.fixture(scope="module")
def masked():
    return line(action_mask=no_standing_still)


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_every_algorithm_learns_with_masks(masked, algorithm):
    agent = algorithm(masked, seed=0)
    before = agent.evaluate(seed=0).mean()
    agent.learn(episodes=50 if algorithm is fastpg.ImportanceSamplingPG else 1000)
    assert agent.evaluate(seed=0).mean() > 0.7 * before
    assert set(fastpg.rollout(masked, agent.policy, episodes=20).actions) == {0, 2}


def test_same_bits_on_any_threads_and_after_pickling(masked, threads):
    policy, batches = random_policy(masked), []
    for count, env in ((1, masked), (5, masked), (2, pickle.loads(pickle.dumps(masked)))):
        threads(count)
        batches.append(fastpg.rollout(env, policy, steps=300, num_envs=200, seed=0))
    assert_same_batch(batches[0], batches[1])
    assert_same_batch(batches[0], batches[2])


def test_draws_follow_numpys_distributions():
    def draw_all(state, params, rng):
        state[0], state[1], state[2] = rng.random(), rng.normal(1, scale=2), rng.exponential(3)
        state[3], state[4], state[5] = rng.gamma(0.4), rng.gamma(7, 2.0), rng.integers(-2, 3)
        state[6], state[7], state[8] = (
            rng.poisson(2.5),
            rng.poisson(lam=40),
            rng.integers(4, size=2)[1],
        )

    env, rng, n = line(reset=draw_all, size=9, max_steps=1), np.random.default_rng(0), 100_000
    ours = fastpg.rollout(env, fastpg.CategoricalPolicy(env), episodes=n, seed=0).observations
    theirs = [rng.random(n), rng.normal(1, 2, n), rng.exponential(3, n), rng.gamma(0.4, 1, n)]
    theirs += [rng.gamma(7, 2, n), rng.integers(-2, 3, n), rng.poisson(2.5, n), rng.poisson(40, n)]
    assert (
        stats.ks_2samp(ours, np.transpose([*theirs, rng.integers(4, size=n)])).pvalue.min() > 1e-3
    )


def test_vector_actions_observe_and_math():
    def turn(state, action, params, rng):
        state[1] = action[0] + 10 * action[1]
        return math.sin(state[0]) + np.cos(40 * state[0]) * math.exp(state[0]), 1

    def observe(state, params, out):
        out[:] = state[:2]

    options = {"state_size": 300, "observe": observe, "action_space": MultiDiscrete([2, 3])}
    env = line(turn, size=2, **options)
    batch = fastpg.rollout(env, random_policy(env), episodes=500, seed=0)
    x = batch.observations[:, 0].astype(np.float64)
    np.testing.assert_allclose(batch.rewards, np.sin(x) + np.cos(40 * x) * np.exp(x), atol=1e-5)
    np.testing.assert_array_equal(batch.next_observations[:, 1], batch.actions @ [1, 10])


def test_edits_are_never_stale(run_python):
    code = """
        import fastpg, gymnasium.spaces as s
        def reset(state, params, rng): pass
        def step(state, action, params, rng): return REWARD, True
        for REWARD in ({0}, {0} + 1):
            spaces = dict(observation_space=s.Discrete(1), action_space=s.Discrete(2))
            env = fastpg.NumbaEnv(reset, step, **spaces)
            print(fastpg.evaluate(env, fastpg.CategoricalPolicy(env)).mean())
    """
    assert (run_python(code.format(1)) + run_python(code.format(5))).split() == [
        "1.0",
        "2.0",
        "5.0",
        "6.0",
    ]


@numba.njit
def noisy_helper():
    return np.random.rand()  # noqa: NPY002


def test_global_randomness_is_refused():
    with pytest.raises(ValueError, match=r"noisy_helper\(\) at .* global numpy.random"):
        line(lambda state, action, params, rng: (noisy_helper(), False))


def test_mistakes_point_at_the_function():
    def typo(state, action, params, rng):
        return state.speed, False

    pick = numba.njit(lambda array, index: array[index])

    def no_flag(state, action, params, rng):
        return 1.0

    def out_of_range(state, action, params, rng):
        return pick(params, action), False

    def swapped(state, action, params, rng):
        return False, -1.5

    for function in (typo, no_flag, swapped, reset):
        with pytest.raises(TypeError, match=rf"{function.__name__}\(\) at .*test_numba_env.py:\d+"):
            line(function)
    with pytest.raises(TypeError, match="return nothing"):
        line(observe=lambda state, params, out: 2 * state)
    env = line(out_of_range)
    with pytest.raises(fastpg.SimulatorError, match=r"step \d+: .*IndexError.* in `pick = "):
        fastpg.evaluate(env, random_policy(env), seed=0)


def test_a_state_with_no_valid_action():
    env = line(action_mask=lambda state, params, out: out.fill(False))
    with pytest.raises(ValueError, match="no valid action, in episode 0, step 0"):
        fastpg.evaluate(env, random_policy(env), episodes=1)


def test_an_exception_is_shown_with_its_line():
    env = line(lambda state, action, params, rng: (params[action], False))
    with pytest.raises(fastpg.SimulatorError, match=r"<lambda>\(\) at .* raised IndexError"):
        fastpg.evaluate(env, random_policy(env), seed=0)
