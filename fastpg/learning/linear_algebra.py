"""Linear algebra that starts no BLAS threads, and so always sums in one order."""

from collections.abc import Callable

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.runtime import blas
from fastpg.runtime.arrays import Array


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
    return np.asarray(blas.solve(system, vector / scale) / scale)


def conjugate_gradients(times: Callable[[Array], Array], vector: Array, iterations: int) -> Array:
    """Roughly solve `times(x) = vector`, for a positive definite matrix that is never formed."""
    from scipy.sparse.linalg import LinearOperator, cg

    operator = LinearOperator((vector.size,) * 2, times, dtype=np.float64)
    return np.asarray(blas.unthreaded(cg)(operator, vector, maxiter=iterations)[0])


def spectral_radius(matrix: Array) -> float:
    return float(np.abs(blas.eigvals(matrix)).max())
