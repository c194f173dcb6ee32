"""Critics that are linear in fixed features, and are fitted by least squares."""

from collections.abc import Callable, Iterator

import numpy as np

from fastpg.data.batch import Batch
from fastpg.data.moments import RunningMoments
from fastpg.data.observations import ObservationFormat
from fastpg.learning.critics.base import Critic
from fastpg.learning.critics.features import quadratic_features
from fastpg.learning.linear_algebra import conjugate_gradients, cross_products, solve_with_ridge
from fastpg.runtime.arrays import Array, ArrayLike, finite_array
from fastpg.runtime.state import State

type Features = Callable[[Array], ArrayLike]

# The weight that earlier batches keep. More gives a steadier fit, which lags behind the policy.
_MEMORY = 0.5
_RIDGE = 1e-5  # only enough to keep duplicate features solvable
_MOST_SOLVED_EXACTLY = 256  # features; that takes memory for their square and time for their cube
_ITERATIONS = 20
_NUMBERS_AT_ONCE = 2**17
_INERTIA = 0.3  # how firmly each of more features is held to its last weight, by its evidence
_LONGEST_HORIZON = 1000  # if no episode has ended by then, time is taken not to matter
_UNKNOWN, _NO_HORIZON = 0, -1


def least_squares_critic(
    observations: ObservationFormat, features: Features | None = None
) -> Critic:
    if observations.states and features is None:
        return TableCritic(observations)
    return LeastSquaresCritic(observations, features)


class TableCritic(Critic):
    """Least squares on one-hot states, which is each state's mean target."""

    saved = ("totals", "visits")
    keeps_shapes = True
    reads_time = False

    def __init__(self, observations: ObservationFormat) -> None:
        self._first = int(observations.low)
        self.totals, self.visits = np.zeros((2, observations.states))

    def predict(self, observations: Array, times: Array) -> Array:
        states = observations - self._first
        return np.asarray(self.totals[states] / np.maximum(self.visits[states], 1e-300))

    def fit(self, batch: Batch, targets: Array) -> None:
        states, size = batch.observations.ravel() - self._first, len(self.totals)
        visits = np.bincount(states, minlength=size)
        kept = np.where(visits, _MEMORY, 1)
        self.totals = kept * self.totals + np.bincount(states, targets.ravel(), size)
        self.visits = kept * self.visits + visits


class LeastSquaresCritic(Critic):
    """Linear in the user's `features(observations)`, or else in quadratic features.

    If every episode terminates after the same number of steps, its `horizon`, then a state's value
    depends on the time that is left. The quadratic features include time for as long as that holds.

    With many features, `gram` is only the diagonal, and a fit costs a few passes over its batch.
    """

    saved = ("gram", "moments", "weights", "first_seen", "horizon")
    keeps_shapes = True

    def __init__(self, observations: ObservationFormat, features: Features | None) -> None:
        self._format, self._own_features = observations, features
        self.first_seen, self.horizon = RunningMoments(observations.size), _UNKNOWN
        example = np.full((1, observations.size), observations.low if observations.states else 0)
        example = observations.present(example.astype(np.float32), (1,))
        size = self._features(example, np.zeros(1)).shape[1]
        self.gram: Array = np.zeros((size, size) if size <= _MOST_SOLVED_EXACTLY else size)
        self.moments: Array = np.zeros(size)
        self.weights: Array = np.zeros(size)

    def restore(self, state: State) -> None:
        if np.shape(state["gram"]) == self.weights.shape * 2:  # a run goes on as it was saved
            self.gram = state["gram"].astype(np.float64, copy=False)
        super().restore(state)

    def predict(self, observations: Array, times: Array) -> Array:
        values = np.empty(times.size)
        for rows, features in self._in_pieces(observations, times):
            np.einsum("ij,j", features, self.weights[: features.shape[1]], out=values[rows])
        return values

    def fit(self, batch: Batch, targets: Array) -> None:
        if not self.first_seen.count:  # fixed from then on, so that batches share their features
            self.first_seen.add(batch.observations)
        self._watch_horizon(batch)
        if self.gram.ndim == 1:
            self._refine(self._features(batch.observations, batch.times), targets.ravel())
        else:
            self._solve(batch, targets.ravel())

    def _solve(self, batch: Batch, targets: Array) -> None:
        gram, moments, weights = _MEMORY * self.gram, _MEMORY * self.moments, 0 * self.weights
        for rows, features in self._in_pieces(batch.observations, batch.times):
            size = features.shape[1]
            gram[:size, :size] += cross_products(features, features)
            moments[:size] += np.einsum("ij,i", features, targets[rows])
        # The features 1, t and t^2 absorb a shift in the rewards, so the ridge leaves them free.
        free = 3 if self._uses_time else 1
        ridge = np.where(np.arange(size) < free, 1e-12, _RIDGE)
        weights[:size] = solve_with_ridge(gram[:size, :size], moments[:size], ridge)
        self.gram, self.moments, self.weights = gram, moments, weights

    def _refine(self, features: Array, targets: Array) -> None:
        """Fit the errors that are left.

        Earlier batches are taken to have had rows like these, which the last weights fitted. So the
        fit goes only this batch's share of the way, however its features are correlated.
        """
        size = features.shape[1]
        gram = _MEMORY * self.gram
        gram[:size] += np.einsum("ij,ij->j", features, features)
        scales = np.divide(1, np.sqrt(gram), out=np.zeros_like(gram), where=gram > 0)
        # A weight that was fitted to a narrow range would be far too large for a wider one.
        weights, units = self.weights * np.minimum(self.gram * scales**2, 1), scales[:size]
        errors = targets - np.einsum("ij,j", features, weights[:size])
        share = len(features) / gram[0]  # the first feature is 1, and so counts the rows
        weights[0] += share * errors.mean()
        errors -= errors.mean()

        def correlations(values: Array) -> Array:
            return np.asarray(units * cross_products(values[:, None], features)[0])

        def curvature(change: Array) -> Array:
            moved = np.einsum("ij,j", features, units * change)
            return np.asarray(correlations(moved) / share + _INERTIA * change)

        weights[:size] += units * conjugate_gradients(curvature, correlations(errors), _ITERATIONS)
        self.gram, self.weights = gram, weights

    @property
    def _uses_time(self) -> bool:
        return self.horizon != _NO_HORIZON and self._own_features is None

    def _in_pieces(self, observations: Array, times: Array) -> Iterator[tuple[slice, Array]]:
        """The features of a few rows at a time, so that they stay in the cache."""
        states, times = observations.reshape(times.size, *self._format.shape), times.ravel()
        count = max(_NUMBERS_AT_ONCE // len(self.weights), 1)
        for start in range(0, len(states), count):
            rows = slice(start, start + count)
            yield rows, self._features(states[rows], times[rows])

    def _features(self, observations: Array, times: Array) -> Array:
        rows = observations.reshape(times.size, *self._format.shape)
        if self._own_features is None:
            seen, clock = self.first_seen, times if self._uses_time else None
            return quadratic_features(rows, seen.mean, seen.spread, clock)
        features = finite_array("features", self._own_features(rows))
        if features.ndim != 2 or len(features) != len(rows):
            raise ValueError(f"features must have shape ({len(rows)}, k), not {features.shape}")
        return np.column_stack([np.ones(len(rows)), features])

    def _watch_horizon(self, batch: Batch) -> None:
        if not self._uses_time:
            return
        lengths, terminations = batch.episode_lengths, np.count_nonzero(batch.terminated)
        self.horizon = self.horizon or int(lengths.max(initial=_UNKNOWN))
        if (
            (lengths != self.horizon).any()
            or terminations < len(lengths)
            or batch.times.max() >= (self.horizon or _LONGEST_HORIZON)
        ):
            self.horizon, self.gram, self.moments = _NO_HORIZON, 0 * self.gram, 0 * self.moments
