"""Features for least-squares critics."""

import numpy as np

from fastpg.runtime.arrays import Array

MOST_FULLY_CROSSED = 8  # observation size up to which all pairwise products are used
STATELESS = 3  # leading features that depend on the time alone


def state_terms(standardized: Array) -> Array:
    """s_i and s_i s_j; or for wide observations, s_i and s_i^2."""
    size, columns = standardized.shape[1], np.ascontiguousarray(standardized.T)
    first, second = np.triu_indices(size) if size <= MOST_FULLY_CROSSED else np.diag_indices(size)
    return np.concatenate([columns, columns[first] * columns[second]]).T


def quadratic_features(standardized: Array, times: Array) -> Array:
    """1, t, t^2, and `state_terms` times 1 and t."""
    terms, time = state_terms(standardized).T, times.reshape(1, -1)
    return np.concatenate([np.ones(time.shape), time, time**2, terms, terms * time]).T
