"""Finding how long ago an action can have been taken and still act on the next step."""

import numpy as np

from fastpg.data.batch import Batch
from fastpg.learning.linear_algebra import cross_products
from fastpg.learning.replay.steps import Encoding
from fastpg.runtime import blas
from fastpg.runtime.arrays import Array

LONGEST_DELAY = 32
_MOST_ROWS, _MOST_COLUMNS, _ROWS_PER_COLUMN = 4000, 256, 6
_STANDARD_ERRORS = 5.0
_LEAST_SHARE = 0.01  # of an outcome's variance
_OUTLYING = 2.0  # times the ninth decile; an impact is no evidence


def find_delay(encoding: Encoding, batch: Batch, rows: Array, surprises: Array) -> int:
    """The oldest action that clearly explains the model's `surprises` at these rows, or else 0.

    All the lags are regressed on together, so each is judged by the part of it that nothing else
    predicts. That is mostly its noise, which can only matter by acting.
    """
    rows, width = rows[-_MOST_ROWS:], encoding.action_width
    room = min(len(rows) // _ROWS_PER_COLUMN, _MOST_COLUMNS) - encoding.width(0)
    lags = min(room // width, LONGEST_DELAY, int(batch.times[rows].max()) // 2)
    if lags < 1:
        return 0
    steps = encoding.steps(batch, rows, lags)
    inputs = _standardized(encoding.inputs(steps.states, steps.actions))
    outcomes = surprises[-_MOST_ROWS:]
    reach = _OUTLYING * np.quantile(np.abs(outcomes), 0.9, axis=0)
    outcomes = outcomes.clip(-reach, reach)
    outcomes -= outcomes.mean(axis=0)

    ridge = 1e-6 * len(rows) * np.eye(inputs.shape[1])
    inverse = blas.inv(cross_products(inputs, inputs) + ridge)
    moments = cross_products(inputs, outcomes)
    slopes = cross_products(inverse, moments)
    noise = (np.square(outcomes).sum(axis=0) - (slopes * moments).sum(axis=0)) / (
        len(rows) - len(inverse)
    )
    by_chance = (width**0.5 + _STANDARD_ERRORS) ** 2 * noise
    for lag in range(lags, 0, -1):
        its = encoding.past_action(lag)
        explained = (slopes[its] * blas.solve(inverse[its, its], slopes[its])).sum(axis=0)
        if (explained > np.maximum(by_chance, _LEAST_SHARE * len(rows))).any():
            return lag
    return 0


def _standardized(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0, dtype=np.float64)
    spread = centred.std(axis=0)
    return np.asarray(centred / np.where(spread > 0, spread, np.inf))
