"""GAE from `@njit` code and from C, against the same call from Python on one thread."""

import functools

import numba
import numpy as np
import pytest
from hosts import c_estimator

import fastpg
from fastpg import kernels

# (steps, sequences, time axis)
SHAPES = [(128, 8, 0), (30_011, 1, 0), (11_000, 3, 0), (9001, 7, 0), (3000, 12, 0), (700, 300, 0)]
SHAPES += [(3001, 1333, 0), (333, 100, 1), (4096, 256, 1)]


@numba.njit
def from_njit(rewards, values, terminated, last_value, axis):
    return kernels.gae(rewards, values, 0.99, 0.95, terminated, last_value=last_value, axis=axis)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("host", ["njit", "c"])
def test_gae(race, threads, host, dtype, shape):
    threads(1)
    steps, sequences, axis = shape
    rng, size = np.random.default_rng(0), (sequences, steps) if axis else (steps, sequences)
    arrays = [rng.normal(size=size).astype(dtype) for _ in range(2)]
    ends = {"terminated": rng.random(size) < 0.01, "last_value": np.ones(sequences, dtype)}
    keywords = {"gamma": 0.99, "lam": 0.95, "axis": axis} | ends
    from_python = functools.partial(fastpg.gae, *arrays, **keywords)
    if host == "njit":
        ours = functools.partial(from_njit, *arrays, *ends.values(), axis)
        result = ours()
    else:
        ours, result = c_estimator("gae", arrays, keywords)
        assert ours() == 0
    np.testing.assert_allclose(result, from_python(), atol=1e-5)
    race(ours, {"Python": from_python}, target=1 / 1.3)
