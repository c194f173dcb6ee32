"""What a distribution over actions has to say for itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from fastpg.data.actions import ActionFormat
from fastpg.kernels import ops
from fastpg.records import AnyHead, Head, Workspace, head_class
from fastpg.runtime.arrays import Array
from fastpg.runtime.onnx_graph import Graph, Tensor


class Distribution:
    """How a model's outputs are read as random actions. Subclass it, and register the subclass.

    Besides the outputs, a distribution may have *own* parameters that do not depend on the
    observation, such as log standard deviations. The policy keeps them, and passes them as `own`.

    The static methods from `prepare` on are compiled into fastpg's kernels, and are written with
    `fastpg.kernels.ops`. `head` holds the distribution's numbers (`fastpg.records.Head`), and
    `work` a block of samples (`fastpg.records.Workspace`). Those that take a `column` work on the
    vector of `ops.LANES` samples that starts there, so output i is
    `ops.load(work.outputs + (i * BLOCK + column))`.

    Parameters
    ----------
    actions : ActionFormat
        The action, or the part of a Dict or Tuple action, that it is for.

    Attributes
    ----------
    tag : int
        Tells it from other distributions in kernels and exported policies. Those below 100 are
        kept for fastpg.
    discrete : bool
        Whether its actions are whole numbers.
    """

    tag: ClassVar[int]
    discrete: ClassVar[bool]

    def __init__(self, actions: ActionFormat) -> None:
        self.actions = actions

    @staticmethod
    def serves(space: Space[Any]) -> bool:
        """Whether it suits a Discrete, MultiDiscrete, MultiBinary or Box space."""
        raise NotImplementedError

    @property
    def parts(self) -> Sequence[Distribution]:
        """The distribution of each part of the action: itself, unless it joins several."""
        return (self,)

    @property
    def outputs(self) -> int:
        """How many outputs it reads: by default one for each number in the action, and no fewer."""
        return self.actions.size

    def initial_outputs(self) -> Array:
        """The outputs of a new policy, shape (outputs,)."""
        return np.zeros(self.outputs)

    def initial_own(self) -> Array:
        """Its own parameters in a new policy, shape (own,). By default it has none."""
        return np.zeros(0)

    def own_units(self) -> Array:
        """How much of each own parameter makes a noticeable change, shape (own,)."""
        return np.ones(len(self.initial_own()))

    def output_units(self, own: Array) -> Array:
        """How much of each output makes a noticeable change, given `own`; shape (outputs,)."""
        return np.ones(self.outputs)

    def own_limits(self, given: Array) -> Array:
        """How low and how high learning may take own parameters that began as `given`: (2, own)."""
        return np.full((2, len(given)), [[-np.inf], [np.inf]])

    def has_diverged(self, own: Array) -> bool:
        """Whether `own`, though finite, leaves no distribution that float32 can hold."""
        return False

    def std(self, own: Array) -> Array:
        """The standard deviations that `own` stands for, as a vector. By default there are none."""
        return np.zeros(0)

    def with_std(self, own: Array, std: Array) -> Array:
        """New own parameters, like `own` but standing for the positive vector `std`."""
        return own

    def control_variates(self, outputs: Array, actions: Array, own: Array, learnt: bool) -> Array:
        """Functions of continuous actions that have mean zero and are not among the scores.

        Regressions use them to explain noise in the returns.

        Parameters
        ----------
        outputs, actions : ndarray
            Shapes (steps, outputs) and (steps, size).
        own : ndarray
        learnt : bool
            Whether `own` is learnt, and so has scores.

        Returns
        -------
        ndarray
            Shape (steps, any number). By default it has no columns.
        """
        return np.zeros((len(actions), 0))

    def constants(self, own: Array) -> dict[str, Array]:
        """The vectors, by name, that another framework needs besides the outputs to act."""
        return {}

    def onnx_mode(self, graph: Graph, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """Add to an ONNX graph the likeliest action, as the environment is to get it.

        Parameters
        ----------
        graph : Graph
        outputs, mask : Tensor
            Shapes (batch, outputs) and (batch, options). There may be no mask.

        Returns
        -------
        Tensor
            float32, of shape (batch, size).
        """
        raise ValueError(f"{type(self).__name__} must define onnx_mode to be exported to ONNX")

    def head(self, own: Array, learnt_at: int) -> AnyHead:
        """The record that kernels get, and that is exported. `Head` explains the arguments."""
        actions = self.actions
        record = head_class(type(self))
        return record(actions.size, actions.choices, actions.low, actions.high, own, learnt_at)

    @staticmethod
    def prepare(
        head: Head, work: Workspace, count: int, masks: ops.Pointer, mask_size: int
    ) -> None:
        """Work out what the other functions need, once the outputs of `count` samples are there.

        It may rewrite `work.outputs` and fill `work.probabilities`. Unless `mask_size` is 0,
        `masks[sample * mask_size + option]` says whether a value is allowed; the options are the
        values of the first dimension, then those of the second, and so on.
        """
        raise NotImplementedError

    @staticmethod
    def choose(
        head: Head, work: Workspace, column: int, streams: ops.Lanes, greedy: bool
    ) -> ops.Lanes:
        """Store a draw, or if `greedy` the mode, in `work.actions`. Return the advanced streams."""
        raise NotImplementedError

    @staticmethod
    def applied(head: Head, dimension: int, action: ops.Lanes) -> ops.Lanes:
        """One dimension of an action as the environment is to get it. By default, unchanged."""
        return action

    @staticmethod
    def log_prob(head: Head, work: Workspace, column: int) -> ops.Lanes:
        """The log-probability, or the log-density, of `work.actions`."""
        raise NotImplementedError

    @staticmethod
    def score(
        head: Head, work: Workspace, column: int, weight: ops.Lanes, gradient: ops.Pointer
    ) -> None:
        """Set `work.delta` to `weight` * d log_prob / d outputs.

        If the own parameters are learnt, add the same for them to `gradient`, summed over lanes.
        """
        raise NotImplementedError

    @staticmethod
    def add_entropy_slope(
        head: Head, work: Workspace, column: int, weight: ops.Lanes, gradient: ops.Pointer
    ) -> None:
        """Add `weight` * the entropy's derivatives to `work.delta` and to `gradient`."""
        raise NotImplementedError

    @staticmethod
    def metric(
        head: Head,
        work: Workspace,
        column: int,
        weight: ops.Lanes,
        direction: ops.Pointer,
        out: ops.Pointer,
    ) -> None:
        """Multiply a change of the outputs and own parameters by `weight` * their Fisher matrix.

        The outputs' change is `work.delta`, and is replaced. That of learnt own parameters is in
        `direction`, and its product is added to `out`.
        """
        raise NotImplementedError

    @staticmethod
    def divergence(
        head: Head, work: Workspace, other_head: Head, other: Workspace, column: int
    ) -> ops.Lanes:
        """KL(this || other), where the other has its own outputs and `other_head.own`."""
        raise NotImplementedError
