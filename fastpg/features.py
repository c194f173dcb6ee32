"""Features for least-squares critics."""

import numpy as np

from fastpg.runtime.arrays import Array

MOST_FULLY_CROSSED = 8  # observation size up to which all pairwise products are used
STATELESS = 3  # leading features that depend on the time alone


def quadratic_features(standardized: Array, times: Array) -> Array:
    """1, t, t^2, then {s_i, s_i s_j} x {1, t}; or for wide observations, only s_i and s_i^2."""
    rows, size = standardized.shape
    columns, ones, time = standardized.T, np.ones((1, rows)), times.reshape(1, rows)
    if size > MOST_FULLY_CROSSED:
        return np.concatenate([ones, time, time**2, columns, columns**2]).T
    first, second = np.triu_indices(size)
    terms = np.concatenate([columns, columns[first] * columns[second]])
    return np.concatenate([ones, time, time**2, terms, terms * time]).T
