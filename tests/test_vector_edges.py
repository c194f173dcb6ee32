"""Every way in which a few sequences can straddle the edges of the kernels' vectors."""

import functools
import itertools

import numpy as np
import pytest
from problems import every_estimator, problem

import fastpg
from fastpg.records import SCAN_WIDTH

SHAPES = list(itertools.product(range(8, 8 + SCAN_WIDTH), range(1, SCAN_WIDTH + 3)))


def assert_order_does_not_matter(function, arrays, keywords):
    """In Fortran's order each sequence lies by itself, and no vector holds two of them."""
    apart = function(*map(np.asfortranarray, arrays), **keywords)
    together = function(*arrays, **keywords)
    np.testing.assert_allclose(together, apart, atol=1e-11, err_msg=str(arrays[0].shape))


@every_estimator
@pytest.mark.parametrize("masked", [False, True])
def test_returns_and_advantages(name, count, options, masked):
    rng, function = np.random.default_rng(0), functools.partial(getattr(fastpg, name), **options)
    for shape in SHAPES:
        bootstrap = rng.choice(["last_value", "next_values"])
        assert_order_does_not_matter(function, *problem(rng, shape, count, 0, masked, bootstrap))


@pytest.mark.parametrize(
    "name", ["trajectory_log_weights", "cumulative_log_weights", "normalize_advantages"]
)
@pytest.mark.parametrize("masked", [False, True])
def test_sums_along_time(name, masked):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        keywords = {"axis": 0, "mask": rng.random(shape) < 0.8 if masked else None}
        assert_order_does_not_matter(getattr(fastpg, name), [rng.normal(size=shape)], keywords)


@every_estimator
@pytest.mark.parametrize("shape", [(40, 3, 1), (9, 21, 1), (9, 7, 3), (3, 5, 19)], ids=str)
def test_neighbours_leave_no_trace(name, count, options, shape):
    """A last vector runs on into the next sequence, or overlaps the vector before it."""
    arrays, keywords = problem(np.random.default_rng(0), shape, count, 1, masked=False)
    function = functools.partial(getattr(fastpg, name), **options)
    for array in arrays:
        array[::2] = np.nan
    memory = np.full((2, shape[0] + 2, *shape[1:]), 7.0)
    out = tuple(memory[:, 1:-1]) if name == "vtrace" else memory[0, 1:-1]
    together = np.array(function(*arrays, **keywords, out=out))
    assert (memory[:, [0, -1]] == 7).all()
    for slab in (slice(index, index + 1) for index in range(shape[0])):
        own = {key: each[slab] if np.ndim(each) else each for key, each in keywords.items()}
        alone = function(*(array[slab] for array in arrays), **own)
        np.testing.assert_array_equal(together[..., slab, :, :], alone)
