"""How heavy the weights' tail is, as Pareto-smoothed importance sampling judges it."""

import math

import numpy as np

from fastpg.runtime.arrays import Array

_FEWEST_LEVELS = 5  # different weights in the tail; fewer say nothing about its shape
_TIE = 1e-9  # weights this close differ only by the order in which their ratios were added
_PRIOR_SHAPE, _PRIOR_COUNT = 0.5, 10  # steadies short tails, at the price of a pull towards 0.5
_CANDIDATES = 30


def tail_shape(log_weights: Array) -> float:
    """The shape k of a generalised Pareto fit to the largest weights, or -inf if there is no tail.

    Moments of order 1 / k and above do not exist. The fit is Zhang and Stephens's (2009): a grid of
    candidates for k / scale, averaged by their profile likelihoods.
    """
    size = int(min(len(log_weights) / 5, 3 * math.sqrt(len(log_weights))))
    if size < _FEWEST_LEVELS or log_weights.max() == -math.inf:
        return -math.inf
    largest = np.sort(log_weights)[-size - 1 :]
    weights = np.exp(np.maximum(largest - largest[-1], -600))  # a floor that can be divided by
    if np.count_nonzero(weights[1:] > (1 + _TIE) * weights[:-1]) < _FEWEST_LEVELS:
        return -math.inf
    excess = weights[weights > (1 + _TIE) * weights[0]] - weights[0]
    size, quartile = len(excess), excess[int(len(excess) / 4 + 0.5) - 1]
    spacing = np.sqrt(_CANDIDATES / np.arange(0.5, _CANDIDATES)) - 1
    rates = spacing / (3 * quartile) - 1 / excess[-1]
    shapes = np.log1p(rates[:, None] * excess).sum(1) / size
    log_likelihoods = size * (np.log(rates / shapes) - shapes)
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max())
    fitted = float(np.log1p(likelihoods @ rates / likelihoods.sum() * excess).sum())
    return (fitted + _PRIOR_COUNT * _PRIOR_SHAPE) / (size + _PRIOR_COUNT)
