import numba
import numpy as np
import pytest

from fastpg.compiler.simd.elementary import exp, log, sin_cos, tanh


@numba.njit
def apply_all(x, out):
    for i in range(x.size):
        out[0, i], out[1, i], out[2, i] = exp(x[i]), log(x[i]), tanh(x[i])
        out[3, i], out[4, i] = sin_cos(x[i])
    return out


def results(x, dtype):
    x = np.asarray(x, dtype)
    return x.astype(np.float64), *apply_all(x, np.empty((5, x.size), dtype))


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 80), (np.float64, 700)])
def test_error_bounds(dtype, reach):
    eps = np.finfo(dtype).eps
    x, exps, _, tanhs, _, _ = results(np.linspace(-reach, reach, 400_001), dtype)
    np.testing.assert_allclose(exps, np.exp(x), rtol=2 * eps)
    np.testing.assert_allclose(tanhs, np.tanh(x), rtol=0, atol=3 * eps)
    x, _, logs, *_ = results(exps, dtype)
    np.testing.assert_allclose(logs, np.log(x), rtol=3 * eps)
    x, *_, sines, cosines = results(np.linspace(-1, 1, 400_001) * (7 if reach < 99 else 1e6), dtype)
    np.testing.assert_allclose([sines, cosines], [np.sin(x), np.cos(x)], rtol=0, atol=2 * eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values(dtype):
    _, exps, logs, tanhs, _, _ = results([np.nan, np.inf, -np.inf, 0, 1e4, -1e4], dtype)
    np.testing.assert_array_equal(exps, [np.nan, np.inf, 0, 1, np.inf, 0])
    np.testing.assert_allclose(tanhs, [np.nan, 1, -1, 0, 1, -1], atol=3e-7)
    assert np.isnan(logs[:2]).all()
