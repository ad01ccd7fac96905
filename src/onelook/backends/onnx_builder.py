"""Writes ONNX nodes, by hand or from a PyTorch module.

The network needs only seven operators. Translating its FX trace takes a tenth of a second, where
`torch.onnx.export` takes many, and it leaves plain nodes that every ONNX reader accepts.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import fx, nn

OPSET, IR_VERSION = 17, 8
Shape = Sequence[int | str]


class Graph:
    """Values are names. Anything else given as an input becomes a constant: int64 or float32."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: type, shape: Shape) -> str:
        self._inputs.append(_describe(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: type, shape: Shape) -> None:
        """Names a value that no other node reads."""
        next(node for node in self._nodes if value in node.output).output[0] = name
        self._outputs.append(_describe(name, dtype, shape))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, count: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        """A node with `count` outputs."""
        name = f"{kind}_{len(self._nodes)}"
        outputs = [f"{name}_{index}" for index in range(count)]
        self._nodes.append(
            helper.make_node(kind, list(map(self._value, inputs)), outputs, name, **attributes)
        )
        return outputs

    def cast(self, value: str, dtype: type) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def silu(self, value: str) -> str:
        return self.op("Mul", value, self.op("Sigmoid", value))

    def module(self, module: nn.Module, *inputs: str) -> Any:
        """Adds the nodes of a module whose batch norm is folded. Returns what its `forward` would."""
        arguments, values = iter(inputs), dict[fx.Node, Any]()
        for node in fx.Tracer().trace(module).nodes:
            operands: Any = fx.node.map_arg(node.args, values.__getitem__)
            if node.op == "placeholder":
                values[node] = next(arguments)
            elif node.op == "call_module":
                values[node] = self._layer(module.get_submodule(str(node.target)), *operands)
            elif node.op != "output":
                values[node] = self._function(node.target, *operands)
        return operands[0]

    def _layer(self, layer: nn.Module, x: str) -> str:
        match layer:
            case nn.Identity():
                return x
            case nn.Conv2d(kernel_size=kernel, stride=stride, padding=padding):
                return self.op(
                    "Conv",
                    x,
                    layer.weight,
                    layer.bias,
                    kernel_shape=kernel,
                    strides=stride,
                    pads=padding * 2,
                )
            case nn.MaxPool2d(kernel_size=size, padding=margin):
                return self.op(
                    "MaxPool", x, kernel_shape=[size] * 2, strides=[1, 1], pads=[margin] * 4
                )
            case nn.Upsample():
                nearest = {
                    "mode": "nearest",
                    "coordinate_transformation_mode": "asymmetric",
                    "nearest_mode": "floor",
                }
                return self.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0], **nearest)
        raise NotImplementedError(layer)

    def _function(self, target: Any, *operands: Any) -> Any:
        match target:
            case F.silu:
                return self.silu(operands[0])
            case operator.add:
                return self.op("Add", *operands)
            case operator.getitem:
                return operands[0][operands[1]]
            case torch.cat:
                return self.op("Concat", *operands[0], axis=1)
            case "chunk":
                return self.ops(operands[1], "Split", operands[0], axis=1)
        raise NotImplementedError(target)

    def _value(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = value.numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def serialise(self, metadata: Mapping[str, str]) -> bytes:
        graph = helper.make_graph(
            self._nodes, "yolov8", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="onelook"
        )
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()


def _describe(name: str, dtype: type, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )
