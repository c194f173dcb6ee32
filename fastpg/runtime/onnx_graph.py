"""A small builder of ONNX graphs."""

from typing import TYPE_CHECKING

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.extras import needing

if TYPE_CHECKING:
    import onnx

type Tensor = str  # the name of a value in a graph

_OPSET, _IR_VERSION = 13, 7  # old enough for any runtime in use
_BATCH = "batch"


class Graph:
    """Collects inputs and operations. Every input and output has a batch as its first axis."""

    def __init__(self) -> None:
        with needing("onnx"):
            from onnx import helper, numpy_helper

        self._helper, self._from_array = helper, numpy_helper.from_array
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, name: str, dtype: type, shape: tuple[int, ...]) -> Tensor:
        self._inputs.append(self._declared(name, dtype, shape))
        return name

    def op(self, kind: str, *operands: Tensor | Array, **attributes: int) -> Tensor:
        """The result of an ONNX operator. An array is a constant, in float32 if it is real."""
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        result = f"{kind.lower()}{len(self._nodes)}"
        self._nodes.append(self._helper.make_node(kind, names, [result], **attributes))
        return result

    def cast(self, tensor: Tensor, dtype: type) -> Tensor:
        return self.op("Cast", tensor, to=self._element_type(dtype))

    def clip(self, tensor: Tensor, low: Array, high: Array) -> Tensor:
        """ONNX's own Clip takes only one pair of bounds."""
        return self.op("Min", self.op("Max", tensor, low), high)

    def columns(self, tensor: Tensor, which: slice) -> Tensor:
        start_stop_axis_step = np.array([which.start, which.stop, 1, which.step or 1], np.int64)
        return self.op("Slice", tensor, *start_stop_axis_step[:, None])

    def serialized(self, name: str, result: Tensor, dtype: type, shape: tuple[int, ...]) -> bytes:
        """The model file, whose one output is `result` in this type and shape."""
        self.op("Reshape", self.cast(result, dtype), np.array([-1, *shape], np.int64))
        self._nodes[-1].output[0] = name
        output = self._declared(name, dtype, shape)
        helper = self._helper
        graph = helper.make_graph(self._nodes, "policy", self._inputs, [output], self._constants)
        model = helper.make_model(
            graph,
            producer_name="fastpg",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )
        return bytes(model.SerializeToString())

    def _constant(self, array: Array) -> Tensor:
        name, dtype = f"constant{len(self._constants)}", array.dtype
        self._constants.append(
            self._from_array(array.astype("f4" if dtype.kind == "f" else dtype), name)
        )
        return name

    def _declared(self, name: str, dtype: type, shape: tuple[int, ...]) -> "onnx.ValueInfoProto":
        return self._helper.make_tensor_value_info(
            name, self._element_type(dtype), [_BATCH, *shape]
        )

    def _element_type(self, dtype: type) -> int:
        return int(self._helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
