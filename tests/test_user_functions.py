"""A user's function means what it means in Python, or is refused with its line."""

import collections
import inspect
import itertools
import math
import re
import types

import numba
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from numba.experimental import jitclass
from numba.extending import overload, register_jitable

import fastpg
from fastpg.compiler import vector_math

SPACES = {"observation_space": Box(-np.inf, np.inf, (4,)), "action_space": Discrete(2)}


def count_up(state, params, rng):
    for index in range(len(state)):
        state[index] = index + 1


def make(step, reset=count_up, **options):
    return fastpg.NumbaEnv(reset, step, **SPACES | {"params": [0, 0], "max_steps": 1} | options)


def reward(env, *params):
    env.params = params
    env.reset(seed=0)
    return env.step(0)[1]


def place_of(function, text):
    """A pattern for the line of `function` that holds `text`."""
    lines, first = inspect.getsourcelines(getattr(function, "py_func", function))
    (line,) = [first + offset for offset, line in enumerate(lines) if text in line]
    return rf"{function.__name__}\(\) at \S*test_user_functions.py:{line}\b"


def assert_like_python(env, step, *params):
    """The same reward, or else the same kind of exception from the same line."""
    arguments = np.arange(1.0, 5), 0, np.array(params, float), np.random.default_rng(0)
    try:
        with np.errstate(all="ignore"):
            expected = step(*arguments)[0]
    except Exception as error:
        line = error.__traceback__.tb_next.tb_lineno
        with pytest.raises(fastpg.SimulatorError, match=rf"step\(\) at \S+:{line} ") as caught:
            reward(env, *params)
        assert isinstance(caught.value.__cause__, type(error)), params
    else:
        np.testing.assert_allclose(reward(env, *params), expected, rtol=1e-15, err_msg=str(params))


@numba.njit(["int64(int64)", "float32(float64)"])
def third(x):
    return x / 3


@numba.njit(locals={"small": numba.uint8})
def wrapped(x):
    small = x
    return small


@numba.njit("int32(float64[:], float64)", inline="always")
def scaled_first(values, factor):
    return values[0] * factor


@numba.njit("float64[:](float64[:])")
def tail(values):
    return values[1:]


@numba.njit("int64(int64)")
def factorial(n):
    return n * factorial(n - 1) if n else 1


@numba.njit(error_model="numpy")
def lenient_inverse(x):
    return 1 / x


@numba.njit
def inverse(x):
    return 1 / x


@register_jitable
def plain_inverse(x):
    return 1 / x


@pytest.mark.parametrize("check_bounds", [True, False])
def test_helpers_keep_their_signatures_locals_and_options(check_bounds):
    def step(state, action, params, rng):
        x = params[1]
        if params[0] == 0:
            return third(int(x)) + third(x) + wrapped(int(x)) + scaled_first(tail(params), 0.7), 0
        if params[0] == 1:
            return factorial(5) + min(lenient_inverse(x), 3) + min(plain_inverse(x), 7), 0
        return min(inverse(x), 1), 0

    env = make(step, check_bounds=check_bounds)
    assert_like_python(env, step, 0, 301)
    assert reward(env, 1, 0) == 130
    with pytest.raises(fastpg.SimulatorError, match=place_of(inverse, "/") + " raised ZeroDiv"):
        reward(env, 2, 0)


def test_the_helpers_themselves_are_untouched():
    helper = numba.njit(lambda x: 1 / x)
    assert reward(make(lambda state, action, params, rng: (helper(params[0]), 0)), 4, 0) == 0.25
    assert not helper.signatures


def test_arithmetic():
    def step(state, action, params, rng):
        case, x = params
        if case == 0:
            return 7 // int(x), False
        if case == 1:
            return -7 % int(x), False
        if case == 2:
            return divmod(7, round(x))[1], False
        if case == 3:
            return 7 / math.floor(x), False
        if case == 4:
            return math.sqrt(x), False
        if case == 5:
            return math.log(x), False
        if case == 6:
            return math.acos(x), False
        if case == 7:
            return math.pow(x, -0.5), False
        if case == 8:
            return math.exp(x), False
        if case == 9:
            return math.cos(1 / x), False
        if case == 10:
            return int(x / x) + int(1 / (x + 2)), False
        if case == 11:
            return 1000 >> min(int(x), 9), False
        return min(np.sqrt(x) / x, 5) if x >= 0 else np.log(x), False

    env = make(step)
    for case in range(13):
        for x in (0.5, -2, 3, 720, -720) if case == 12 else (0, 0.5, -2, 3, 720, -720):
            assert_like_python(env, step, case, x)


def test_a_negative_power_of_an_integer_is_not_zero():
    env = make(lambda state, action, params, rng: (2 ** int(params[0]) + action**2, False))
    assert reward(env, 5, 0) == 32
    with pytest.raises(fastpg.SimulatorError, match="negative power"):
        reward(env, -1, 0)


EDGES = [0, 1, 2, 3, 39, 40, 62, 63, 64, 65, 2**21, 2**32, 3037000499, 3037000500, 2**62, 2**63 - 1]
EDGES = np.array([*EDGES, *(-edge for edge in EDGES[1:]), -(2**63)])


@register_jitable
def calculate(case, a, b):
    if case == 0:
        return a + b
    if case == 1:
        return a - b
    if case == 2:
        a *= b
        return a
    if case == 3:
        return a // b
    if case == 4:
        return -a if b else abs(a)
    if case == 5:
        return a**3
    if case == 8:
        return 2 * a if b else a * 3037000500
    return a**b if case == 6 else a << b


def test_integers_are_exact_or_overflow():
    def step(state, action, params, rng):
        result = calculate(params[0], EDGES[int(params[1])], EDGES[int(params[2])])
        state[0], state[1] = result >> 32, result & 0xFFFFFFFF
        return 0.0, False

    env, edges = make(step, params=[0, 0, 0]), list(enumerate(EDGES.tolist()))
    for case, (i, a), (j, b) in itertools.product(range(9), edges, edges):
        if (case == 3 and b == 0) or (case == 6 and b < 0) or (case == 7 and not 0 <= b <= 65):
            continue
        if case == 7 and a == 0 and b > 63:
            continue
        expected = calculate(case, a, min(b, 100 + b % 2) if case == 6 else b)
        if -(2**63) <= expected < 2**63:
            reward(env, case, i, j)
            assert tuple(env.state.ravel()[:2]) == divmod(expected, 2**32), (case, a, b)
        else:
            with pytest.raises(fastpg.SimulatorError, match=r"calculate\(\) .* raised Overflow"):
                reward(env, case, i, j)


@numba.njit
def applied(function, x):
    return function(x)


def test_an_overflow_names_its_line():
    def step(state, action, params, rng):
        case, x = params[0], int(params[1])
        if case == 0:
            return (6364136223846793005 * x + 1) % 1000, False
        if case == 1:
            return x * 0x9E3779B97F4A7C15 % 1000, False
        return applied(lambda n: 2**n, x), False

    env = make(step)
    assert [reward(env, 0, 1), reward(env, 2, 62)] == [6, 2**62]
    for case, text in enumerate(["636", "0x9E", "lambda"]):
        line = place_of(step, text).removeprefix("step")
        with pytest.raises(fastpg.SimulatorError, match=line + " raised OverflowError"):
            reward(env, case, 63)


@numba.njit
def congruential(x):
    return 6364136223846793005 * x + 1442695040888963407


def pasted(x):
    raise NotImplementedError


@overload(pasted, inline="always")
def pasted_in_numba(x):
    return lambda x: 6364136223846793005 * x + 1442695040888963407


def test_jitted_functions_and_numpys_other_integers_wrap():
    def step(state, action, params, rng):
        case, x = params[0], int(params[1])
        if case == 0:
            return congruential(x) & 0xFFFF, False
        if case == 1:
            mixed = np.uint64(x) * 6364136223846793005 + 1442695040888963407
            return mixed * 6364136223846793005 & 0xFFFF, False
        if case == 3:
            return pasted(x) & 0xFFFF, False
        narrow = np.int32(x)
        for _ in range(5):
            narrow = narrow * 1103515245 + 12345
        return narrow & 0xFFFF, False

    env = make(step)
    assert reward(env, 0, 99) == reward(env, 3, 99) == congruential.py_func(99) & 0xFFFF
    for case in (1, 2):
        assert_like_python(env, step, case, 99)


def test_an_unassigned_variable_raises_only_when_it_is_read():
    def step(state, action, params, rng):
        case, x = params
        if x > 0:
            bonus, row = 3 * x, state[1:]
        for index in range(int(x)):
            state[0] += index
        if case == 0:
            return bonus, False
        if case == 1:
            return index, False
        if case == 2:
            return row[0], False
        if case == 3:
            bonus += 1
        if case == 4:
            try:
                return bonus, False
            except Exception:
                return -5, False
        return bonus if x > 0 else -1, False

    env = make(step)
    for case, x in itertools.product(range(6), (2, 0, 0.5)):
        assert_like_python(env, step, case, x)


def test_inner_functions_share_the_outer_ones_variables():
    def step(state, action, params, rng):
        if params[0]:
            bonus = 2.0

        def with_bonus(x):
            return x + bonus

        squares = [index * index for index in range(3)]
        return with_bonus(1) if params[1] else squares[2], False

    env = make(step)
    assert [reward(env, 1, 1), reward(env, 0, 0)] == [3, 4]
    with pytest.raises(fastpg.SimulatorError, match=place_of(step, "x + bonus") + " raised Unb"):
        reward(env, 0, 1)


def test_a_function_can_catch_what_it_raises():
    def step(state, action, params, rng):
        try:
            share = 6 // int(params[0])
        except Exception:
            share = -1
        return share, False

    env = make(step)
    assert [reward(env, 3, 0), reward(env, 0, 0)] == [2, -1]


def test_sin_cos_and_exp_everywhere_in_vectors_and_alone():
    def reset(state, params, rng):
        state[0] = (rng.random() - 0.5) * 2.0 ** rng.integers(-5, 80)
        state[1] = -700 - 50 * rng.random()

    def step(state, action, params, rng):
        angle = np.float64(np.float32(state[0]))
        power = np.float64(np.float32(state[1]))
        mix = params[0] * math.sin(angle) + params[1] * np.cos(angle)
        return mix + params[2] * math.exp(power), True

    env = make(step, reset, params=[0, 0, 0])
    for index, function in enumerate((np.sin, np.cos, np.exp)):
        env.params = np.eye(3)[index]
        batch = fastpg.rollout(env, fastpg.CategoricalPolicy(env), steps=5, num_envs=203, seed=0)
        expected = function(batch.observations[..., index // 2].astype(np.float64))
        np.testing.assert_allclose(batch.rewards, expected, rtol=1e-15, atol=1e-323)


def test_rng_refuses_what_numpy_refuses():
    def step(state, action, params, rng):
        case, x = params[0], params[1] / abs(params[1] - 9)
        if case == 0:
            rng.normal(1, x)
        elif case == 1:
            rng.exponential(x, size=2)
        elif case == 2:
            rng.uniform(0, x + 0.0)
        elif case == 3:
            rng.gamma(2, x)
        elif case == 4:
            rng.poisson(x + 0.0)
        else:
            rng.integers(int(min(x, 5)))
        return 0.0, False

    env = make(step)
    for case in range(6):
        for x in (-1, -0.0, 0, 8, 9):
            assert_like_python(env, step, case, x)


def test_rngs_methods_hide_no_field_of_a_named_tuple():
    gas = collections.namedtuple("Gas", ["gamma", "normal"])(1.4, 2.0)

    def step(state, action, params, rng):
        return gas.gamma * gas.normal + 0 * rng.gamma(2.0), False

    assert reward(make(step), 0, 0) == 2.8


@numba.njit
def pick(values, index):
    return values[index]


@numba.njit("float64(float64[::1], int64)")
def pick_typed(values, index):
    return values[index]


@register_jitable
def pick_jitable(values, index):
    return values[index]


def pick_overloaded(values, index):
    raise NotImplementedError


@overload(pick_overloaded)
def _(values, index):
    def implementation(values, index):
        return values[index]

    return implementation


@jitclass([("offset", numba.int64)])
class Picker:
    def __init__(self, offset):
        self.offset = offset

    def pick(self, values, index):
        return values[index + self.offset]


library = types.ModuleType("library")
library.inner = types.ModuleType("inner")
library.inner.pick = pick
PICKERS = (pick_typed, numba.njit(pick_typed.signatures)(pick.py_func))


@pytest.mark.filterwarnings("ignore::numba.NumbaExperimentalFeatureWarning")
def test_indices_are_checked_however_a_helper_is_reached():
    pick(np.zeros(4), 0)  # already compiled without checks

    def step(state, action, params, rng):
        case, index = params[0], int(params[1])
        if case == 0:
            return library.inner.pick(state, index), False
        if case == 1:
            return pick_jitable(state, index), False
        if case == 2:
            return pick_overloaded(state, index), False
        if case == 3:
            return Picker(0).pick(state, index), False
        if case == 4:
            return (pick, pick_typed)[0](state, index), False
        return PICKERS[action](state, index), False

    env = make(step)
    for case in range(6):
        assert [reward(env, case, 2), reward(env, case, -1)] == [3, 4]
        for index in (4, -5):
            with pytest.raises(fastpg.SimulatorError, match=r"IndexError.* in `return values\["):
                reward(env, case, index)


TABLE = np.arange(4.0)


@numba.vectorize
def look_up_each(index):
    return TABLE[index]


@numba.cfunc("int64(int64)")
def look_up_half(index):
    return TABLE[index] / 2


def test_ufuncs_and_c_callbacks_are_checked_too():
    def step(state, action, params, rng):
        indices = params.astype(np.int64)
        return look_up_each(indices[:1]).sum() + look_up_half(indices[1]), False

    env = make(step)
    assert reward(env, 2, 3) == 3
    for params, helper in (((4, 0), "look_up_each"), ((0, 4), "look_up_half")):
        with pytest.raises(fastpg.SimulatorError, match=rf"{helper}\(\) at .* raised IndexError"):
            reward(env, *params)


def test_a_helper_that_needs_a_constant():
    field = numba.njit(lambda record, index: record[index])
    env = make(lambda state, action, params, rng: (field((True, params[0]), 1), False))
    assert reward(env, 2.5, 0) == 2.5


def test_checks_leave_substeps_vectorised(monkeypatch):
    def step(state, action, params, rng):
        if state[3] > 0:
            push = (2 * action - 1) * int(state[3]) ** 2 + (action << 2)
        for _ in range(16):
            state[1] += 0.01 * (push - math.sin(state[0])) / math.sqrt(params[0])
            state[0] += 0.01 * state[1] * math.exp(-state[2])
        return state[0], False

    finish, modules = vector_math.with_vector_math, []
    monkeypatch.setattr(
        vector_math, "with_vector_math", lambda each: modules.append(finish(each)) or modules[-1]
    )
    env = make(step)
    assert re.search(r"fmuladd\.v\d+f64", str(modules[-1]))
    for x in (4, -1):
        assert_like_python(env, step, x, 0)


def test_every_kind_of_index():
    def step(state, action, params, rng):
        case, index = params[0], int(params[1])
        grid, indices = state.reshape(2, 2), np.array([0, index])
        if case == 0:
            return state.flat[index], False
        if case == 1:
            grid.T.flat[index] = 9
        if case == 2:
            return state[indices][1], False
        if case == 3:
            state[indices] = 9
        if case == 4:
            return np.take(grid, indices, axis=1)[1, 1], False
        if case == 5:
            return np.take_along_axis(state, indices, 0)[1], False
        if case == 6:
            state[state[:index] > 1] = 9
        if case == 7:
            return grid[:, state[:index] > 1].sum(), False
        if case == 8:
            return (1.0, 2.0, 3.0)[index], False
        return state[1] + 10 * state[2] + 100 * state[3], False

    env = make(step)
    for case in range(9):
        for index in (1, -1, 2, 4, -5):
            assert_like_python(env, step, case, index)


def test_numbas_variable_does_not_switch_checks_off(run_python):
    code = """
        import os
        os.environ["NUMBA_BOUNDSCHECK"] = "0"
        import fastpg, gymnasium.spaces as s
        def reset(state, params, rng): pass
        def step(state, action, params, rng): return state[action], True
        spaces = dict(observation_space=s.Discrete(1), action_space=s.Discrete(2))
        env = fastpg.NumbaEnv(reset, step, **spaces)
        env.reset()
        try: env.step(1)
        except fastpg.SimulatorError as error: print(error)
    """
    assert "raised IndexError" in run_python(code)


def test_a_rare_exception_is_reported_exactly_and_learning_goes_on():
    def step(state, action, params, rng):
        state[0] = -1
        if rng.random() < params[0]:
            raise KeyError("unlucky", int(state[2]))
        return 1.0, False

    env = make(step, params=[1e-4, 0], max_steps=9)
    agent = fastpg.PPO(env, seed=0)
    message = place_of(step, "raise") + r" raised KeyError\('unlucky', 3\)"
    with pytest.raises(fastpg.SimulatorError, match=message):
        agent.learn(steps=200_000)
    with pytest.raises(fastpg.SimulatorError, match=message):
        reward(env, 1, 0)
    assert env.state.tolist() == [1, 2, 3, 4]
    env.params = [0, 0]
    agent.learn(steps=100)
    assert agent.evaluate().mean() == 9


def test_arrays_as_results():
    def step(state, action, params, rng):
        return -state[3 - int(params[0]) : 3], state[: int(params[1])] > 0

    env = make(step)
    assert reward(env, 1, 1) == -3
    for sizes in ((2, 1), (1, 2), (0, 1)):
        with pytest.raises(fastpg.SimulatorError, match=place_of(step, "return") + ".*one number"):
            reward(env, *sizes)


def assigning(values):
    values[1] = 2  # here


def adding(values):
    values += 1  # here


def filling(values):
    values[:1].fill(3)  # here


def sorting(values):
    values.sort()  # here


def as_output(values):
    np.negative(values, values)  # here


def through_flat(values):
    values.flat[0] = 1  # here


def through_a_view(values):
    values.reshape(1, -1).ravel().view(np.int64)[0] = 1  # here


def by_iterating(values):
    for each in np.nditer(values):
        each[()] = 1  # here


WRITERS = [assigning, adding, filling, sorting, as_output, through_flat, through_a_view]


@pytest.mark.parametrize("writer", [*WRITERS, by_iterating])
def test_params_cannot_be_written(writer):
    write = numba.njit(writer)

    def step(state, action, params, rng):
        write(params)
        return 0.0, False

    with pytest.raises((TypeError, fastpg.SimulatorError), match=place_of(writer, "# here")):
        reward(make(step), 2, 1)


def test_a_law_only_reads_its_observation_and_params():
    def shifting(observation, gains, out):
        observation[0] -= 1

    def clipping(observation, gains, out):
        gains[0] = 0

    for law in (shifting, clipping):
        with pytest.raises(TypeError, match=place_of(law, "[0]") + ":\n.*read-only"):
            fastpg.FunctionPolicy("Pendulum-v1", law, [1.0])


def test_a_laws_exception_names_the_helpers_line():
    def law(observation, gains, out):
        out[0] = gains[0] * library.inner.pick(gains, int(observation[2]))

    policy = fastpg.FunctionPolicy("Pendulum-v1", law, [0.5, 3.0])
    assert policy.act([0, 0, 1], deterministic=True) == 1.5
    with pytest.raises(ValueError, match=place_of(pick, "return") + " raised IndexError"):
        policy.act([0, 0, 1e8])


def test_global_arrays_are_frozen_when_the_environment_is_made():
    large, strided = np.ones(200_000), np.ones((4, 2))[:, 0]
    library.table = np.ones((500, 500), order="F")
    helper = numba.njit(lambda index: large[index])

    def step(state, action, params, rng):
        return helper(action) + 10 * strided[action] + 100 * library.table[action, 1], False

    first = make(step)
    large[0], strided[0], library.table[0, 1] = 2, 3, 4
    assert [reward(first, 0, 0), reward(make(step), 0, 0)] == [111, 432]


def test_global_randomness_is_found_behind_any_helper():
    @register_jitable
    def noise():
        return np.random.rand()  # noqa: NPY002

    with pytest.raises(ValueError, match=place_of(noise, "rand") + " uses the global"):
        make(lambda state, action, params, rng: (noise(), False))


@pytest.mark.parametrize(
    ("space", "observation", "numbers"),
    [
        (MultiDiscrete([[3, 2], [200, 2]]), [[2, 0], [150, 1]], [2, 0, 150, 1]),
        (Tuple([Discrete(3, start=-1), Box(0, 1, (2,))]), (-1, [0.5, 0.25]), [-1, 0.5, 0.25]),
        (Dict(a=MultiDiscrete([4]), b=MultiBinary(2)), {"a": [3], "b": [0, 1]}, [3, 0, 1]),
    ],
)
def test_discrete_parts_of_observations_are_encoded_as_everywhere_else(space, observation, numbers):
    def reset(state, params, rng):
        state[: len(params)] = params

    env = make(
        lambda state, action, params, rng: (0, 0), reset, observation_space=space, params=numbers
    )
    policy = fastpg.CategoricalPolicy(env)
    row = flatten(space, observation)
    np.testing.assert_array_equal(fastpg.rollout(env, policy, episodes=20).observations, [row] * 20)
    np.testing.assert_array_equal(flatten(space, env.reset()[0]), row)
    for stray in (0.5, 4):
        env.params[0] = stray
        with pytest.raises(fastpg.SimulatorError, match=r"reset\(\) at .* not in"):
            fastpg.evaluate(env, policy)
