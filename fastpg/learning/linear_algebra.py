"""Linear algebra that starts no BLAS threads, and so always sums in one order."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.runtime.arrays import Array

_THREADED_FROM = 90**2  # numbers, below which BLAS keeps to one thread by itself
_LIMITING = threading.RLock()  # the limit is the whole process's, so threads take turns with it


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def on_one_thread[**Arguments, Result](
    method: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """BLAS threads would change the bits, and on a busy machine be many times slower."""

    @functools.wraps(method)
    def limited(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with _LIMITING, _libraries().limit(limits=1, user_api="blas"):
            return method(*arguments, **keywords)

    return limited


def _alone[**Arguments, Result](
    function: Callable[Arguments, Result], operand: Array
) -> Callable[Arguments, Result]:
    return on_one_thread(function) if operand.size >= _THREADED_FROM else function


def cross_products(left: Array, right: Array) -> Array:
    """left.T @ right, in float64."""
    left, right = np.ascontiguousarray(left, np.float64), np.ascontiguousarray(right, np.float64)
    if left.ndim != 2 or right.ndim != 2 or len(left) != len(right):
        raise ValueError(f"cannot multiply the columns of {left.shape} and {right.shape}")
    out = np.zeros((left.shape[1], right.shape[1]))
    kernel("statistics.cross_products")(1, 1, left, right, len(left), *out.shape, out)
    return out


def solve_with_ridge(matrix: Array, vector: Array, ridge: Array | float) -> Array:
    """Solve normal equations whose diagonal is raised by the fraction `ridge` of itself."""
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale[scale == 0] = 1
    system = matrix / np.outer(scale, scale) + ridge * np.eye(len(matrix))
    scale = scale.reshape(-1, *[1] * (vector.ndim - 1))
    return np.asarray(_alone(np.linalg.solve, system)(system, vector / scale) / scale)


def conjugate_gradients(times: Callable[[Array], Array], vector: Array, iterations: int) -> Array:
    """Roughly solve `times(x) = vector`, for a positive definite matrix that is never formed."""
    from scipy.sparse.linalg import LinearOperator, cg

    operator = LinearOperator((vector.size,) * 2, times, dtype=np.float64)
    return np.asarray(_alone(cg, vector)(operator, vector, maxiter=iterations)[0])


def spectral_radius(matrix: Array) -> float:
    return float(np.abs(_alone(np.linalg.eigvals, matrix)(matrix)).max())
