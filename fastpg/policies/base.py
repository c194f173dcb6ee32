"""What every policy does, whatever its model and its distribution."""

import copy
import pickle
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastpg.compiler.cache import kernel
from fastpg.data.batch import Batch
from fastpg.data.spaces import Shape
from fastpg.envs.simulator import Overflow, Simulator
from fastpg.policies.distributions import distribution_for
from fastpg.policies.distributions.base import Distribution
from fastpg.policies.draws import DrawLog
from fastpg.policies.export import exported
from fastpg.policies.network import NO_MEMORIES, Layers
from fastpg.policies.onnx_export import onnx_model
from fastpg.policies.standardizer import Standardizer
from fastpg.records import AnyHead, Decisions, Network
from fastpg.runtime.arrays import Array, finite_array, require_finite
from fastpg.runtime.checks import flag
from fastpg.runtime.files import PathLike, replacing
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.state import State, Stateful


class Policy(Stateful):
    """A model of the observation, whose outputs a distribution reads as random actions.

    Make a `NetworkPolicy`, `CategoricalPolicy`, `GaussianPolicy` or `FunctionPolicy`.

    Attributes
    ----------
    model : Layers
    distribution : Distribution
    learn_std : bool
        Whether the distribution's own parameters, such as log s.d.s, are learnt.
    bounds : tuple
        The lowest and the highest values that learning may give `params`.
    """

    model: Layers
    _params: Array
    bounds: tuple[Array | float, Array | float] = (-np.inf, np.inf)
    saved: ClassVar[tuple[str, ...]] = ("params", "given_own", "model", "key", "draws")

    def __init__(
        self,
        simulator: Simulator,
        distributions: Sequence[type[Distribution]],
        seed: int | None,
        *,
        learn_std: bool,
    ) -> None:
        self.observation_format = simulator.observation_format
        self.action_format = simulator.action_format
        self.distribution = distribution_for(self.action_format, distributions)
        used = {type(part) for part in self.distribution.parts}
        self._distributions = [kind for kind in distributions if kind in used]
        self.learn_std = bool(learn_std)
        self.given_own = self.distribution.initial_own()  # as they were before any learning
        self.std_is_chosen = False
        self._weights_seed, self.key = derive_seeds(seed, 2)
        self.draws = 0  # with `key`, the random state of `act` and `sample`
        self.draw_log = DrawLog()

    def _start_from(self, model_params: Array, std: ArrayLike | None) -> None:
        """Set the first parameters. A subclass calls it once it has made its `model`."""
        self._adopt(np.append(model_params, self.given_own) if self.learn_std else model_params)
        if std is not None:
            self.std = std

    @property
    def params(self) -> Array:
        """Every learnt number, as one float64 vector: the model's, then the distribution's own.

        They are in the units of your observations and actions, and alone decide what the policy
        does. Assigning copies.
        """
        return self._params

    @params.setter
    def params(self, params: ArrayLike) -> None:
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
        """Whether the model is a matrix or a table, and so has `weights` and a `bias`."""
        return self.model.is_linear

    @property
    def is_untrained(self) -> bool:
        """Whether it ignores its observations, as a new policy does."""
        return self.model.is_constant(self.params)

    @property
    def has_scores(self) -> bool:
        """Whether single steps can be learnt from."""
        return True

    @property
    def standardizer(self) -> Standardizer:
        """Converts between `params` and the coordinates in which it computes and learns."""
        return self.model.standardizer

    @property
    def weights(self) -> Array:
        """A linear policy's [outputs, features] matrix, in the observation's own units.

        With discrete observations it is the table, [outputs, states]. Assign a whole array.
        """
        weights, _ = self.model.weights_and_bias(self.params)
        return _read_only(weights)

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        weights = finite_array("weights", weights, self.weights.shape)
        self.params = self.model.with_weights_and_bias(self.params, weights, self.bias)

    @property
    def bias(self) -> Array:
        """A linear policy's outputs for an observation of zeros, [outputs]. A table has none."""
        _, bias = self.model.weights_and_bias(self.params)
        return _read_only(bias)

    @bias.setter
    def bias(self, bias: ArrayLike) -> None:
        bias = finite_array("bias", bias, self.bias.shape)
        self.params = self.model.with_weights_and_bias(self.params, self.weights, bias)

    @property
    def std(self) -> Array:
        """The standard deviation of each continuous number in the action, as a vector.

        Assign one number or a whole vector. A policy with only discrete actions has none.
        """
        std = self.distribution.std(self.own_params(self.params))
        if not std.size:
            raise AttributeError(f"a policy for {self.action_format.space} has no std")
        return _read_only(std)

    @std.setter
    def std(self, std: ArrayLike) -> None:
        own, values = self.own_params(self.params), finite_array("std", std).ravel()
        size = len(self.distribution.std(own))
        if not size:
            raise ValueError(f"std is for continuous actions, not {self.action_format.space}")
        if values.size not in (1, size) or values.min() <= 0:
            raise ValueError(f"std must be positive, one number or {size}, not {std!r}")
        self.std_is_chosen = True
        self.given_own = self.distribution.with_std(own, values + np.zeros(size))
        if self.learn_std:
            self.params = np.append(self._params[: self.model.size], self.given_own)

    def act(
        self, observations: Any, *, deterministic: bool = False, action_mask: Any = None
    ) -> Any:
        """Actions that are ready for `env.step`: clipped to the bounds, in the space's type.

        Parameters
        ----------
        observations
            One observation, or an array of them with any leading shape. Pass several Dict or Tuple
            observations as a list.
        deterministic : bool
            Take the likeliest action instead of sampling.
        action_mask : optional
            Shape (..., options): true for each allowed value of each discrete number in the action.
            Or a mask as Gymnasium's `space.sample` takes it, with the same leading shape.

        Returns
        -------
        action
            A member of the action space. For several observations, each array in it gains their
            leading shape, as a Gymnasium vector environment expects.

        Examples
        --------
        >>> policy = fastpg.CategoricalPolicy("CartPole-v1")
        >>> policy.act([0, 0, 0, 0], action_mask=[False, True])
        1
        >>> policy.act(np.zeros((5, 4))).shape
        (5,)
        """
        clipped, _, _, leading = self._choose(observations, action_mask, deterministic)
        return self.action_format.for_environment(clipped, leading)

    def sample(self, observations: Any, *, action_mask: Any = None) -> tuple[Any, Array]:
        """Unclipped actions and their log-probabilities, as learning needs them.

        Parameters
        ----------
        observations, action_mask
            As for `act`.

        Returns
        -------
        actions
            As from `act`, but not clipped.
        log_probs : ndarray
            Of the observations' leading shape: a NumPy scalar for one observation.
        """
        rows, leading = self.observation_format.rows(observations)
        _, actions, log_probs = self.choose(
            rows, self.action_format.mask_rows(action_mask, leading)
        )
        self.draw_log.note(rows, actions, log_probs)
        return self.action_format.for_environment(actions, leading), log_probs.reshape(leading)[()]

    def log_prob(self, observations: Any, actions: Any, *, action_mask: Any = None) -> Array:
        """Log-probabilities, or log-densities of unclipped actions, computed in float64.

        Parameters
        ----------
        observations, action_mask
            As for `act`.
        actions
            One for each observation: as `sample` gives them, as a list of single actions, or as a
            batch holds them.

        Returns
        -------
        ndarray
            Of the observations' leading shape: a NumPy scalar for one observation.

        Examples
        --------
        >>> policy = fastpg.CategoricalPolicy("CartPole-v1")
        >>> np.exp(policy.log_prob(np.zeros((2, 4)), [0, 1])).round(3).tolist()
        [0.5, 0.5]
        """
        decisions, leading = self.decisions(observations, actions, action_mask, np.float64)
        log_probs = self.log_probs_of(decisions, self.params)
        if np.isnan(log_probs).any():
            self.explain_failure(decisions)
        return log_probs.reshape(leading)[()]

    def state(self) -> State:
        """All that changes as it learns and acts, and the order of its spaces' keys."""
        return super().state() | {
            "key_order": self.observation_format.key_order,
            "action_key_order": self.action_format.key_order,
        }

    def restore(self, state: State) -> None:
        """Go back to a result of `state`, whichever way this policy's spaces list their keys."""
        observations = self.observation_format.in_key_order(state["key_order"])
        actions = self.action_format.in_key_order(state["action_key_order"])
        super().restore(state)
        if state.get("params_are_standard"):  # see `training.migrations`
            self.params = self.standardizer.raw_params(self.params)
        if actions is not self.action_format:
            self.distribution = distribution_for(actions, self._distributions)
        self.observation_format, self.action_format = observations, actions

    def fingerprint(self) -> bytes:
        """A snapshot that changes whenever the distribution of actions does."""
        return pickle.dumps(self.state() | {"key": None, "draws": None})

    def recipe(self) -> State:
        """The constructor's arguments that decide the policy's shape, by name."""
        shape = {"hidden": list(self.model.hidden), "activation": self.model.activation}
        return shape | {"learn_std": self.learn_std} if self.given_own.size else shape

    def within_bounds(self, params: Array) -> Array:
        """A copy of `params`, clipped to `bounds` and to the distribution's limits.

        An own parameter that is outside its limits already may stay there.
        """
        params = params.copy() if self.bounds is Policy.bounds else np.clip(params, *self.bounds)
        if self.learn_std and self.given_own.size:
            low, high = self.distribution.own_limits(self.given_own)
            own, now = self.own_params(params), self.own_params(self.params)
            own[:] = np.minimum(np.maximum(own, np.minimum(low, now)), np.maximum(high, now))
        return params

    def observe(self, observations: Any, *, forget: bool = False) -> None:
        """Learn the observations' units, as agents do before each update. No action changes.

        Parameters
        ----------
        observations
            As for `act`.
        forget : bool
            Go by these alone, and not by those that it was shown before.
        """
        rows, _ = self.observation_format.rows(observations)
        require_finite("observations", rows)
        if len(rows):
            self._adopt(self.model.observe(self.params, rows, forget=forget))

    def observe_batch(self, batch: Batch) -> None:
        """As `observe`. A linear policy also takes its origin from where episodes start."""
        if not self.is_linear:
            return self.observe(batch.observations)
        rows = self.decisions_in(batch).observations
        self._adopt(self.model.observe(self.params, rows, starts=rows[batch.times.ravel() == 0]))

    def export(self) -> Array:
        """The policy as plain data, for `fastpg.kernels.act` and C's `fastpg_act`.

        Returns
        -------
        ndarray
            A vector of int64 words. Save it with `.tofile(path)`.

        Examples
        --------
        >>> data = fastpg.CategoricalPolicy("CartPole-v1").export()
        >>> fastpg.kernels.act(data, np.zeros((5, 4))).shape
        (5, 1)
        """
        network, head = self.records()
        self.draw_log.exported = self.params.copy()
        return exported(
            self.model, network, self.distribution, head, self.observation_format.states
        )

    def export_onnx(self, path: PathLike, *, masked: bool = False) -> None:
        """Write an ONNX model of `act(..., deterministic=True)`. Needs the `onnx` extra.

        Its input is "observation" and its output is "action", each with a batch axis first and
        otherwise as a `Batch` holds them. They are int64 if discrete, and else float32.

        Parameters
        ----------
        path : str or path
        masked : bool
            Add a boolean input "action_mask", of shape (batch, options). Each row must allow an
            action.
        """
        standard = self.standardizer.standard_params(self.params)
        parts = self.observation_format, self.model, self.distribution, standard
        model = onnx_model(*parts, masked=flag("masked", masked))
        with replacing(path) as file:
            file.write(model)

    def copy(self) -> Self:
        """An independent policy with the same parameters and random state."""
        return copy.deepcopy(self)

    def decisions(
        self, observations: Any, actions: Any, action_mask: Any, dtype: DTypeLike = np.float32
    ) -> tuple[Decisions, Shape]:
        """Checked rows for the kernels, and the shape that they were flattened from."""
        self.require_scores()
        rows, leading = self.observation_format.rows(observations, dtype)
        masks = self.action_format.mask_rows(action_mask, leading)
        taken = self.action_format.rows(actions, leading, dtype)
        return Decisions(rows, masks, masks.shape[1], taken), leading

    def decisions_in(self, batch: Batch, dtype: DTypeLike = np.float32) -> Decisions:
        """The steps of a batch as checked rows for the kernels."""
        return self.decisions(batch.observations, batch.actions, batch.action_masks, dtype)[0]

    def own_params(self, params: Array) -> Array:
        """The distribution's own parameters when the policy's are `params`, in their precision."""
        return params[self.model.size :] if self.learn_std else self.given_own.astype(params.dtype)

    def head(self, params: Array) -> AnyHead:
        """The distribution as kernels take it, when the policy's parameters are `params`."""
        learnt_at = self.model.size if self.learn_std else -1
        return self.distribution.head(self.own_params(params), learnt_at)

    def records(
        self,
        params: Array | None = None,
        dtype: DTypeLike = np.float32,
        memories: Array = NO_MEMORIES,
        **passes: bool,
    ) -> tuple[Network, AnyHead]:
        """The model and the head for these `params` or its own, computing in this precision."""
        standard = self.standardizer.standard_params(
            self.params if params is None else params, dtype
        )
        return self.model.record(standard, memories, **passes), self.head(standard)

    def outputs(self, rows: Array) -> Array:
        """The model's outputs for rows of observations, in their precision."""
        return self.model.evaluate(self.standardizer.standard_params(self.params, rows.dtype), rows)

    def modes(self, observations: Any, action_mask: Any) -> Array:
        """The likeliest actions as rows, before they are clipped."""
        return self._choose(observations, action_mask, True)[1]

    def choose(
        self,
        rows: Array,
        masks: Array,
        *,
        greedy: bool = False,
        streams: tuple[int, Array] | None = None,
    ) -> tuple[Array, Array, Array]:
        """Clipped actions, actions and log-probabilities, for checked rows and masks.

        `streams` are a key and a number for each row, which replace the policy's random state.
        """
        count = len(rows)
        shape, dtype = (count, self.action_format.size), self.action_format.dtype
        clipped, actions = np.empty(shape, dtype), np.empty(shape, dtype)
        decisions = Decisions(rows, masks, masks.shape[1], clipped)
        log_probs = np.empty(count, np.float32)
        tasks, threads = self.model.split(count)
        key, numbers = streams or (self.key, np.arange(self.draws, self.draws + count))
        arguments = (decisions, count, key, numbers, bool(greedy), actions, log_probs)
        scratch, memories = self.model.scratch(threads), self._memories(count)
        records = self.records(None, np.float32, memories)
        if kernel("batches.sample")(tasks, threads, *records, scratch, *arguments):
            self.explain_failure(decisions, memories)
        self.draws += 0 if greedy or streams else count
        return clipped, actions, log_probs

    def log_probs_of(self, decisions: Decisions, params: Array) -> Array:
        """One log-probability per row of `decisions`, in their precision, under `params`."""
        rows, dtype = len(decisions.observations), decisions.observations.dtype
        tasks, threads = self.model.split(rows)
        scratch, out = self.model.scratch(threads, dtype), np.empty(rows, dtype)
        kernel("batches.log_probs")(
            tasks, threads, *self.records(params, dtype), scratch, decisions, rows, out
        )
        return out

    def compare(self, decisions: Decisions, params: Array) -> tuple[Array, Array]:
        """Log-probabilities under other `params`, and each state's KL from the current ones."""
        rows, dtype = len(decisions.observations), decisions.observations.dtype
        tasks, threads = self.model.split(2 * rows)
        both = (*self.records(dtype=dtype), *self.records(params, dtype))
        scratches = self.model.scratch(threads, dtype), self.model.scratch(threads, dtype)
        log_probs, divergences = np.empty((2, rows))
        kernel("batches.compare")(
            tasks, threads, *both, *scratches, decisions, rows, log_probs, divergences
        )
        return log_probs, divergences

    def require_fit(self, simulator: Simulator) -> None:
        """Raise unless it can run in `simulator`."""
        observations, actions = self.observation_format, self.action_format
        if not observations.matches(simulator.observation_format):
            raise _misfit(
                simulator, "observations", observations.space, simulator.observation_format.space
            )
        if not actions.matches(simulator.action_format):
            raise _misfit(simulator, "actions", actions.space, simulator.action_format.space)
        simulator.require_key_order(observations, actions)
        require_finite("policy.params", self.params)

    def explain_failure(self, decisions: Decisions, memories: Array = NO_MEMORIES) -> NoReturn:
        """Raise the reason why a distribution was not finite."""
        require_finite("observations", decisions.observations)
        require_finite("policy.params", self.params)
        if self.action_format.dead_ends(decisions.masks).any():
            raise ValueError("the action mask allows no valid action")
        raise Overflow(
            "the policy's output is not finite: its parameters reach "
            f"{np.abs(self.params).max():.3g} and the observations "
            f"{np.abs(decisions.observations).max():.3g}"
        )

    def require_scores(self) -> None:
        """Raise unless it `has_scores`."""
        if not self.has_scores:
            raise ValueError(
                "a law with memory or discrete actions has no gradient, so it is tuned by whole "
                "trials: use ImportanceSamplingPG's learn with its default estimator, or a Tuner"
            )

    def _memories(self, count: int) -> Array:
        return NO_MEMORIES

    def _choose(
        self, observations: Any, mask: Any, greedy: bool
    ) -> tuple[Array, Array, Array, Shape]:
        rows, leading = self.observation_format.rows(observations)
        masks = self.action_format.mask_rows(mask, leading)
        return *self.choose(rows, masks, greedy=greedy), leading


def _misfit(simulator: Simulator, what: str, ours: object, theirs: object) -> ValueError:
    return ValueError(
        f"the policy does not fit {simulator.name}: its {what} are {ours}, "
        f"but the environment's are {theirs}"
    )


def _read_only(array: Array) -> Array:
    """Editing a derived array would silently change nothing."""
    array.flags.writeable = False
    return array
