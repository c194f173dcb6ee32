"""A confidence interval that allows for the heavy episodes which a log lacks.

A bootstrap can only redraw what was logged. When the target policy is far from the logging one,
much of its probability lies on episodes too rare to appear, so each side of the interval is widened
by how far such episodes could move the estimate.
"""

import math

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.records import StepTotals
from fastpg.runtime.arrays import Array

# Raising any of these three trades width for coverage. bench/test_intervals.py measures both.
UNSEEN_EPISODES = 2.0  # how many more like the heaviest one the log may lack
SKEW_SHIFT = 0.5  # how far the ends follow a skewed bootstrap, in third over second moments
SMALL_SAMPLE = 1.7  # Student's 95% interval is about 1 + this / n times the bootstrap's

_FEWEST_COUNTED = 5  # effective episodes, below which the allowance for unseen ones takes over
_CHANCE_DEVIATIONS = 2  # standard errors by which the mean weight may differ from 1 by luck
_LARGEST_LOG_WEIGHT = 100.0  # keeps squares finite, and is far beyond any usable weight
_TINY = 1e-300


def interval(
    value: float, resampled: Array, confidence: float, ess: float, evenness: float, unseen: Array
) -> tuple[float, float]:
    """`evenness` is `ess` as a share of the episodes, and `unseen` is from `unseen_effects`."""
    ordered = np.sort(resampled[~np.isnan(resampled)])
    places = (len(ordered) - 1) * np.array([1 - confidence, 1 + confidence]) / 2
    low, high = np.interp(places, np.arange(len(ordered)), ordered).tolist()
    shift, stretch = SKEW_SHIFT * _skew(ordered), 1 + SMALL_SAMPLE / max(ess, _FEWEST_COUNTED)
    # The end on the short side gives way only as far as the weights can be trusted.
    below = stretch * (value - low) - shift * (evenness if shift > 0 else 1)
    above = stretch * (high - value) + shift * (evenness if shift < 0 else 1)
    down, up = unseen.tolist()
    return value - math.hypot(max(below, 0), down), value + math.hypot(max(above, 0), up)


def _skew(ordered: Array) -> float:
    """The third central moment over the second."""
    spread = float(ordered[-1] - ordered[0])
    if not 0 < spread < math.inf:
        return 0.0
    deviations = (ordered - ordered.mean()) / spread
    squares = deviations * deviations
    return spread * float(squares @ deviations / squares.sum())


def unseen_effects(lengths: Array, log_weights: Array, payoffs: Array, normalised: bool) -> Array:
    """How far down and up the estimate would move if the missing weight earned extreme payoffs.

    The arrays hold episodes end to end. Weights average 1, so a shortfall is known to be missing.
    """
    count, weights = len(lengths), np.exp(np.minimum(log_weights, _LARGEST_LOG_WEIGHT))
    totals = StepTotals._make(np.zeros((len(StepTotals._fields), lengths.max())))
    kernel("importance.step_totals")(1, 1, count, lengths, weights, payoffs, totals)

    total = totals.weights + _TINY
    mean, mean_square = total / count, totals.squares / count + _TINY
    variance = np.maximum(mean_square - mean * mean, 0)
    # Even weights leave nothing unseen, so mild cases keep the bootstrap's width.
    missing = UNSEEN_EPISODES * totals.heaviest / total * variance / mean_square
    missing += np.maximum(abs(1 - mean) - _CHANCE_DEVIATIONS * np.sqrt(variance / count), 0)
    if normalised:
        earned = totals.earned / total
        room = earned - totals.least, totals.most - earned
    else:  # here the seen episodes may also have had too much of the weight
        earned = totals.earned / count
        room = np.maximum(-totals.least, earned), np.maximum(totals.most, -earned)
    effects: Array = np.array(room) @ np.minimum(missing, 1)
    return effects
