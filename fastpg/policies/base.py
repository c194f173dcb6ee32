"""Stochastic policies: a model of the observation, read as a distribution over actions."""

import abc
import copy
import pickle
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.data.batch import Batch
from fastpg.data.spaces import Shape
from fastpg.envs.registry import as_simulator
from fastpg.envs.simulator import Simulator
from fastpg.policies.export import exported
from fastpg.policies.network import NORMALIZED_LIMIT, Layers
from fastpg.records import Categorical, Decisions, Gaussian
from fastpg.runtime.arrays import Array, finite_array, require_finite
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.state import State, Stateful

_INITIAL_OUTPUT_GAIN = 0.01  # so that a new network acts almost as a zero linear policy does


class Policy(Stateful, abc.ABC):
    """Observations may be one or an array of them, and `action_mask` is shaped to match."""

    model: Layers
    _params: Array
    bounds: tuple[Any, Any] = (-np.inf, np.inf)  # that learning keeps the parameters within
    saved: ClassVar[tuple[str, ...]] = ("params", "model", "key", "draws")

    def __init__(self, simulator: Simulator, seed: int | None) -> None:
        self.observation_format = simulator.observation_format
        self.action_format = simulator.action_format
        self._weights_seed, self.key = derive_seeds(seed, 2)
        self.draws = 0  # with `key`, the random state of `act` and `sample`

    @abc.abstractmethod
    def head(self, params: Array) -> Categorical | Gaussian:
        """The kernels' view of the distribution."""

    @property
    def params(self) -> Array:
        """Every learnt number, as one float64 vector. Assigning copies."""
        return self._params

    @params.setter
    def params(self, params: Any) -> None:
        try:
            self._adopt(finite_array("params", params, self._params.shape))
        except ValueError:
            if params is self._params:  # `+=` has edited them already
                self._params = self._last_assigned.copy()
            raise

    def _adopt(self, params: Array) -> None:
        self._params, self._last_assigned = params, params.copy()

    @property
    def is_linear(self) -> bool:
        return self.model.is_linear

    @property
    def weights(self) -> Array:
        """A linear policy's [outputs, features] matrix, in the observation's own units.

        With discrete observations it is the table, [outputs, states].
        """
        matrix = self._linear_matrix()
        return _read_only(matrix.T.copy() if self.model.table else matrix[:-1].T * self.model.scale)

    @weights.setter
    def weights(self, weights: Any) -> None:
        self._set_linear(finite_array("weights", weights, self.weights.shape), self.bias)

    @property
    def bias(self) -> Array:
        """A linear policy's outputs for an observation of zeros. A table has none."""
        if self.model.table:
            return _read_only(np.zeros(self.model.outputs))
        return _read_only(self._linear_matrix()[-1] - self.weights @ self.model.shift)

    @bias.setter
    def bias(self, bias: Any) -> None:
        self._set_linear(self.weights, finite_array("bias", bias, self.bias.shape))

    def act(
        self, observations: Any, *, deterministic: bool = False, action_mask: Any = None
    ) -> Any:
        """Actions that are ready for `env.step`: clipped to the bounds, in the space's type."""
        clipped, _, _, leading = self._choose(observations, action_mask, deterministic)
        return self.action_format.for_environment(clipped, leading)

    def sample(self, observations: Any, *, action_mask: Any = None) -> tuple[Any, Any]:
        """Unclipped actions and their log-probabilities, as learning needs them."""
        _, actions, log_probs, leading = self._choose(observations, action_mask, False)
        return self.action_format.for_environment(actions, leading), log_probs.reshape(leading)[()]

    def log_prob(self, observations: Any, actions: Any, *, action_mask: Any = None) -> Any:
        """Log-probabilities, or log-densities of unclipped actions, computed in float64."""
        decisions, leading = self.decisions(observations, actions, action_mask, np.float64)
        log_probs = self.log_probs_of(decisions, self.params)
        if np.isnan(log_probs).any():
            self.explain_failure(decisions)
        return log_probs.reshape(leading)[()]

    def state(self) -> State:
        return super().state() | {"key_order": self.observation_format.key_order}

    def restore(self, state: State) -> None:
        """The weights keep their meaning, whichever way this policy's space lists its keys."""
        observation_format = self.observation_format.in_key_order(state["key_order"])
        super().restore(state)
        self.observation_format = observation_format

    def behavior(self) -> bytes:
        """A snapshot that changes whenever the distribution of actions does."""
        return pickle.dumps(self.state() | {"key": None, "draws": None})

    def recipe(self) -> State:
        """The constructor's arguments that decide the policy's shape."""
        return {"hidden": list(self.model.hidden), "activation": self.model.activation}

    def within_bounds(self, params: Array) -> Array:
        return params if self.bounds is Policy.bounds else np.clip(params, *self.bounds)

    def export(self) -> Array:
        """The policy as plain data, for `fastpg.kernels` and C. Save it with `.tofile(path)`."""
        network, head = self.records()
        return exported(self.model, network, head, self.observation_format.states)

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def decisions(
        self, observations: Any, actions: Any, action_mask: Any, dtype: Any = np.float32
    ) -> tuple[Decisions, Shape]:
        """Checked rows for the kernels, and the shape that they were flattened from."""
        rows, leading = self.observation_format.rows(observations, dtype)
        masks = self.action_format.mask_rows(action_mask, leading)
        taken = self.action_format.rows(actions, leading, dtype)
        return Decisions(rows, masks, masks.shape[1], taken), leading

    def decisions_in(self, batch: Batch, dtype: Any = np.float32) -> Decisions:
        return self.decisions(batch.observations, batch.actions, batch.action_masks, dtype)[0]

    def records(self, params: Array | None = None, **passes: bool) -> tuple[Any, Any]:
        """The model and the head, computing in the precision of `params` or else in float32."""
        if params is None:
            params = self.params.astype(np.float32)
        return self.model.record(params, **passes), self.head(params)

    def log_probs_of(self, decisions: Decisions, params: Array) -> Array:
        rows = len(decisions.observations)
        tasks, threads = self.model.split(rows)
        scratch, out = self.model.scratch(threads, params.dtype), np.empty(rows, params.dtype)
        kernel("batches.log_probs")(
            tasks, threads, *self.records(params), scratch, decisions, rows, out
        )
        return out

    def compare(self, decisions: Decisions, params: Array) -> tuple[Array, Array]:
        """Log-probabilities under other `params`, and each state's KL from the current ones."""
        rows, dtype = len(decisions.observations), decisions.observations.dtype
        tasks, threads = self.model.split(2 * rows)
        both = (*self.records(self.params.astype(dtype)), *self.records(params.astype(dtype)))
        scratches = self.model.scratch(threads, dtype), self.model.scratch(threads, dtype)
        log_probs, divergences = np.empty((2, rows))
        kernel("batches.compare")(
            tasks, threads, *both, *scratches, decisions, rows, log_probs, divergences
        )
        return log_probs, divergences

    def rescale_inputs(self, shift: Array, scale: Array, *, keep_behavior: bool) -> None:
        """Normalise observations anew. With `keep_behavior`, the first layer makes up for it."""
        model = self.model
        if keep_behavior:
            params = self._params.copy()
            first = model.matrices(params)[0]
            first[-1] += (first[:-1] * (model.scale * (shift - model.shift))[:, None]).sum(axis=0)
            first[:-1] *= (model.scale / scale)[:, None]
            self.params = params
        model.rescale(shift, scale, model.limit if keep_behavior else NORMALIZED_LIMIT)

    def require_fit(self, simulator: Simulator) -> None:
        pairs: Any = (
            ("observations", self.observation_format, simulator.observation_format),
            ("actions", self.action_format, simulator.action_format),
        )
        for what, ours, theirs in pairs:
            if ours is not theirs and not ours.matches(theirs):
                raise ValueError(
                    f"the policy does not fit {simulator.name}: its {what} are {ours.space}, "
                    f"but the environment's are {theirs.space}"
                )
        ours, theirs = self.observation_format, simulator.observation_format
        if ours.is_keyed_unlike(theirs) and not simulator.flattens_in_any_order:
            raise ValueError(
                f"the policy reads the keys {ours.key_order}, but {simulator.name} is compiled to "
                f"write {theirs.key_order}; list its keys in the policy's order"
            )
        require_finite("policy.params", self.params)

    def explain_failure(self, decisions: Decisions) -> NoReturn:
        """Raise the reason why a distribution was not finite."""
        require_finite("observations", decisions.observations)
        require_finite("policy.params", self.params)
        if self.action_format.has_dead_end(decisions.masks):
            raise ValueError("the action mask allows no valid action")
        raise ValueError(
            "the policy's output is not finite: its parameters reach "
            f"{np.abs(self.params).max():.3g} and the observations "
            f"{np.abs(decisions.observations).max():.3g}"
        )

    def _choose(
        self, observations: Any, mask: Any, greedy: bool
    ) -> tuple[Array, Array, Array, Shape]:
        rows, leading = self.observation_format.rows(observations)
        masks, count = self.action_format.mask_rows(mask, leading), len(rows)
        clipped, actions = np.empty((2, count, self.action_format.size), self.action_format.dtype)
        decisions = Decisions(rows, masks, masks.shape[1], clipped)
        log_probs = np.empty(count, np.float32)
        tasks, threads = self.model.split(count)
        arguments = (decisions, count, self.key, self.draws, bool(greedy), actions, log_probs)
        scratch = self.model.scratch(threads)
        if kernel("batches.sample")(tasks, threads, *self.records(), scratch, *arguments):
            self.explain_failure(decisions)
        self.draws += 0 if greedy else count
        return clipped, actions, log_probs, leading

    def _linear_matrix(self) -> Array:
        if not self.is_linear:
            raise ValueError("only a linear policy has weights and a bias; use params")
        return self.model.matrices(self.params)[0]

    def _set_linear(self, weights: Array, bias: Array) -> None:
        params = self._params.copy()
        matrix = self.model.matrices(params)[0]
        if self.model.table:
            matrix[:] = weights.T + bias
        else:
            matrix[:-1], matrix[-1] = (
                (weights / self.model.scale).T,
                bias + weights @ self.model.shift,
            )
        self.params = params


def _read_only(array: Array) -> Array:
    """Editing a derived array would silently change nothing."""
    array.flags.writeable = False
    return array


class CategoricalPolicy(Policy):
    """A softmax over each choice of a Discrete or MultiDiscrete action."""

    def __init__(
        self,
        env: Any,
        *,
        hidden: Sequence[int] = (),
        activation: str = "tanh",
        seed: int | None = None,
    ) -> None:
        super().__init__(as_simulator(env), seed)
        actions = self.action_format
        if not actions.discrete:
            raise ValueError(f"{actions.space} is not discrete; use GaussianPolicy")
        self.model = Layers(self.observation_format, hidden, actions.options, activation)
        self._adopt(self.model.initial_params(self._weights_seed, _INITIAL_OUTPUT_GAIN))

    def head(self, params: Array) -> Categorical:
        actions = self.action_format
        return Categorical(actions.size, actions.choices, actions.low)


class Gaussians(Policy):
    """Normal actions around a model's outputs."""

    saved = (*Policy.saved, "_fixed_log_std")

    def __init__(self, simulator: Simulator, seed: int | None, *, learn_std: bool) -> None:
        super().__init__(simulator, seed)
        if self.action_format.discrete:
            raise ValueError(f"{self.action_format.space} is not continuous; use CategoricalPolicy")
        self.learn_std, self._fixed_log_std = bool(learn_std), np.zeros(self.action_format.size)

    def _set_initial_std(self, std: Any) -> None:
        span = self.action_format.high.astype(np.float64) - self.action_format.low
        self.std = np.where((span > 0) & (span < 1e30), span / 4, 0.5) if std is None else std

    @property
    def std(self) -> Array:
        return _read_only(np.exp(self.head(self.params).log_std))

    @std.setter
    def std(self, std: Any) -> None:
        size, values = self.action_format.size, finite_array("std", std).ravel()
        if values.size not in (1, size) or values.min() <= 0:
            raise ValueError(f"std must be positive, one number or {size}, not {std!r}")
        log_std = np.log(values) + np.zeros(size)
        if self.learn_std:
            self.params = np.append(self._params[: self.model.size], log_std)
        else:
            self._fixed_log_std = log_std

    def recipe(self) -> State:
        return super().recipe() | {"learn_std": self.learn_std}

    def head(self, params: Array) -> Gaussian:
        actions = self.action_format
        if self.learn_std:
            log_std, learnt_at = params[self.model.size :], self.model.size
        else:
            log_std, learnt_at = self._fixed_log_std.astype(params.dtype), -1
        return Gaussian(actions.size, log_std, learnt_at, actions.low, actions.high)


class GaussianPolicy(Gaussians):
    """Independent normal actions whose standard deviations do not depend on the observation.

    `std` is one number or one per action. It defaults to a quarter of the action's range, or to
    0.5 where that is unbounded. With `learn_std`, its logarithms are the last of `params`.
    """

    def __init__(
        self,
        env: Any,
        *,
        hidden: Sequence[int] = (),
        activation: str = "tanh",
        std: Any = None,
        learn_std: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__(as_simulator(env), seed, learn_std=learn_std)
        size = self.action_format.size
        self.model = Layers(self.observation_format, hidden, size, activation)
        weights = self.model.initial_params(self._weights_seed, _INITIAL_OUTPUT_GAIN)
        self._adopt(np.append(weights, np.zeros(size * self.learn_std)))
        self._set_initial_std(std)


def default_policy(simulator: Simulator, *, seed: int | None, **shape: Any) -> Policy:
    if not simulator.action_format.discrete:
        return GaussianPolicy(simulator, seed=seed, **shape)
    if "std" in shape:
        raise ValueError(f"std is for continuous actions, not {simulator.action_format.space}")
    return CategoricalPolicy(simulator, seed=seed, **shape)
