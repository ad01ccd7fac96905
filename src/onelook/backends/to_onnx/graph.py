"""Write an ONNX graph, node by node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper
from torch import Tensor

OPSET = 17
IR_VERSION = 8

Shape = Sequence[int | str]  # a name stands for a size that varies


@dataclass(frozen=True)
class Value:
    """A tensor in the graph."""

    name: str
    shape: Shape | None = None  # where it is known


# Anything but a `Value` becomes a constant, int64 or float32. None leaves an optional input out.
Operand = Value | Tensor | ArrayLike | None
Attribute = int | float | str | Sequence[int]


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))
        return Value(name, shape)

    def output(self, name: str, value: Value, dtype: DTypeLike, shape: Shape) -> None:
        """Make a node's result an output of the graph, under `name`."""
        for node in self._nodes:
            for names in (node.input, node.output):
                if value.name in names:
                    names[:] = [name if old == value.name else old for old in names]
        self._outputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape))

    def op(self, kind: str, *operands: Operand, **attributes: Attribute) -> Value:
        """Add a node of the ONNX operator `kind`, and return its result."""
        return self._add_node(kind, operands, attributes, num_outputs=1)[0]

    def split(self, value: Value, parts: int, axis: int) -> list[Value]:
        """Cut a value into parts of equal size. The graph fails to run if they cannot be equal."""
        return self._add_node("Split", [value], {"axis": axis}, num_outputs=parts)

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        return self.op("Cast", value, to=_onnx_type(dtype))

    def silu(self, value: Value) -> Value:
        return self.op("Mul", value, self.op("Sigmoid", value))

    def serialise(self, metadata: Mapping[str, str]) -> bytes:
        """Return the contents of an `.onnx` file."""
        graph = helper.make_graph(
            self._nodes, "yolov8", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="onelook"
        )
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()

    def _add_node(
        self,
        kind: str,
        operands: Sequence[Operand],
        attributes: Mapping[str, Attribute],
        num_outputs: int,
    ) -> list[Value]:
        name = f"{kind}_{len(self._nodes)}"
        inputs = [self._name_of(operand) for operand in operands]
        outputs = [f"{name}_{index}" for index in range(num_outputs)]
        node = helper.make_node(kind, inputs, outputs, name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self._nodes.append(node)
        return [Value(output) for output in outputs]

    def _name_of(self, operand: Operand) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Value):
            return operand.name
        array = operand.detach().numpy() if isinstance(operand, Tensor) else np.asarray(operand)
        dtype = np.float32 if array.dtype.kind == "f" else np.int64
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array.astype(dtype), name))
        return name


def _onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
