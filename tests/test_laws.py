"""Control laws as engineers write them: with memory, names and discrete actions."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from toys import Noise

import fastpg

LINE = Box(-np.inf, np.inf, (1,))


def leaky_sum(observation, params, memory, out):
    memory[0] = params.leak * memory[0] + observation[2]
    memory[1] += 1
    out[0] = memory[0] + params[1] * memory[1] > 0


@pytest.fixture(scope="module")
def remembering():
    return fastpg.FunctionPolicy("CartPole-v1", leaky_sum, {"leak": 0.5, "tilt": 1e-3}, memory=2)


def in_python(batch):
    """The actions of `leaky_sum`, with its memory cleared whenever the time is 0."""
    seen, times = batch.observations[..., 2].astype(float), batch.times
    total, actions = 0 * seen[0], []
    for angle, time in zip(seen, times, strict=True):
        total = 0.5 * np.where(time, total, 0) + angle
        actions.append(total + 1e-3 * (time + 1) > 0)
    return actions


@pytest.mark.parametrize("budget", [{"episodes": 300}, {"steps": 90, "num_envs": 70}], ids=str)
def test_each_episode_has_its_own_memory(remembering, budget):
    batch = fastpg.rollout("CartPole-v1", remembering, seed=0, **budget)
    assert len(set(batch.episode_lengths)) > 5
    np.testing.assert_array_equal(batch.actions, in_python(batch))


def test_memory_in_a_vector_environment(remembering):
    env = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync")
    batch = fastpg.rollout(env, remembering, episodes=9, seed=0)
    np.testing.assert_array_equal(batch.actions, in_python(batch))


def test_memory_lasts_between_batches_and_on_an_executor(remembering):
    whole = fastpg.rollout("CartPole-v1", remembering, steps=60, num_envs=4, seed=0)
    with ThreadPoolExecutor(2) as pool:
        for executor in (None, pool):
            options = {"num_envs": 4, "seed": 0}
            collector = fastpg.Collector("CartPole-v1", executor=executor, **options)
            parts = [collector.collect(remembering, steps=15).actions for _ in range(4)]
            np.testing.assert_array_equal(np.concatenate(parts), whole.actions)


def test_act_remembers_until_it_is_reset():
    def count(observation, params, memory, out):
        memory[0] += observation[0]
        out[0] = memory[0]

    policy = fastpg.FunctionPolicy(fastpg.Spaces(LINE, LINE), count, [0], memory=1)
    assert [policy.act([2], deterministic=True)[0] for _ in range(3)] == [2, 4, 6]
    many = np.arange(100.0)[:, None]
    with pytest.raises(ValueError, match="reset"):
        policy.act(many)
    policy.reset()
    policy.act(many)
    policy.reset(where=many < 70)
    np.testing.assert_array_equal(policy.act(many, deterministic=True), many * (1 + (many >= 70)))


def test_a_failure_is_explained_with_the_memory_that_caused_it():
    def countdown(observation, params, memory, out):
        memory[0] += 1
        out[0] = 1 // int(7 - memory[0])

    policy = fastpg.FunctionPolicy("Pendulum-v1", countdown, [0], memory=1)
    with pytest.raises(ValueError, match=r"ZeroDivisionError.*step 6"):
        fastpg.evaluate("Pendulum-v1", policy)


def test_a_law_writes_any_action_as_a_flat_row():
    def copy_params(observation, params, out):
        out[:] = params

    space = Dict(a=Discrete(3, start=-1), b=MultiBinary(2), c=LINE, d=MultiDiscrete([2, 4]))
    policy = fastpg.FunctionPolicy(fastpg.Spaces(LINE, space), copy_params, [-1, 1, 0, 2.5, 1, 3])
    expected = {"a": -1, "b": [1, 0], "c": [2.5], "d": [1, 3]}
    np.testing.assert_equal(policy.act([0], deterministic=True), expected)
    for index, wrong in [(0, 2), (0, 0.5), (1, 2), (5, -1)]:
        spoilt = policy.copy()
        spoilt.params[index] = wrong
        with pytest.raises(ValueError, match=r"copy_params\(\) at .* is not in Dict"):
            spoilt.act([0])


def test_a_masked_choice_is_refused():
    def first(observation, params, out):
        out[0] = 0

    env = Noise(LINE, Discrete(2), masked=True)
    with pytest.raises(ValueError, match="is masked"):
        fastpg.evaluate(env, fastpg.FunctionPolicy(env, first, [0]), seed=0)


def test_names_serve_for_values_and_bounds(remembering):
    given = {"leak": 0.5, "tilt": 0}
    policy = fastpg.FunctionPolicy(
        "CartPole-v1", leaky_sum, given, bounds={"tilt": (-1, None)}, memory=2
    )
    np.testing.assert_array_equal(policy.bounds, [[-np.inf, -1], [np.inf, np.inf]])
    policy.named_params = {"tilt": 2, "leak": 1}
    assert policy.params.tolist() == [1, 2]
    assert remembering.named_params == {"leak": 0.5, "tilt": 1e-3}
    with pytest.raises(ValueError, match="must have the names"):
        policy.named_params = {"leak": 1}


@pytest.mark.parametrize(
    ("params", "options", "error", "message"),
    [
        ({"leak": 1, "k p": 1}, {"memory": 2}, ValueError, "k p"),
        ({"leak": "high"}, {"memory": 2}, ValueError, "leak"),
        ({"leak": 1}, {"memory": 2, "bounds": {"lake": (0, 2)}}, ValueError, "lake"),
        ({"leak": 1}, {"memory": -1}, ValueError, "memory"),
        ({"leak": 1}, {}, TypeError, r"must take \(observation, params, out\)"),
        ({"lake": 1, "tilt": 1}, {"memory": 2}, TypeError, "leak"),
    ],
)
def test_slips_are_named(params, options, error, message):
    with pytest.raises(error, match=message):
        fastpg.FunctionPolicy("CartPole-v1", leaky_sum, params, **options)


def test_gradients_are_refused_where_there_are_none(remembering):
    for attempt in (
        lambda: fastpg.PPO("CartPole-v1", remembering),
        lambda: fastpg.ImportanceSamplingPG("CartPole-v1", remembering, estimator="gpomdp"),
        lambda: remembering.log_prob(np.zeros(4), 0),
    ):
        with pytest.raises(ValueError, match="has no gradient"):
            attempt()
