"""Independent distributions over the parts of a Dict or Tuple action."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fastpg.data.actions import ActionFormat
from fastpg.policies.distributions.base import Distribution
from fastpg.records import Head, JointHead, Part, joint_head_class
from fastpg.runtime.arrays import Array
from fastpg.runtime.onnx_graph import Graph, Tensor


class Joint(Distribution):
    """The parts' outputs, own parameters, actions and masks each lie end to end, in order.

    Its kernel functions are in `kernels.joint`, as exported policies run through them too.
    """

    def __init__(self, actions: ActionFormat, parts: Sequence[Distribution]) -> None:
        super().__init__(actions)
        self._parts = tuple(parts)
        self._kinds = tuple(sorted({type(part) for part in parts}, key=lambda kind: kind.tag))
        self._columns = _slices(part.actions.size for part in parts)
        self._outputs = _slices(part.outputs for part in parts)
        self._own = _slices(len(part.initial_own()) for part in parts)
        masks = _slices(part.actions.options for part in parts)
        shares = zip(parts, self._columns, self._outputs, masks, self._own, strict=True)
        self._table = np.array(
            [Part(part.tag, part.actions.size, *(s.start for s in rest)) for part, *rest in shares]
        )
        self._choices = np.concatenate([part.actions.choices for part in parts])
        self._low = np.concatenate([part.actions.low.view(np.int32) for part in parts])
        self._high = np.concatenate([part.actions.high.view(np.int32) for part in parts])

    @property
    def parts(self) -> Sequence[Distribution]:
        return self._parts

    @property
    def outputs(self) -> int:
        return sum(part.outputs for part in self.parts)

    def initial_outputs(self) -> Array:
        return np.concatenate([part.initial_outputs() for part in self.parts])

    def initial_own(self) -> Array:
        return np.concatenate([part.initial_own() for part in self.parts])

    def own_units(self) -> Array:
        return np.concatenate([part.own_units() for part in self.parts])

    def output_units(self, own: Array) -> Array:
        return np.concatenate([part.output_units(its) for part, its in self._with_own(own)])

    def own_limits(self, given: Array) -> Array:
        return np.hstack([part.own_limits(its) for part, its in self._with_own(given)])

    def has_diverged(self, own: Array) -> bool:
        return any(part.has_diverged(its) for part, its in self._with_own(own))

    def std(self, own: Array) -> Array:
        return np.concatenate([part.std(its) for part, its in self._with_own(own)])

    def with_std(self, own: Array, std: Array) -> Array:
        shares = _slices(len(part.std(its)) for part, its in self._with_own(own))
        pairs = zip(self._with_own(own), shares, strict=True)
        return np.concatenate([part.with_std(its, std[share]) for (part, its), share in pairs])

    def control_variates(self, outputs: Array, actions: Array, own: Array, learnt: bool) -> Array:
        shares = zip(self._with_own(own), self._outputs, self._columns, strict=True)
        return np.hstack(
            [
                part.control_variates(outputs[:, units], actions[:, columns], its, learnt)
                for (part, its), units, columns in shares
            ]
        )

    def constants(self, own: Array) -> dict[str, Array]:
        joined: dict[str, Array] = {}
        for part, its in self._with_own(own):
            for name, vector in part.constants(its).items():
                joined[name] = np.append(joined.get(name, []), vector)
        return joined

    def onnx_mode(self, graph: Graph, outputs: Tensor, mask: Tensor | None) -> Tensor:
        modes, masks = [], _slices(part.actions.options for part in self.parts)
        for part, units, options in zip(self.parts, self._outputs, masks, strict=True):
            its_mask = graph.columns(mask, options) if mask and part.actions.options else None
            modes.append(part.onnx_mode(graph, graph.columns(outputs, units), its_mask))
        return graph.op("Concat", *modes, axis=1)

    def head(self, own: Array, learnt_at: int) -> JointHead:
        whole = Head(self.actions.size, self._choices, self._low, self._high, own, learnt_at)
        return joint_head_class(self._kinds)(whole.size, whole, self._table, len(self._table))

    def _with_own(self, own: Array) -> Iterator[tuple[Distribution, Array]]:
        return zip(self.parts, (own[share] for share in self._own), strict=True)


def _slices(lengths: Iterable[int]) -> list[slice]:
    """Where pieces of these lengths lie when they are put end to end."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(lengths, initial=0))]
