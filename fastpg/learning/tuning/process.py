"""A Gaussian process of a trial's score, given its parameters and its conditions.

The conditions, such as the first observation, are drawn by the plant. They explain much of a
trial's luck, and what is wanted is the score averaged over them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from fastpg.runtime.arrays import Array

# The prior's medians, for scores whose variance is 1: that due to the parameters, to both
# parameters and conditions, to the conditions, and to chance.
_VARIANCES, _VARIANCE_DOUBT = (1.0, 0.1, 0.3, 0.1), 1.5
_LENGTH, _LENGTH_DOUBT = 0.8, 0.7
_CONDITION_LENGTH = 2.0
_LEAST_NOISE = 1e-4
_UNSEEN_CHANCE = 1.0  # over the number of trials
_PRIOR_MEAN = -1.0  # what is untried is taken to be worse than the usual trial
_ITERATIONS = 15  # each fit starts from the last, so few are needed


class Data(NamedTuple):
    """A row for each trial. Scores and conditions are standardised.

    `flukes` is the variance that a score has beyond that of the others.
    """

    points: Array
    conditions: Array
    scores: Array
    flukes: Array


class Process:
    """The posterior, under these `logs` of the lengths and the variances."""

    def __init__(self, data: Data, logs: Array) -> None:
        self.data, self.logs, size = data, logs, data.points.shape[1]
        self.lengths, self._variances = np.exp(logs[:size]), np.exp(logs[-4:])
        self._points = data.points / self.lengths
        self._conditions = data.conditions / np.exp(logs[size:-4])
        self._near, self._near_slope = _matern(self._points, self._points)
        self._alike, self._alike_slope = _matern(self._conditions, self._conditions)

        own, joint, luck, noise = self._variances
        self.noise = noise + _LEAST_NOISE
        self._by_points = own + joint * self._alike
        covariance = self._near * self._by_points + luck * self._alike
        covariance[np.diag_indices_from(covariance)] += self.noise + data.flukes
        self._factor = cholesky(covariance, lower=True, check_finite=False)
        self._weights = cho_solve(
            (self._factor, True), data.scores - _PRIOR_MEAN, check_finite=False
        )

    @classmethod
    def fitted(cls, data: Data, start: Array) -> "Process":
        """With the likeliest logs, searched for from `start` if that has the right size."""
        usual, doubt = _prior(data)

        def loss(deviations: Array) -> tuple[float, Array]:
            value, slope = cls(data, usual + doubt * deviations)._surprise()
            return value + deviations @ deviations / 2, doubt * slope + deviations

        first = (start - usual) / doubt if start.shape == usual.shape else 0 * usual
        limits, options = [(-5, 4)] * len(usual), {"maxiter": _ITERATIONS, "ftol": 1e-4}
        found = minimize(loss, first, jac=True, method="L-BFGS-B", bounds=limits, options=options)
        return cls(data, usual + doubt * found.x)

    def predict(self, points: Array, *, less: Array) -> tuple[Array, Array]:
        """The mean and the s.d. of how much more each point scores than the point `less`."""
        scaled = np.vstack([less, points]) / self.lengths
        across = _matern(scaled, self._points)[0] * self._by_points.mean(axis=0)
        across = across[1:] - across[0]
        explained = solve_triangular(self._factor, across.T, lower=True, check_finite=False)
        prior = 2 * self._by_points.mean() * (1 - _matern(scaled[1:], scaled[:1])[0][:, 0])
        variance = np.maximum(prior - np.square(explained).sum(axis=0), 0)
        return across @ self._weights, np.sqrt(variance)

    def as_if_tried(self, point: Array) -> Array:
        """What each trial would have scored at this point, with its luck but not its fluke."""
        near = _matern(point[None] / self.lengths, self._points)[0]
        moved = ((near - self._near) * self._by_points) @ self._weights
        return np.asarray(self.data.scores + moved - self.data.flukes * self._weights)

    def expecting(self, point: Array) -> "Process":
        """As if this point had scored what is expected, which makes it no longer worth trying."""
        points, conditions, scores, flukes = self.data
        usual, expected = np.zeros(conditions.shape[1]), self.as_if_tried(point).mean()
        more = np.vstack([points, point]), np.vstack([conditions, usual])
        return Process(Data(*more, np.append(scores, expected), np.append(flukes, 0)), self.logs)

    def sceptical(self, point: Array, less: Array) -> "Process":
        """Without the trial that speaks most for this point, and with room for more chance.

        A few trials cannot show how large chance is, and one lucky trial looks like a discovery.
        """
        near = _matern(np.array([point, less]) / self.lengths, self._points)[0]
        across = (near[0] - near[1]) * self._by_points.mean(axis=0)
        pulls = cho_solve((self._factor, True), across, check_finite=False)
        kept = np.arange(len(pulls)) != np.argmax(np.maximum(pulls, 0) * self.data.scores)
        noise = max(self.logs[-1], math.log(_UNSEEN_CHANCE / len(pulls)))
        return Process(Data(*(each[kept] for each in self.data)), np.append(self.logs[:-1], noise))

    def log_odds(self) -> float:
        """How much likelier the scores are than if the parameters made no difference."""
        size, (_, _, luck, _) = len(self.lengths), self._variances
        chance = np.average(self.without_luck() ** 2, weights=1 / (1 + self.data.flukes))
        variances = 1, _LEAST_NOISE, luck, max(chance, _LEAST_NOISE)
        logs = np.concatenate([np.full(size, 20), self.logs[size:-4], np.log(variances)])
        return Process(self.data, logs)._misfit() - self._misfit()

    def without_luck(self) -> Array:
        """Each trial's score, less what its conditions did."""
        _, joint, luck, _ = self._variances
        unusual = self._alike - self._alike.mean(axis=0)
        return np.asarray(
            self.data.scores - ((joint * self._near + luck) * unusual) @ self._weights
        )

    def _misfit(self) -> float:
        """Minus the log likelihood."""
        squares = (self.data.scores - _PRIOR_MEAN) @ self._weights
        return float(squares / 2 + np.log(np.diag(self._factor)).sum())

    def _surprise(self) -> tuple[float, Array]:
        """The misfit, and its slopes in `logs`."""
        inverse = lapack.dpotri(self._factor, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        pull = (inverse - np.outer(self._weights, self._weights)) / 2
        _, joint, luck, _ = self._variances
        parts = self._near, self._near * self._alike, self._alike
        slopes = [
            _squared_gaps(self._points, pull * self._near_slope * self._by_points),
            _squared_gaps(self._conditions, pull * self._alike_slope * (joint * self._near + luck)),
            self._variances * [*(np.vdot(pull, part) for part in parts), np.trace(pull)],
        ]
        return self._misfit(), np.concatenate(slopes)


def _prior(data: Data) -> tuple[Array, Array]:
    """The means and s.d.s of the logs. Distances grow as the root of the dimension."""
    size, others = data.points.shape[1], data.conditions.shape[1]
    lengths = [_LENGTH * math.sqrt(size)] * size + [_CONDITION_LENGTH * math.sqrt(others)] * others
    doubt = np.repeat([_LENGTH_DOUBT, _VARIANCE_DOUBT], [len(lengths), 4])
    return np.log([*lengths, *_VARIANCES]), doubt


def _matern(left: Array, right: Array) -> tuple[Array, Array]:
    """The Matern 5/2 correlations, and minus twice their slopes in the squared distance."""
    distance = math.sqrt(5) * cdist(left, right)
    decay = np.exp(-distance)
    return (1 + distance + distance**2 / 3) * decay, 5 / 3 * (1 + distance) * decay


def _squared_gaps(rows: Array, weights: Array) -> Array:
    """For each column, the sum over pairs of rows of their weight times their squared gap."""
    return np.asarray(2 * (weights.sum(axis=0) @ rows**2 - (rows * (weights @ rows)).sum(axis=0)))
