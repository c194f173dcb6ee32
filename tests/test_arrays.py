"""Any dtype and layout gives the result of clean input."""

import numpy as np
import pytest
from problems import every_estimator, problem

import fastpg


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "fortran": np.asfortranarray,
    "permuted": lambda a: np.moveaxis(np.moveaxis(a, 0, -1).copy(), -1, 0),
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "read-only": read_only,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "list": np.ndarray.tolist,
    "object": lambda a: a.astype(object),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_layouts(form, axis):
    arrays, keywords = problem(np.random.default_rng(0), (9, 10, 11), 2, axis, True, "last_value")
    expected = fastpg.gae(*arrays, lam=0.8, **keywords)
    formed = {key: form(value) if np.ndim(value) else value for key, value in keywords.items()}
    for result in (
        fastpg.gae(*map(form, arrays), lam=0.8, **formed),
        fastpg.gae(form(arrays[0]), arrays[1], lam=0.8, **keywords),
        fastpg.gae(*arrays, lam=0.8, **formed),
    ):
        np.testing.assert_allclose(result, expected, atol=1e-13)


@pytest.mark.parametrize(
    ("rewards", "values", "result"),
    [
        ("f4", "f4", "f4"),
        ("f2", "f2", "f4"),
        ("i8", "f4", "f4"),
        ("f4", "f8", "f8"),
        ("i1", "?", "f8"),
    ],
)
def test_the_positional_arrays_decide_the_dtype(rewards, values, result):
    arrays = np.array([-1, 2], rewards), np.array([1, 0], values)
    got = fastpg.td_advantages(*arrays, gamma=0.5, next_values=[0.0, 1.0])
    assert (got.dtype, got.tolist()) == (result, [-2, 2.5])


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "f2", "f4"])
@pytest.mark.parametrize("shape", [(3,), (13, 3)])
def test_flags_hold_only_zero_and_one(dtype, shape):
    rewards, flags = np.ones(shape), np.broadcast_to([0, 1, 0], shape).astype(dtype)
    assert (
        fastpg.discounted_returns(rewards, gamma=1, terminated=flags, axis=-1) == [2, 1, 1]
    ).all()
    with pytest.raises(ValueError, match="terminated must hold only 0 and 1"):
        fastpg.discounted_returns(rewards, gamma=1, terminated=2 * flags, axis=-1)


def test_masked_flags_are_not_checked_but_masks_are():
    keywords = {"gamma": 1, "truncated": [0, np.nan, 0]}
    assert fastpg.discounted_returns([1, 1, 1], mask=[1, 0, 1], **keywords).tolist() == [2, 0, 1]
    with pytest.raises(ValueError, match="mask must hold only 0 and 1"):
        fastpg.discounted_returns([1, 1, 1], mask=[1, -1, 1], **keywords)


@every_estimator
@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty(name, count, options, shape):
    result = getattr(fastpg, name)(*np.zeros((count, *shape)), gamma=1, **options)
    assert np.shape(result)[-len(shape) :] == shape


@every_estimator
@pytest.mark.parametrize("order", "CF")
def test_out_is_filled_and_inputs_are_not(name, count, options, order):
    arrays, keywords = problem(np.random.default_rng(0), (20, 11), count)
    estimator, before = getattr(fastpg, name), np.array(arrays)
    outs = np.empty((20, 11), order=order), np.empty((20, 11))
    out = outs if name == "vtrace" else outs[0]
    result = estimator(*arrays, **keywords, **options, out=out)
    assert (result[0] if name == "vtrace" else result) is outs[0]
    np.testing.assert_array_equal(out, estimator(*arrays, **keywords, **options))
    np.testing.assert_array_equal(arrays, before)
    overlapping = (outs[0], outs[0][::-1]) if name == "vtrace" else arrays[0][::-1]
    with pytest.raises(ValueError, match="overlaps"):
        estimator(*arrays, **keywords, **options, out=overlapping)


@pytest.mark.parametrize("out", [np.zeros(3), np.zeros(2, int), read_only(np.zeros(2)), [0.0, 0.0]])
def test_bad_out(out):
    with pytest.raises(ValueError, match="out"):
        fastpg.discounted_returns([1.0, 2.0], gamma=1, out=out)


@pytest.mark.parametrize(
    "rewards", [[1j], ["1"], [[1], [1, 2]], [None], 3.0, np.ma.array([1, 2], mask=[0, 1])], ids=repr
)
def test_what_is_no_array_of_numbers(rewards):
    with pytest.raises(ValueError, match="rewards"):
        fastpg.discounted_returns(rewards, gamma=1)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("order", "CF")
def test_normalize_advantages(axis, order):
    rng = np.random.default_rng(0)
    mask = rng.random((30, 21)) < 0.7
    advantages = np.where(mask, 1e6 + rng.normal(size=mask.shape), np.nan).copy(order)
    centred = advantages - np.nanmean(advantages, axis, keepdims=True)
    expected = np.nan_to_num(centred / np.nanstd(advantages, axis, keepdims=True))
    result = fastpg.normalize_advantages(advantages, mask=mask, axis=axis)
    np.testing.assert_allclose(result, expected, atol=1e-8)


def test_equal_or_absent_advantages_become_zero():
    for size in (0, 1, 7, 100_003):
        assert not fastpg.normalize_advantages(np.full(size, 0.1)).any()
    assert not fastpg.normalize_advantages([1.0, 2.0], mask=[0, 0]).any()


def test_importing_and_calling_load_no_heavy_library(run_python):
    code = """
        import sys, fastpg
        if sys.argv[1:]:
            fastpg.gae([1.0], [0.0], gamma=1, lam=1, last_value=0)
        print({"numba", "torch", "jax", "matplotlib", "scipy"} & sys.modules.keys())
    """
    assert run_python(code) == "set()\n"
    run_python(code, "call")
    assert run_python(code, "call") == "set()\n"


@pytest.mark.parametrize("size", [5e-324, 1e-305, 1e-200, 1e200, 5e307])
def test_advantages_of_any_size_normalise(size):
    np.testing.assert_allclose(fastpg.normalize_advantages([size, 3 * size]), [-1, 1])
    rows = [[-3 * size, 3 * size, np.nan], [1, 2, 3e307]]
    result = fastpg.normalize_advantages(rows, mask=[[1, 1, 0]] * 2, axis=1)
    np.testing.assert_allclose(result, [[-1, 1, 0]] * 2)


@pytest.mark.parametrize("other", [0.0, np.nan, 5e-324, 1e308])
def test_one_odd_line_leaves_the_others_as_they_were(other):
    advantages = np.asfortranarray(np.random.default_rng(0).normal(size=(100, 20)))
    keywords = {"mask": np.ones(advantages.shape, bool), "axis": 0}
    expected = fastpg.normalize_advantages(advantages, **keywords)
    advantages[:, 0] = [other, 0] * 50
    result = fastpg.normalize_advantages(advantages, **keywords)
    np.testing.assert_array_equal(result[:, 1:], expected[:, 1:])
    np.testing.assert_allclose(result[:, 0], [np.sign(other), -np.sign(other)] * 50)


def test_out_may_interleave_but_not_overlap_itself():
    strided = np.lib.stride_tricks.as_strided
    woven, folded = (strided(np.zeros(20), (3, 2), steps) for steps in ((16, 24), (8, 8)))
    fastpg.discounted_returns(np.ones((3, 2)), gamma=1, out=woven)
    assert woven.tolist() == [[3, 3], [2, 2], [1, 1]]
    with pytest.raises(ValueError, match="overlaps itself"):
        fastpg.discounted_returns(np.ones((3, 2)), gamma=1, out=folded)
