"""Named state, named parameters and tables, and metrics from each kind of simulator."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import scipy.stats
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import assert_same_batch, random_policy

import fastpg

STATE = [("position", "f8", 2), ("late", "?"), ("day", "i4"), ("spent", "f4"), ("id", "i8")]
PRICES = np.arange(20.0).reshape(10, 2)


def reset(state, params, rng):
    state.position = rng.uniform(-1, 1)
    state.id = 2**62 + 1


def step(state, action, params, rng):
    state.spent = params.rate * params.prices[state.day, params.column]
    state.day += 1
    state.late = state.day > 2
    state.position += action
    return state.id - 2**62 + state.spent, state.day == len(params.prices) or rng.random() < 0.1


def make(step=step, reset=reset, **options):
    usual = {
        "observation_space": Box(-99, 99, (4,)),
        "action_space": Box(-1, 1, (2,)),
        "state": STATE,
        "params": {"rate": 2.0, "column": 1, "prices": PRICES},
    }
    return fastpg.NumbaEnv(reset, step, **usual | options)


@pytest.fixture(scope="module")
def shared():
    return make()


@pytest.fixture
def env(shared):
    shared.params = {"rate": 2.0, "column": 1, "prices": PRICES}
    return shared


@pytest.mark.parametrize("budget", [{"episodes": 300}, {"steps": 40, "num_envs": 37}], ids=str)
def test_fields_of_every_type_are_observed_and_measured(env, budget):
    names = ["spent", "late", "day"]
    batch = fastpg.rollout(env, random_policy(env), seed=0, metrics=names, **budget)
    np.testing.assert_array_equal(batch.metrics["day"], batch.times + 1)
    np.testing.assert_array_equal(batch.metrics["late"], batch.times >= 2)
    np.testing.assert_array_equal(batch.metrics["spent"], 2 * PRICES[batch.times, 1])
    np.testing.assert_array_equal(batch.rewards, batch.metrics["spent"] + 1)
    np.testing.assert_array_equal(batch.observations[..., 3], batch.times)
    moved = batch.next_observations[..., :2] - batch.observations[..., :2]
    np.testing.assert_allclose(moved, batch.actions.clip(-1, 1), atol=1e-5)
    assert_same_batch(batch, fastpg.rollout(env, random_policy(env), seed=0, **budget))


def test_tables_are_swapped_and_copied(env):
    table = np.asfortranarray(np.ones((3, 5), np.int16))
    env.params["prices"], env.params["column"] = table, 4.0
    table[:] = 7
    for twin in (env, copy.copy(env), pickle.loads(pickle.dumps(env))):
        batch = fastpg.rollout(twin, random_policy(env), episodes=50, seed=0)
        assert (batch.lengths.max(), set(batch.rewards)) == (3, {3})
    env.params["column"] = 5
    with pytest.raises(fastpg.SimulatorError, match=r"IndexError.*params.prices\[state.day"):
        fastpg.evaluate(env, random_policy(env))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": 1}, "did you mean 'prices'"),
        ({"rate": 3, "prices": [1, 2]}, "must have 2 axes"),
        ({"column": 0.5}, "give it as a float"),
        ({"rate": np.nan}, "finite"),
    ],
)
def test_a_bad_parameter_changes_nothing(env, change, message):
    with pytest.raises(ValueError, match=message):
        env.params = change
    assert (env.params["rate"], env.params["column"]) == (2, 1)


def test_the_state_can_be_edited_by_hand(env):
    env.reset(seed=0)
    env.state.day = 4
    assert env.step([0, 0])[1] == 19
    assert env.state.day == 5


def test_evaluations_and_the_history_sum_metrics_over_episodes(env, tmp_path):
    scores = fastpg.evaluate(env, random_policy(env), episodes=600, seed=0, metrics=["spent"])
    plain = fastpg.evaluate(env, random_policy(env), episodes=600, seed=0)
    np.testing.assert_array_equal(scores["returns"], plain)
    np.testing.assert_array_equal(plain - scores["spent"], np.sqrt(scores["spent"] / 2))

    agent = fastpg.PPO(env, metrics=["spent"], n_steps=3, seed=0)
    agent.learn(steps=200, save_to=tmp_path / "agent")
    resumed = fastpg.load(tmp_path / "agent", env=env)
    history = resumed.learn(steps=400, callback=fastpg.Evaluation(100))
    np.testing.assert_allclose(history.spent + history.episode_length, history.returns)
    np.testing.assert_allclose(history.spent_per_step + 1, history.reward_per_step)
    assert np.nanmin(history.evaluation - history.evaluation_spent) > 1


def test_metrics_come_back_from_an_executor(env):
    options = {"steps": 9, "num_envs": 3, "seed": 0, "metrics": ["day"]}
    with ThreadPoolExecutor(1) as executor:
        batch = fastpg.rollout(env, random_policy(env), executor=executor, **options)
    np.testing.assert_array_equal(batch.metrics["day"], batch.times + 1)


class Informing(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        *results, _ = self.env.step(action)
        return *results, {"push": action} | ({"fell/over": True} if results[2] else {})


@pytest.mark.parametrize("budget", [{"episodes": 7}, {"steps": 60}], ids=str)
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_keys_of_an_info_are_metrics(mode, budget):
    env = SyncVectorEnv([Informing] * 3, autoreset_mode=mode) if mode else Informing
    options = {"num_envs": 3, "seed": 0, "metrics": ["push", "fell/over"]}
    batch = fastpg.rollout(env, random_policy(env), **options, **budget)
    np.testing.assert_array_equal(batch.metrics["push"], batch.actions)
    np.testing.assert_array_equal(batch.metrics["fell/over"], batch.terminated)
    assert fastpg.BaselinePG(env, **options).learn(episodes=12).fell_over[-1] == 1


def test_unknown_metrics(env):
    with pytest.raises(ValueError, match="did you mean 'spent'"):
        fastpg.PPO(env, metrics=["spend"])
    with pytest.raises(ValueError, match="one number"):
        fastpg.PPO(env, metrics=["position"])
    with pytest.raises(ValueError, match="has no metrics"):
        fastpg.PPO("CartPole-v1", metrics=["angle"])
    with pytest.raises(ValueError, match="cannot be called 'time'"):
        fastpg.PPO(Informing, metrics=["time"])
    with pytest.warns(UserWarning, match="did you mean 'push'"):
        fastpg.rollout(Informing, random_policy(Informing), episodes=1, metrics=["Push"])


def test_the_new_draws_have_numpys_distributions():
    def observe(state, params, out, rng):
        out[0], out[1] = rng.binomial(12, 0.3), rng.binomial(10**6, 0.25)
        out[2], out[3], out[4] = rng.beta(2, 5), rng.beta(0.2, 0.3), rng.lognormal(1, 0.5)
        out[5], out[6] = rng.choice(7), rng.choice((2.0, 4.0, 8.0), p=(0.25, 0.0, 0.75))
        out[7] = rng.choice(np.arange(4) * 10, size=4, replace=False).sum()
        out[7] += rng.choice(3, 3, False, (0.5, 0.5, 1e-30)).sum() - 3

    env = make(observe=observe, observation_space=Box(0, np.inf, (8,)))
    seen = fastpg.rollout(env, fastpg.GaussianPolicy(env), steps=20_000, seed=0).observations[:, 0]
    stats, rng = scipy.stats, np.random.default_rng(0)
    laws = [stats.binom(12, 0.3), stats.binom(10**6, 0.25), stats.beta(2, 5), stats.beta(0.2, 0.3)]
    laws += [stats.lognorm(0.5, scale=np.e), stats.randint(0, 7)]
    for column, law in zip(seen.T, laws, strict=False):
        assert stats.ks_2samp(column, law.rvs(20_000, rng).astype("f4")).pvalue > 1e-3
    assert (set(seen[:, 6]), set(seen[:, 7])) == ({2, 8}, {60})
    assert seen[:, 6].mean() == pytest.approx(6.5, abs=0.08)


def float_index(state, action, params, rng):
    return params.prices[state.spent, 0], False


def float_index_of_a_field(state, action, params, rng):
    state.position[action[0]] = 1
    return 0, False


def misspelt_field(state, action, params, rng):
    return state.spend, False


def misspelt_assignment(state, action, params, rng):
    state.spend = 1
    return 0, False


def misspelt_parameter(state, action, params, rng):
    return params.rat, False


def parameter_by_key(state, action, params, rng):
    return params["rate"], False


def writes_a_parameter(state, action, params, rng):
    params.rate = 1.0
    return 0, False


def unknown_draw(state, action, params, rng):
    return rng.randn(), False


def plain_helper(state, action, params, rng):
    return unknown_draw(state, action, params, rng)


SLIPS = {
    float_index: "An index must be an integer",
    float_index_of_a_field: "An index must be an integer",
    misspelt_field: "did you mean 'spent'",
    misspelt_assignment: "did you mean 'spent'",
    misspelt_parameter: "params has no 'rat'",
    parameter_by_key: "Write params.name",
    writes_a_parameter: "read-only",
    unknown_draw: "rng has no 'randn'",
    plain_helper: "@numba.njit",
}


@pytest.mark.parametrize("step", SLIPS)
def test_a_slip_gets_one_sentence_and_its_line(step):
    with pytest.raises(TypeError) as caught:
        make(step)
    place, sentence, _ = str(caught.value).splitlines()
    assert place.endswith(f"test_named.py:{step.__code__.co_firstlineno + 1}:")
    assert SLIPS[step] in sentence


def test_a_forgotten_state_size_is_named():
    def reset(state, params, rng):
        state[2] = 1

    spaces = {"observation_space": Box(0, 1, (2,)), "action_space": Discrete(2)}
    env = fastpg.NumbaEnv(reset, lambda state, action, params, rng: (0, False), **spaces)
    with pytest.raises(fastpg.SimulatorError, match=r"state\[2\] = 1.*set state_size"):
        env.reset()


def test_fields_refuse_what_numpy_refuses():
    def step(state, action, params, rng):
        state.day = params.rate / action[0] - params.rate / action[0]
        state.position = params.prices[: params.column, 0]
        return 0, False

    env = make(step)
    env.reset()
    with pytest.raises(fastpg.SimulatorError, match="NaN to integer"):
        env.step([0, 0])
    env.params["column"] = 2
    assert env.step([1, 1])[0][:2].tolist() == [0, 2]
    env.params["column"] = 3
    with pytest.raises(fastpg.SimulatorError, match="ValueError"):
        env.step([1, 1])


def test_a_float_is_cut_to_an_integer_field_in_a_new_process(run_python):
    script = """
        import fastpg, gymnasium

        def reset(state, params, rng):
            state.count = params.level

        space = gymnasium.spaces.Discrete(9)
        spaces = {"observation_space": space, "action_space": space}
        named = {"state": [("count", "i8")], "params": {"level": 2.7}}
        print(fastpg.NumbaEnv(reset, lambda s, a, p, r: (0, False), **named, **spaces).reset()[0])
    """
    assert run_python(script) == "2\n"
