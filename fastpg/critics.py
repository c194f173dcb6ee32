"""Estimates of the value v(s) of the current policy."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpg import minibatches
from fastpg.batch import Batch
from fastpg.envs.simulator import Simulator
from fastpg.envs.solvable import Solvable
from fastpg.features import quadratic_features
from fastpg.layouts import Learner
from fastpg.linear_algebra import cross_products, solve_with_ridge
from fastpg.minibatches import Schedule
from fastpg.models import Layers
from fastpg.normalization import RunningMoments
from fastpg.optimizers import Adam
from fastpg.policies import Policy
from fastpg.runtime.arrays import Array, finite_array
from fastpg.runtime.state import Stateful
from fastpg.spaces import ObservationFormat

_LONGEST_HORIZON = 1000  # if no episode has ended by then, time is taken not to matter
_MEMORY = 0.5  # the weight that earlier batches keep in a least-squares fit


class Critic(Stateful, abc.ABC):
    @abc.abstractmethod
    def values(self, batch: Batch) -> tuple[Array, Array]:
        """The values of the batch's observations, and of the states that its steps reached."""

    @abc.abstractmethod
    def fit(self, batch: Batch, targets: Array) -> None:
        """Move the values of the batch's observations towards the targets."""


class ExactCritic(Critic):
    """The lecture's idealistic case: the true values, from the environment's own model."""

    def __init__(self, simulator: Simulator, policy: Policy, gamma: float) -> None:
        if not isinstance(simulator, Solvable):
            raise ValueError(f"an exact critic needs a tabular MDP or an LQR, not {simulator.name}")
        self._env, self._evaluated = simulator, (policy, gamma)

    def values(self, batch: Batch) -> tuple[Array, Array]:
        states = np.stack([batch.observations, batch.next_observations])
        both = self._env.values(*self._evaluated, states, np.stack([batch.times, batch.times + 1]))
        return both[0], both[1]

    def q_values(self, batch: Batch) -> Array:
        return self._env.q_values(*self._evaluated, batch.observations, batch.actions, batch.times)

    def fit(self, batch: Batch, targets: Array) -> None:
        """There is nothing to learn."""


class TableCritic(Critic):
    """Least squares on one-hot states: each state's mean target."""

    saved = ("totals", "visits")

    def __init__(self, observations: ObservationFormat) -> None:
        self._first = int(observations.low)
        self.totals, self.visits = np.zeros((2, observations.states))

    def values(self, batch: Batch) -> tuple[Array, Array]:
        table = self.totals / np.maximum(self.visits, 1e-300)
        return table[batch.observations - self._first], table[batch.next_observations - self._first]

    def fit(self, batch: Batch, targets: Array) -> None:
        states, size = batch.observations.ravel() - self._first, len(self.totals)
        visits = np.bincount(states, minlength=size)
        kept = np.where(visits, _MEMORY, 1)
        self.totals = kept * self.totals + np.bincount(states, targets.ravel(), size)
        self.visits = kept * self.visits + visits


class LeastSquaresCritic(Critic):
    """Linear in the user's `features(observations)`, or in quadratic features.

    Those include the time for as long as every episode has terminated at the same length.
    """

    saved = ("gram", "moments", "weights", "first_seen", "horizon")

    def __init__(
        self, observations: ObservationFormat, features: Callable[..., Any] | None
    ) -> None:
        self._format, self._own_features = observations, features
        self.first_seen, self.horizon = RunningMoments(observations.size), 0  # -1 if there is none
        example = np.full((1, observations.size), observations.low if observations.states else 0)
        size = self._features(
            observations.present(example.astype(np.float32), (1,)), np.zeros(1)
        ).shape[1]
        self.gram, self.moments, self.weights = (
            np.zeros((size, size)),
            np.zeros(size),
            np.zeros(size),
        )

    def _features(self, observations: Array, times: Array) -> Array:
        rows = observations.reshape(times.size, *self._format.shape)
        if self._own_features is None:
            seen = self.first_seen
            return quadratic_features(
                rows, seen.mean, seen.spread, times if self.horizon >= 0 else None
            )
        features = finite_array("features", self._own_features(rows))
        if features.ndim != 2 or len(features) != len(rows):
            raise ValueError(f"features must have shape ({len(rows)}, k), not {features.shape}")
        return np.column_stack([np.ones(len(rows)), features])

    def values(self, batch: Batch) -> tuple[Array, Array]:
        def predict(observations: Array, times: Array) -> Array:
            if not times.size:
                return np.zeros(0)
            features = self._features(observations, times)
            values: Array = np.einsum("ij,j", features, self.weights[: features.shape[1]])
            return values.reshape(times.shape)

        values, last = predict(batch.observations, batch.times), batch.last_observations
        final = predict(batch.ended.final_observations, batch.episode_lengths)
        return values, batch.following(
            values, None if last is None else predict(last, batch.times[-1] + 1), final
        )

    def fit(self, batch: Batch, targets: Array) -> None:
        if not self.first_seen.count:  # fixed from then on, so that batches share their features
            self.first_seen.add(batch.observations)
        self._watch_horizon(batch)
        features = self._features(batch.observations, batch.times)
        size = features.shape[1]
        gram, moments, weights = _MEMORY * self.gram, _MEMORY * self.moments, 0 * self.weights
        gram[:size, :size] += cross_products(features, features)
        moments[:size] += np.einsum("ij,i", features, targets.ravel())
        # Features that can absorb a shift in the rewards are left free.
        free = 3 if self.horizon >= 0 and not self._own_features else 1
        ridge = np.where(np.arange(size) < free, 1e-12, 1e-5)
        weights[:size] = solve_with_ridge(gram[:size, :size], moments[:size], ridge)
        self.gram, self.moments, self.weights = gram, moments, weights

    def _watch_horizon(self, batch: Batch) -> None:
        if self.horizon < 0 or self._own_features:
            return
        lengths, by_termination = batch.episode_lengths, batch.terminated.ravel()[batch.ended.rows]
        self.horizon = self.horizon or int(lengths.max(initial=0))
        if (
            (lengths != self.horizon).any()
            or not by_termination.all()
            or batch.times.max() >= (self.horizon or _LONGEST_HORIZON)
        ):
            self.horizon, self.gram, self.moments = -1, 0 * self.gram, 0 * self.moments


class NetworkCritic(Critic):
    """A network trained by minibatch Adam.

    With `normalize`, it predicts returns standardised by their running moments, and its last layer
    is rescaled as those move, so that its values do not (van Hasselt et al., 2016).
    """

    saved = ("layers", "params", "adam", "returns", "offset", "scale", "key")

    def __init__(self, layers: Layers, schedule: Schedule, seed: int, *, normalize: bool) -> None:
        self.layers, self.schedule, self._normalize, self.key = layers, schedule, normalize, seed
        self.params = layers.initial_params(seed, 0.0 if normalize else 1.0).astype(np.float32)
        self.adam = Adam(layers.size)
        self.returns, self.offset, self.scale = RunningMoments(1), 0.0, 1.0

    def rows(self, observations: Array) -> Array:
        return np.ascontiguousarray(observations, np.float32).reshape(-1, self.layers.inputs)

    def values(self, batch: Batch) -> tuple[Array, Array]:
        last = () if batch.last_observations is None else (batch.last_observations,)
        parts = [
            self.rows(each) for each in (batch.observations, batch.ended.final_observations, *last)
        ]
        outputs = self.layers.evaluate(self.params, np.concatenate(parts))[:, 0]
        everything = outputs.astype(np.float64) * self.scale + self.offset
        steps, ended = len(parts[0]), len(parts[0]) + len(parts[1])
        values = everything[:steps].reshape(batch.rewards.shape)
        after = everything[ended:] if last else None
        return values, batch.following(values, after, everything[steps:ended])

    def learner(self, targets: Array) -> Learner:
        """For `minibatches.train`. The critic's parameters become the ones that it trains."""
        stretch, lift = 1.0, 0.0
        if self._normalize:
            self.returns.add(targets)
            offset, scale = float(self.returns.mean[0]), float(self.returns.spread[0])
            stretch, lift = self.scale / scale, (self.offset - offset) / scale
            self.offset, self.scale = offset, scale
        standardized = (targets - self.offset) / self.scale
        learner = minibatches.learner(
            self.layers, self.params, self.adam, self.schedule, standardized
        )
        self.params, self.key = learner.model.params, (self.key + 1) % 2**63
        last = self.params[-self.layers.shapes[-1, 0] :]
        last *= stretch
        last[-1 if self.layers.hidden or not self.layers.table else slice(None)] += lift
        return learner

    def fit(self, batch: Batch, targets: Array) -> None:
        learner = self.learner(targets)
        minibatches.train(
            self.layers, self.rows(batch.observations), self.schedule, self.key, learner
        )


def least_squares_critic(observations: ObservationFormat, features: Any = None) -> Critic:
    if not (features is None or callable(features)):
        raise ValueError(f"features must be a function of the observations, not {features!r}")
    if observations.states and features is None:
        return TableCritic(observations)
    return LeastSquaresCritic(observations, features)
