"""Features for least-squares critics."""

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.records import DOUBLE_LANES
from fastpg.runtime.arrays import Array

MOST_FULLY_CROSSED = DOUBLE_LANES  # the observation size up to which all products in pairs are used


def state_terms(
    rows: Array, mean: Array, spread: Array, *, lead: int = 0, copies: int = 1
) -> Array:
    """s_i and s_i s_j of the standardised rows; or for wide ones, s_i and s_i^2.

    The result has `lead` unset columns before them, and room for `copies` of them.
    """
    rows = np.ascontiguousarray(rows, np.float32).reshape(len(rows), len(mean))
    size, crossed = len(mean), len(mean) <= MOST_FULLY_CROSSED
    out = np.empty(
        (len(rows), lead + copies * (size + (size * (size + 1) // 2 if crossed else size)))
    )
    arguments = (mean, 1 / spread, crossed, out.reshape(-1)[lead:], out.shape[1])
    kernel("statistics.quadratic_terms")(1, 1, rows, *rows.shape, *arguments)
    return out


def quadratic_features(rows: Array, mean: Array, spread: Array, times: Array | None) -> Array:
    """1 and `state_terms`; or with `times`, 1, t, t^2, and those terms times 1 and t."""
    features = (
        state_terms(rows, mean, spread, lead=1)
        if times is None
        else state_terms(rows, mean, spread, lead=3, copies=2)
    )
    features[:, 0] = 1
    if times is not None:
        time, (plain, timed) = times.reshape(-1, 1), np.split(features[:, 3:], 2, axis=1)
        features[:, 1:2], features[:, 2:3], timed[:] = time, time**2, plain * time
    return features
