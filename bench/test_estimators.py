"""The estimators against rlax and rlox, each in its own best layout, and against their own best."""

import functools
import statistics
import time

import jax
import numpy as np
import pytest
import rlax
import torch
from processes import peak_growth, python
from rlox_peer import Rlox

import fastpg

GAMMA, LAM = 0.99, 0.95
# (steps, sequences, time axis)
SMALL = [(128, 8, 0), (2048, 1, 0), (500, 20, 0)]
LARGE = [(128, 4096, 0), (1024, 4096, 0), (1_000_000, 1, 0), (4096, 256, 1), (64, 8192, 1)]
BETWEEN = [(2048, 16, 0), (32_768, 1, 0), (11_000, 3, 0), (3000, 12, 0), (16, 2048, 0)]
BETWEEN += [(256, 129, 0), (700, 300, 0), (100_000, 6, 0), (20, 1700, 1), (333, 100, 1)]


def label(shape):
    steps, sequences, axis = shape
    return f"{steps}x{sequences}{'-time-last' if axis else ''}"


class Data:
    def __init__(self, steps, sequences, axis):
        rng = np.random.default_rng(0)
        shape = (sequences, steps) if axis else (steps, sequences)
        self.axis, self.steps = axis, steps
        self.rewards, self.values, self.log_ratios = rng.normal(size=(3, *shape)).astype(np.float32)
        self.done = rng.random(shape) < 0.01
        self.last = rng.normal(size=sequences).astype(np.float32)
        self.keywords = {"gamma": GAMMA, "terminated": self.done, "last_value": self.last}
        self.keywords["axis"] = axis
        self.all_values = np.concatenate([self.values, np.expand_dims(self.last, axis)], axis)
        self.next_values = np.delete(self.all_values, 0, axis)
        self.discounts = (GAMMA * ~self.done).astype(np.float32)

    def rlax(self, function, expected, *arrays):
        """The function compiled for time first and for time last, with its inputs on the device."""
        peers = {}
        for axis, name in enumerate(("rlax time first", "rlax time last")):
            inputs = [jax.device_put(np.moveaxis(a, self.axis, axis).copy()) for a in arrays]
            compiled = jax.jit(jax.vmap(function, 1 - axis, 1 - axis))
            result = jax.tree.leaves(compiled(*inputs))[-1]
            np.testing.assert_allclose(np.moveaxis(result, axis, self.axis), expected, atol=2e-3)
            peers[name] = lambda f=compiled, x=inputs: jax.block_until_ready(f(*x))
        return peers

    def flat(self, array):
        return np.moveaxis(array, self.axis, 1).astype(np.float32).ravel()

    def one_pass(self):
        """Reads two of the inputs and writes one output, on one core."""
        out = np.empty_like(self.rewards)
        return {"one pass": lambda: np.add(self.rewards, self.values, out)}


def test_gae(race, data, gae_ratios):
    ours = functools.partial(fastpg.gae, data.rewards, data.values, lam=LAM, **data.keywords)

    def theirs(rewards, discounts, values):
        return rlax.truncated_generalized_advantage_estimation(rewards, discounts, LAM, values)

    peers = data.rlax(theirs, ours(), data.rewards, data.discounts, data.all_values)
    flat = (*map(data.flat, (data.rewards, data.values, data.done)), data.last)
    peers["rlox"] = Rlox("compute_gae_batched_f32", *flat, data.steps, GAMMA, LAM)
    np.testing.assert_allclose(peers["rlox"].result[0], data.flat(ours()), atol=1e-3)
    target = 2 if data.rewards.size >= 32_768 else 1
    seconds = race(ours, peers, target=target, references=data.one_pass())
    as_given = ("rlox", "rlax time last" if data.axis else "rlax time first")
    gae_ratios.append(
        [min(seconds[name] for name in each) / seconds["fastpg"] for each in (peers, as_given)]
    )


def pytest_generate_tests(metafunc):
    if "data" in metafunc.fixturenames:
        shapes = SMALL + LARGE + BETWEEN if metafunc.function is test_gae else LARGE
        metafunc.parametrize("data", shapes, ids=label, indirect=True)


@pytest.fixture
def data(request):
    return Data(*request.param)


@pytest.fixture(scope="module")
def gae_ratios():
    return []


def test_gae_geometric_mean(report, gae_ratios):
    best, as_given = map(statistics.geometric_mean, zip(*gae_ratios, strict=True))
    report(f"{best:7.2f}x target 4; {as_given:.2f}x if rlax keeps the data's layout")


def test_returns(race, data):
    ours = functools.partial(fastpg.discounted_returns, data.rewards, **data.keywords)
    arrays = (data.rewards, data.discounts, data.next_values)
    peers = data.rlax(rlax.discounted_returns, ours(), *arrays)
    flat = (*map(data.flat, (data.rewards, 0 * data.values, data.done)), data.last)
    peers["rlox"] = Rlox("compute_gae_batched_f32", *flat, data.steps, GAMMA, 1)
    race(ours, peers, target=2, references=data.one_pass())


@pytest.mark.parametrize("n", [5, 20])
def test_n_step(race, data, n):
    ours = functools.partial(fastpg.n_step_returns, data.rewards, data.values, n=n, **data.keywords)
    theirs = functools.partial(rlax.n_step_bootstrapped_returns, n=n)
    peers = data.rlax(theirs, ours(), data.rewards, data.discounts, data.next_values)
    race(ours, peers, target=2, references=data.one_pass())


def test_vtrace(race, data):
    arrays = (data.rewards, data.values, data.log_ratios)
    ours = functools.partial(fastpg.vtrace, *arrays, **data.keywords)

    def theirs(values, next_values, rewards, discounts, log_ratios):
        ratios = jax.numpy.exp(log_ratios)
        return rlax.vtrace_td_error_and_advantage(values, next_values, rewards, discounts, ratios)[
            :2
        ]

    inputs = (data.values, data.next_values, data.rewards, data.discounts, data.log_ratios)
    peers = data.rlax(theirs, ours().advantages, *inputs)
    if len(data.last) == 1:
        flat = [data.flat(a) for a in (data.log_ratios, data.rewards, data.values, data.done)]
        peers["rlox"] = Rlox("compute_vtrace", *flat, float(data.last[0]), GAMMA)
        np.testing.assert_allclose(peers["rlox"].result[0], data.flat(ours().targets), atol=1e-3)
    race(ours, peers, target=2, references=data.one_pass())


CORNERS = {
    "mask": lambda a, k: (a, k | {"mask": a[0] < 1}),
    "next_values": lambda a, k: (a, k | {"last_value": None, "next_values": a[1].copy()}),
    "float64": lambda a, k: ([x.astype(np.float64) for x in a], k),
    "fortran": lambda a, k: (
        [np.asfortranarray(x) for x in a],
        k | {"terminated": np.asfortranarray(k["terminated"])},
    ),
    "torch": lambda a, k: (
        [torch.from_numpy(x) for x in a],
        k | {"terminated": torch.from_numpy(k["terminated"])},
    ),
}
FUNCTIONS = {
    "gae": functools.partial(fastpg.gae, lam=LAM),
    "5-step": functools.partial(fastpg.n_step_returns, n=5),
    "20-step": functools.partial(fastpg.n_step_returns, n=20),
}


@pytest.mark.parametrize("corner", CORNERS)
@pytest.mark.parametrize("shape", [(1024, 1024, 0), (1024, 1024, 1)], ids=label)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_slow_corner(race, name, shape, corner):
    """The target is half the plain case's speed per byte."""
    data = Data(*shape)
    plain = ([data.rewards, data.values], data.keywords)
    cases = (CORNERS[corner](*plain), plain)
    ours, theirs = (functools.partial(FUNCTIONS[name], *a, **k) for a, k in cases)
    sizes = [sum(getattr(x, "nbytes", 0) for x in (a[0], *a, *k.values())) for a, k in cases]
    race(ours, {"plain": theirs}, target=0.5 * sizes[1] / sizes[0], rounds=5)


@pytest.mark.parametrize("shape", [(4096, 256, 0), (4096, 256, 1)], ids=label)
def test_window_length(race, shape):
    data = Data(*shape)
    call = functools.partial(fastpg.n_step_returns, data.rewards, data.values, **data.keywords)
    others = {f"n={n}": functools.partial(call, n=n) for n in (1, 5, 100)}
    race(
        functools.partial(call, n=4000), {"n=10": functools.partial(call, n=10)}, references=others
    )


@pytest.mark.parametrize("call", ["gae(r, r, lam=0.9", "n_step_returns(r, r, n=50"])
@pytest.mark.parametrize("sequences", [1, 10_000])
def test_linear_up_to_1e8_elements(report, call, sequences):
    figures = []
    for size in (10**7, 10**8):
        growth, seconds = peak_growth(
            f"import timeit; run = lambda r: fastpg.{call}, gamma=0.99, last_value=0)\n"
            f"r = np.ones(({size // sequences}, {sequences}), np.float32)\n"
            f"run(r[:{9000 // sequences + 2}])",  # large enough to compile the same kernel
            "print(min(timeit.repeat(lambda: run(r), number=1, repeat=3)))",
        )
        figures.append(f"{seconds / size * 1e9:.2f} ns and {growth / size:.1f} B per element")
    report("at 1e7 {}; at 1e8 {}".format(*figures))


def test_first_call(race, tmp_path):
    (tmp_path / "trivial.py").write_text(
        "import numba\n@numba.njit(cache=True)\ndef f(x): return x + 1\n"
    )
    first_call = "import fastpg; fastpg.gae([1.0], [0.0], gamma=0.9, lam=0.9, last_value=0)"
    race(
        lambda: python(first_call),
        {
            "trivial cached Numba": lambda: python(
                "import trivial; trivial.f(1)", PYTHONPATH=tmp_path
            )
        },
        references={
            "empty cache": lambda: python(first_call, NUMBA_CACHE_DIR=tmp_path / str(time.time()))
        },
        target=0.5,
        rounds=5,
    )


def test_sixty_small_calls_from_an_empty_cache(report, tmp_path):
    """Each has its own mix of estimator, dtypes, keywords and layout."""
    code = """
        import itertools, time
        import numpy as np
        began = time.perf_counter()
        import fastpg
        calls = [
            fastpg.discounted_returns,
            lambda x, **k: fastpg.gae(x, x, lam=0.9, **k),
            lambda x, **k: fastpg.td_advantages(x, x, n=3, **k),
            lambda x, **k: fastpg.n_step_returns(x, x, n=12, **k),
            lambda x, **k: fastpg.vtrace(x, x, x, **k),
        ]
        layouts = [((50,), 0), ((50, 3), 0), ((20, 50), 1)]
        for call, dtype, (shape, axis), masked in itertools.product(calls, "fd", layouts, (0, 1)):
            x, flags = np.ones(shape, dtype), np.zeros(shape, "?f"[masked])
            ends = {"mask": 1 - flags, "next_values": x} if masked else {"last_value": 0}
            call(x, gamma=0.9, axis=axis, terminated=flags, **ends)
        print(time.perf_counter() - began)
    """
    report(f"{float(python(code, NUMBA_CACHE_DIR=tmp_path)):.2f} s, target 5")
