"""Users' simulators and laws are compiled once, and never run stale."""

import collections
import copy
import enum
import importlib
import math
import pickle
import sys
import textwrap
import types

import cloudpickle
import gymnasium
import numba
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numba.extending import overload, register_jitable

import fastpg
from fastpg.compiler import cache, user_cache
from fastpg.compiler.fingerprint import Fingerprint, Unknowable
from fastpg.compiler.user_code import UserCode

PLANT = """
import numpy as np
import helpers

GAIN, TABLE = {gain}, np.full((3, 2), {entry})[:, 0]

def reset(state, params, rng):
    pass

def step_with(bonus):
    def step(state, action, params, rng):
        return {own} + helpers.shaped(GAIN) + bonus + TABLE[action], False
    return step
"""
HELPERS = """
import numba

@numba.njit
def shaped(x):
    return {factor} * x
"""
FIRST = {"gain": 1.0, "entry": 10.0, "own": 100.0, "factor": 1.0, "bonus": 1000.0}
SPACES = {"observation_space": Box(-1, 1, (1,)), "action_space": Discrete(5)}


@pytest.fixture
def compilations(monkeypatch):
    made, compile_plainly = [], UserCode.compile
    monkeypatch.setattr(UserCode, "compile", lambda *a: made.append(a) or compile_plainly(*a))
    return made


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Writes the two files, imports them afresh, and makes the environment."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def make(**edits):
        values = FIRST | edits
        for name, text in (("helpers", HELPERS), ("plant", PLANT)):
            (tmp_path / f"{name}.py").write_text(text.format(**values))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        module = importlib.import_module("plant")
        return fastpg.NumbaEnv(module.reset, module.step_with(values["bonus"]), **SPACES)

    yield make
    del sys.modules["plant"], sys.modules["helpers"]


def reward(env, action=0):
    env.reset(seed=0)
    return env.step(action)[1]


@pytest.mark.parametrize("edited", FIRST)
def test_an_edit_is_never_stale(plant, compilations, edited):
    assert reward(plant()) == 1111
    assert reward(plant(**{edited: 2 * FIRST[edited]})) == 1111 + FIRST[edited]
    compilations.clear()
    assert reward(plant()) == 1111
    assert not compilations


def test_a_second_process_needs_no_compiler_and_names_the_line(run_python):
    code = """
        import sys, numpy as np, fastpg
        from gymnasium.spaces import Box
        TABLE = np.arange(200_000.0)

        def reset(state, params, rng):
            state.day = params.first

        def step(state, action, params, rng):
            state.day += 100_000
            return TABLE[state.day], False

        def law(observation, params, out):
            out[0] = params[0]

        env = fastpg.NumbaEnv(reset, step, state=[("day", "i8")],
                              params={"first": int(sys.argv[1])},
                              observation_space=Box(0, 1e6, (1,)), action_space=Box(-1, 1, (1,)))
        policy = fastpg.FunctionPolicy(env, law, [0.5])
        print(fastpg.rollout(env, policy, steps=1).rewards.item(), "numba" in sys.modules)
        try:
            fastpg.rollout(env, policy, steps=2)
        except fastpg.SimulatorError as error:
            print(error)
    """
    assert run_python(code, 1).startswith("100001.0")
    result, complaint = run_python(code, 2).splitlines()
    assert result == "100002.0 False"
    assert "script1.py:11 raised IndexError" in complaint
    assert "`return TABLE[state.day], False`" in complaint


def test_a_second_process_finds_numbas_helpers(run_python):
    code = """
        import numpy as np, fastpg
        from gymnasium.spaces import Box, Discrete
        from fastpg.compiler.user_code import UserCode
        import sys
        if sys.argv[1:]:
            del UserCode.compile

        def step(state, action, params, rng):
            return np.dot(np.ones(action + 2), np.ones(action + 2)), False

        env = fastpg.NumbaEnv(lambda state, params, rng: None, step,
                              observation_space=Box(0, 1, (1,)), action_space=Discrete(2))
        env.reset()
        print(env.step(1)[1])
    """
    assert run_python(code) == run_python(code, "cached") == "3.0\n"


def test_a_law_keeps_the_globals_that_it_was_made_with():
    gains = np.array([2.0])

    def law(observation, params, out):
        out[0] = gains[0] * params[0]

    first = fastpg.FunctionPolicy("MovingParticle", law, [0.1], std=1.0)
    gains[0] = 3
    second = fastpg.FunctionPolicy("MovingParticle", law, [0.1], std=1.0)
    peak = -0.5 * math.log(2 * math.pi)
    assert first.log_prob([0], [0.2]) == pytest.approx(peak)  # a pass that is compiled only now
    assert second.log_prob([0], [0.3]) == pytest.approx(peak)


def test_copies_keep_the_globals_that_the_original_was_made_with(plant, compilations):
    env = plant()
    sys.modules["plant"].GAIN = 5.0
    compilations.clear()
    for twin in copy.copy(env), copy.deepcopy(env), pickle.loads(cloudpickle.dumps(env)):
        assert reward(twin) == 1111
    assert not compilations


def test_workers_run_the_law_that_was_made():
    table = np.arange(6.0)[::2]

    def law(observation, params, out):
        out[0] = table[1] * params[0]

    def make():
        return gymnasium.make("Pendulum-v1")

    policy = fastpg.FunctionPolicy(make, law, [0.5], std=0.01)
    table[1] = -2
    here, there = (fastpg.rollout(make, policy, steps=9, seed=0, workers=n) for n in (None, 2))
    np.testing.assert_array_equal(there.actions, here.actions)
    assert here.actions.min() > 0


def test_another_cpu_compiles_the_same_or_refuses(run_python):
    sender = """
        import cloudpickle, numba, numpy as np, fastpg
        from gymnasium.spaces import Box, Discrete
        GAIN, TABLE, half = 1.0, np.arange(6.0)[::2], numba.njit(lambda x: x / 2)

        def step(state, action, params, rng):
            return GAIN + half(TABLE[action]), False

        env = fastpg.NumbaEnv(lambda state, params, rng: None, step,
                              observation_space=Box(0, 1, (1,)), action_space=Discrete(3))
        open("same", "wb").write(cloudpickle.dumps(env))
        GAIN = 2.0
        open("changed", "wb").write(cloudpickle.dumps(env))
    """
    receiver = """
        import pickle
        for name in ("same", "changed"):
            try:
                (env := pickle.load(open(name, "rb"))).reset()
                print(env.step(2)[1])
            except ValueError as error:
                print(error)
    """
    run_python(sender)
    same, changed = run_python(receiver, NUMBA_CPU_NAME="generic").splitlines()
    assert same == "3.0"
    assert "differ from the original's" in changed


def test_a_modules_attribute_may_be_named_by_a_value():
    settings, mode = types.ModuleType("settings"), "hard"

    def step(state, action, params, rng):
        return getattr(settings, mode), False

    for settings.hard in (1.0, 2.0):
        env = fastpg.NumbaEnv(lambda state, params, rng: None, step, **SPACES)
        assert reward(env) == settings.hard


def test_an_overload_may_read_a_value_while_it_is_typed():
    gains = np.ones(1)

    def drag(x): ...

    @overload(drag)
    def _drag(x):
        gain = gains[0]
        return lambda x: gain * x

    def step(state, action, params, rng):
        return drag(1.0), False

    for gains[0] in (1.0, 2.0):
        assert reward(fastpg.NumbaEnv(lambda state, params, rng: None, step, **SPACES)) == gains[0]


def test_code_that_holds_addresses_is_compiled_each_time(compilations):
    half = numba.cfunc("f8(f8)")(lambda x: x / 2).ctypes

    def step(state, action, params, rng):
        return half(3.0), False

    for _ in range(2):
        assert reward(fastpg.NumbaEnv(lambda state, params, rng: None, step, **SPACES)) == 1.5
    assert len(compilations) == 4


def test_only_the_newest_entries_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "cache_directory", lambda: tmp_path / "build")
    monkeypatch.setattr(user_cache, "KEPT_ENTRIES", 2)
    for version in range(4):
        user_cache._write(Fingerprint(version), [], {})
    assert len(list(tmp_path.glob("build/users/*"))) == 2


def using(value):
    return lambda: value


def module_with(**members):
    module = types.ModuleType("settings")
    vars(module).update(members)
    return module


def defined(text):
    exec(textwrap.dedent(text), namespace := {})
    return namespace["f"]


def overloaded(factor):
    def stub(x):
        raise NotImplementedError

    overload(stub)(lambda x: lambda x: factor * x)
    return using(stub)


def jitable(**options):
    return using(register_jitable(**options)(lambda x: x))


def passing_on(gain):
    settings, read = module_with(gain=gain), numba.njit(lambda module: module.gain)
    return lambda: read(settings)


VERSIONS = {
    "kind of number": lambda n: using((1, 1.0)[n]),
    "sign of zero": lambda n: using((0.0, -0.0)[n]),
    "an array's dtype": lambda n: using(np.zeros(2, "qd"[n])),
    "an array's middle": lambda n: using(np.insert(np.zeros(5000), 2500, n)),
    "an array's order": lambda n: using(np.zeros((2, 2), order="CF"[n])),
    "a tuple's fields": lambda n: using(collections.namedtuple("P", ("a b", "b a")[n])(1, 2)),
    "an enum's value": lambda n: using(enum.IntEnum("Mode", {"ON": n})),
    "a library function": lambda n: using((np.sin, np.cos)[n]),
    "a library": lambda n: using((np, math)[n]),
    "a default": lambda n: lambda x=n: x,
    "a helper's options": lambda n: using(numba.njit(lambda x: x, fastmath=bool(n))),
    "a helper's locals": lambda n: using(
        numba.njit(lambda: 1, locals={"y": numba.typeof(n or 0.0)})
    ),
    "a jitable's options": lambda n: jitable(fastmath=bool(n)),
    "an overload": overloaded,
    "a module that is passed on": passing_on,
    "an inner function's global": lambda n: defined(f"G = {n}\ndef f(): return (lambda: G)()"),
    "a line number": lambda n: defined("\n" * n + "def f(): pass"),
}


@pytest.mark.parametrize("difference", VERSIONS)
def test_the_fingerprint_tells_apart(difference):
    first, again, second = (Fingerprint(VERSIONS[difference](n)).digest for n in (0, 0, 1))
    assert first == again != second


@pytest.mark.parametrize("value", [object(), lambda: 1, fastpg.kernels, np.array([None])])
def test_what_cannot_be_fingerprinted(value):
    with pytest.raises(Unknowable):
        Fingerprint(using(value))
