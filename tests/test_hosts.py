"""fastpg inside someone else's loop: `tell`, `@njit` code and the C interface."""

import ctypes
import itertools

import numba
import numpy as np
import pytest
from gymnasium.spaces import Box
from hosts import c_estimator
from problems import ESTIMATORS, problem
from test_policies import SETTINGS
from toys import Counter, random_policy

import fastpg
from fastpg import c_api, kernels
from fastpg.algorithms.catalog import ALGORITHMS


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_telling_episodes_is_learning_from_them(algorithm, env):
    learner = algorithm(env, seed=0)
    host = algorithm(
        fastpg.Spaces(fastpg.make(env).observation_space, fastpg.make(env).action_space), seed=0
    )
    twin, start = fastpg.Collector(env), host.policy.params
    twin.restore(learner.collector.state())
    while (host.policy.params == start).all():
        log = twin.collect(host.policy, episodes=1)
        ending = {"terminated": log.terminated[-1], "final_observation": log.next_observations[-1]}
        host.tell(list(log.observations), log.actions.tolist(), log.rewards, **ending)
    learner.learn(episodes=host.episodes)
    np.testing.assert_array_equal(host.policy.params, learner.policy.params)


def test_tell_refuses_bad_episodes_and_loses_nothing():
    agent = fastpg.ImportanceSamplingPG(fastpg.Spaces(Box(-1, 1, (1,)), Box(-1, 1, (1,))))
    rows = np.zeros((3, 1))
    for arguments, terminated, message in [
        ((rows, rows, np.ones(3)), False, "final_observation"),
        ((rows, rows, [1, np.nan, 1]), True, "rewards must be finite"),
        ((rows, rows[:2], np.ones(2)), True, "one per action"),
        ((rows, rows, np.ones(3)), [0, 0, 1], "one flag"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.tell(*arguments, terminated=terminated)
    assert agent.episodes == len(agent.trials) == 0
    with pytest.raises(ValueError, match=r"use agent\.tell"):
        agent.learn(episodes=1)


def test_a_python_simulators_failure_keeps_its_finished_episodes():
    env = Counter(reward=lambda t: 1 / (env.resets != 4))
    agent = fastpg.VanillaPG(env, seed=0)
    with pytest.raises(fastpg.SimulatorError, match="episode 3, step 0"):
        agent.learn(episodes=10)
    assert (agent.episodes, agent.learn(episodes=7).episodes[-1]) == (3, 10)


def call_in_c(name, arrays, keywords):
    call, out = c_estimator(name, arrays, keywords)
    return call(), out


@pytest.mark.parametrize(("name", "count", "options"), ESTIMATORS.values(), ids=ESTIMATORS)
def test_c_and_njit_give_pythons_results(name, count, options):
    rng = np.random.default_rng(0)
    for sequences, masked, bootstrap in [
        (1, False, "last_value"),
        (11, True, "next_values"),
        (1, True, "next_values"),
        (3, False, "last_value"),
    ]:
        arrays, keywords = problem(rng, (29, sequences), count, 0, masked, bootstrap)
        del keywords["axis"]
        expected = getattr(fastpg, name)(*arrays, **keywords, **options)
        status, result = call_in_c(name, arrays, keywords | options)
        assert status == 0
        np.testing.assert_allclose(result, expected, atol=1e-12)
        if masked:
            np.testing.assert_allclose(
                getattr(kernels, name)(*arrays, **keywords, **options), expected, atol=1e-12
            )


@pytest.mark.parametrize(("name", "count", "options"), ESTIMATORS.values(), ids=ESTIMATORS)
def test_c_takes_either_precision_and_layout(name, count, options):
    rng = np.random.default_rng(0)
    for dtype, axis, masked, bootstrap, shape in itertools.product(
        "fd", (0, 1), (False, True), ("last_value", "next_values"), [(37, 1), (21, 5), (18, 35)]
    ):
        arrays, keywords = problem(rng, shape, count, axis, masked, bootstrap)
        arrays = [array.astype(dtype) for array in arrays]
        keywords |= options | {bootstrap: keywords[bootstrap].astype(dtype)}
        status, result = call_in_c(name, arrays, keywords)
        assert status == 0
        np.testing.assert_allclose(result, getattr(fastpg, name)(*arrays, **keywords), atol=1e-6)


@pytest.mark.parametrize(("name", "count", "options"), ESTIMATORS.values(), ids=ESTIMATORS)
def test_c_with_optional_arrays_left_out(name, count, options):
    """The usual calls have code of their own, and these sizes end on a partly filled vector."""
    rng, flags = np.random.default_rng(0), {"terminated", "truncated"}
    for bootstrap, dropped, shape in itertools.product(
        ("last_value", "next_values"), ({"truncated"}, flags), [(50, 1), (21, 5), (18, 35)]
    ):
        arrays, keywords = problem(rng, shape, count, 0, False, bootstrap)
        keywords = {key: keywords[key] for key in keywords.keys() - dropped} | options
        status, result = call_in_c(name, arrays, keywords)
        assert status == 0
        np.testing.assert_allclose(result, getattr(fastpg, name)(*arrays, **keywords), atol=1e-12)


@pytest.mark.parametrize("name", ["trajectory_log_weights", "cumulative_log_weights"])
def test_weights_from_c(name):
    ratios = np.random.default_rng(0).normal(size=(21, 19))
    for dtype, axis in itertools.product("fd", (0, 1)):
        arrays, keywords = [ratios.astype(dtype)], {"mask": ratios < 1, "axis": axis}
        status, result = call_in_c(name, arrays, keywords)
        assert status == 0
        np.testing.assert_allclose(result, getattr(fastpg, name)(*arrays, **keywords), atol=1e-5)


def test_njit_takes_float32_any_axis_and_fortran_order():
    rng = np.random.default_rng(0)
    for axis in (0, 1, -1):
        arrays, keywords = problem(rng, (5, 19, 7), 2, axis, False, "last_value")
        arrays = [np.asfortranarray(array, np.float32) for array in arrays]
        result = kernels.gae(*arrays, lam=0.8, **keywords)
        assert (result.dtype, result.flags.f_contiguous) == (np.float32, True)
        np.testing.assert_allclose(result, fastpg.gae(*arrays, lam=0.8, **keywords), atol=1e-6)
    with pytest.raises(ValueError, match="axis must be"):
        kernels.gae(*arrays, lam=0.8, **keywords | {"axis": 3})


def test_njit_takes_an_array_that_may_be_none():
    @numba.njit
    def returns(rewards, ends, use_them):
        return kernels.discounted_returns(rewards, 1.0, ends if use_them else None)

    assert returns(np.ones(3), np.int32([0, 1, 0]), True).tolist() == [2, 1, 1]
    assert returns(np.ones(3), np.int32([0, 1, 0]), False).tolist() == [3, 2, 1]


def test_c_status_codes():
    ones, flags = np.ones((3, 2)), np.ones((3, 2), np.uint8)
    for arrays, keywords, status in [
        ([ones, ones], {}, 64),
        ([ones, ones], {"truncated": flags, "last_value": np.ones(2)}, 32),
        ([ones, ones], {"terminated": 2 * flags, "gamma": 1.5}, 8),
        ([ones, ones], {"terminated": 2 * flags}, 1),
        ([ones], {"terminated": flags}, 128),
        ([ones, ones], {"terminated": flags, "axis": 2}, 128),
        ([ones, ones], {"terminated": flags, "out": ones[1:]}, 128),
    ]:
        assert call_in_c("gae", arrays, keywords)[0] == status


def test_kernels_inside_prange(run_python):
    code = """
        import numba, numpy as np, fastpg
        from fastpg import kernels

        @numba.njit(parallel=True, cache=True)
        def everything(rewards, mask, policy):
            out = np.empty((4, *rewards.shape))
            for i in numba.prange(len(rewards)):
                out[0, i] = kernels.gae(rewards[i], rewards[i], gamma=0.9, lam=0.8, last_value=1)
                out[1, i] = kernels.cumulative_log_weights(rewards[i], mask=mask[i])
                out[2, i] = kernels.trajectory_log_weights(rewards[i], mask[i])
                out[3, i] = kernels.act(policy, rewards[i].reshape(-1, 1))[:, 0]
            return out

        x = np.random.default_rng(0).normal(size=(6, 20)).astype(np.float32)
        policy = fastpg.GaussianPolicy("MovingParticle", hidden=(8,), seed=0)
        expected = np.broadcast_arrays(
            fastpg.gae(x, x, gamma=0.9, lam=0.8, last_value=1, axis=1),
            fastpg.cumulative_log_weights(x, mask=x < 1, axis=1),
            fastpg.trajectory_log_weights(x, mask=x < 1, axis=1)[:, None],
            policy.act(x[..., None], deterministic=True)[..., 0],
        )
        print(np.allclose(everything(x, x < 1, policy.export()), expected))
    """
    assert run_python(code) == "True\n"


@pytest.mark.parametrize(("env", "hidden"), SETTINGS.values(), ids=SETTINGS)
def test_exported_policies_act_alike(env, hidden):
    agent = fastpg.PPO(env, random_policy(env, hidden), seed=0, n_steps=150)
    agent.learn(steps=1)  # so that it has a normalisation
    policy, batch = agent.policy, fastpg.rollout(env, agent.policy, steps=150, seed=0)
    rows = batch.observations.reshape(150, -1).astype(np.float32)
    masks = None if batch.action_masks is None else batch.action_masks[:, 0]
    expected = policy.act(batch.observations, deterministic=True, action_mask=batch.action_masks)
    np.testing.assert_array_equal(
        kernels.act(policy.export(), rows, masks).ravel(), expected.ravel()
    )
    _, actions, log_probs = kernels.sample(policy.export(), rows, np.array([7]), masks)
    found = policy.log_prob(
        batch.observations, actions.reshape(batch.actions.shape), action_mask=batch.action_masks
    )
    np.testing.assert_allclose(log_probs, found.ravel(), atol=1e-4)


def test_bad_input_to_the_kernels():
    data = random_policy("FrozenLake-v1").export()
    with pytest.raises(ValueError, match="not in its space"):
        kernels.act(data, np.float32([[16]]), None)
    with pytest.raises(ValueError, match="last_value or next_values"):
        numba.njit(lambda x: kernels.gae(x, x, 0.9, 0.9))(np.ones(3))

    open_policy = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(int(c_api.table()[-2]))
    described = np.array([data.ctypes.data, data.nbytes, 0, 0, 0, 0])
    assert (open_policy(described.ctypes.data), *described[2:5]) == (0, 1, 1, 4)
    data[30] ^= 1
    assert open_policy(described.ctypes.data) == 256


def test_no_damaged_policy_runs():
    data, rows = random_policy("FrozenLake-v1").export(), np.float32([[3]])
    for word in range(len(data)):
        damaged = data.copy()
        damaged[word] ^= 1 << word % 63
        with pytest.raises(ValueError, match="damaged"):
            kernels.act(damaged, rows, None)
        with pytest.raises(ValueError, match="damaged"):
            kernels.sample(damaged, rows, np.array([7]), None)


@pytest.mark.parametrize(("name", "count", "options"), ESTIMATORS.values(), ids=ESTIMATORS)
def test_entry_points_accept_the_same_arguments(name, count, options):
    rng = np.random.default_rng(0)
    for _ in range(60):
        arrays, keywords = problem(rng, (rng.choice([0, 1, 9]), rng.choice([0, 1, 3])), count)
        keywords = {key: value for key, value in (keywords | options).items() if key != "axis"}
        spoilt = rng.choice(["gamma", *options])
        keywords[spoilt] = [0.0, 1.0, 2.7, -1.0, np.nan, np.inf, True][rng.integers(7)]
        results = []
        for module in (fastpg, kernels):
            try:
                results.append(getattr(module, name)(*arrays, **keywords))
            except ValueError:
                results.append(None)
        if spoilt != "n" and keywords[spoilt] is not True:  # which C's types rule out
            status, out = call_in_c(name, arrays, keywords)
            results.append(None if status else out)
        assert len({result is None for result in results}) == 1, (spoilt, keywords[spoilt])
        if results[0] is not None:
            for result in results[1:]:
                np.testing.assert_allclose(result, results[0], atol=1e-12)


def test_a_host_that_makes_no_policy_can_compile_and_run_one(run_python, tmp_path):
    policy = fastpg.CategoricalPolicy("CartPole-v1")
    policy.bias = [0, 100]
    policy.export().tofile(tmp_path / "policy.bin")
    host = """
        import numpy as np, fastpg
        print(fastpg.kernels.act(np.fromfile("policy.bin", np.int64), np.zeros((1, 4))).item())
    """
    assert float(run_python(host, NUMBA_CACHE_DIR=tmp_path / "empty")) == 1
