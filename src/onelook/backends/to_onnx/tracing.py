"""Translate PyTorch code into ONNX nodes, so that the network is described only once.

`torch.onnx.export` needs seconds for YOLOv8n, at every first use of a model. Translating an FX
trace takes a tenth of a second, and leaves plain nodes that every ONNX reader accepts.

Nothing is ignored. A layer, a function or an argument that is not handled here raises
`NotImplementedError`.
"""

import inspect
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from onelook.backends.to_onnx.graph import Graph, Operand, Shape, Value

END = 2**31 - 1  # as the end of a slice: all the rest


def trace(graph: Graph, code: Callable[..., object], *inputs: Value | Tensor) -> Any:
    """Add the nodes of a function or a fused module, and return the values that it would."""
    tracer = fx.Tracer()
    nodes = tracer.trace(code).nodes
    remaining_inputs = iter(inputs)
    results: dict[fx.Node, Any] = {}
    for node in nodes:
        arguments: Any = fx.node.map_arg(node.args, results.__getitem__)
        keywords: Any = fx.node.map_arg(node.kwargs, results.__getitem__)
        if node.op == "placeholder":
            results[node] = next(remaining_inputs)
        elif node.op == "output":
            return arguments[0]
        elif node.op == "call_module":
            layer = tracer.root.get_submodule(node.target)
            results[node] = _translate(type(layer), graph, layer, *arguments, **keywords)
        elif node.op in ("call_function", "call_method"):
            results[node] = _translate(node.target, graph, *arguments, **keywords)
        else:
            raise NotImplementedError(f"no ONNX translation of the attribute {node.target}")


def _translate(target: object, /, *arguments: object, **keywords: object) -> object:
    """Call the target's translation, which names every argument that it handles."""
    if target not in TRANSLATIONS:
        raise NotImplementedError(f"no ONNX translation of {target}")
    translation = TRANSLATIONS[target]
    try:
        inspect.signature(translation).bind(*arguments, **keywords)
    except TypeError as error:
        raise NotImplementedError(f"no ONNX translation of {target}: {error}") from None
    return translation(*arguments, **keywords)


def _refuse_unless(is_handled: bool, what: object) -> None:
    if not is_handled:
        raise NotImplementedError(f"no ONNX translation of {what}")


# Layers


def _conv(graph: Graph, layer: nn.Conv2d, x: Value) -> Value:
    if isinstance(layer.padding, str) or layer.padding_mode != "zeros":
        raise NotImplementedError(f"no ONNX translation of the padding of {layer}")
    parameters = [layer.weight] if layer.bias is None else [layer.weight, layer.bias]
    return graph.op(
        "Conv",
        x,
        *parameters,
        kernel_shape=layer.kernel_size,
        strides=layer.stride,
        pads=[*layer.padding, *layer.padding],
        dilations=layer.dilation,
        group=layer.groups,
    )


def _transposed_conv(graph: Graph, layer: nn.ConvTranspose2d, x: Value) -> Value:
    is_plain = layer.padding == layer.output_padding == (0, 0) and layer.dilation == (1, 1)
    _refuse_unless(is_plain and layer.groups == 1 and layer.bias is not None, layer)
    return graph.op(
        "ConvTranspose",
        x,
        layer.weight,
        layer.bias,
        kernel_shape=layer.kernel_size,
        strides=layer.stride,
    )


def _max_pool(graph: Graph, layer: nn.MaxPool2d, x: Value) -> Value:
    # Runtimes differ from PyTorch about the last window under ceil_mode.
    _refuse_unless(not layer.ceil_mode and not layer.return_indices, layer)
    padding = _pair(layer.padding)
    return graph.op(
        "MaxPool",
        x,
        kernel_shape=_pair(layer.kernel_size),
        strides=_pair(layer.stride),
        pads=[*padding, *padding],
        dilations=_pair(layer.dilation),
    )


def _upsample(graph: Graph, layer: nn.Upsample, x: Value) -> Value:
    if layer.mode != "nearest" or layer.scale_factor is None:
        raise NotImplementedError(f"no ONNX translation of {layer}")
    factors = [float(factor) for factor in _pair(layer.scale_factor)]
    _refuse_unless(all(factor.is_integer() for factor in factors), layer)
    return graph.op(
        "Resize",
        x,
        None,
        [1.0, 1.0, *factors],
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def _identity(graph: Graph, layer: nn.Identity, x: Value) -> Value:
    return x


def _pair[Number: (int, float)](value: Number | Sequence[Number]) -> Sequence[Number]:
    """Spell out a layer's setting for height and width."""
    return value if isinstance(value, Sequence) else [value, value]


# The functions that the blocks use


def _silu(graph: Graph, x: Value, inplace: bool = False) -> Value:
    _refuse_unless(not inplace, "an in-place SiLU")
    return graph.silu(x)


def _arithmetic(kind: str) -> Callable[[Graph, Operand, Operand], Value]:
    def translation(graph: Graph, left: Operand, right: Operand) -> Value:
        # Traced tensors are float32, and ONNX converts no whole number to match.
        operands = [float(side) if isinstance(side, int) else side for side in (left, right)]
        return graph.op(kind, *operands)

    return translation


def _cat(graph: Graph, tensors: Sequence[Value], dim: int = 0) -> Value:
    return graph.op("Concat", *tensors, axis=dim)


def _chunk(graph: Graph, x: Value, chunks: int, dim: int = 0) -> list[Value]:
    return graph.split(x, chunks, dim)


def _getitem(graph: Graph, x: Value | Sequence[object], index: Any) -> object:
    """Take an item of a list or a shape, or a slice of a tensor's last dimension."""
    if not isinstance(x, Value):
        _refuse_unless(not isinstance(x[index], str), "a size that varies")
        return x[index]
    match index:
        case (types.EllipsisType(), slice(start=start, stop=stop, step=None)):
            return graph.op("Slice", x, [start or 0], [END if stop is None else stop], [-1])
        case (types.EllipsisType(), slice(start=int(start), stop=None, step=int(step))) if (
            0 <= start < step
        ):
            # Not every reader takes a slice with a step, so this cuts a column out of a table.
            table = _unflatten(graph, x, -1, (-1, step))
            column = graph.op("Slice", table, [start], [start + 1], [-1])
            return graph.op("Reshape", column, [0] * len(_known_shape(x)))
    raise NotImplementedError(f"no ONNX translation of the index {index}")


# The functions that decoding uses


def _elementwise(kind: str) -> Callable[[Graph, Value], Value]:
    return lambda graph, x: graph.op(kind, x)


def _concat(graph: Graph, tensors: Sequence[Value], axis: int) -> Value:
    return _cat(graph, tensors, axis)


def _stack(graph: Graph, tensors: Sequence[Value], dim: int = 0) -> Value:
    return _cat(graph, [graph.op("Unsqueeze", x, [dim]) for x in tensors], dim)


def _float(graph: Graph, x: Value) -> Value:
    return x


def _unflatten(graph: Graph, x: Value, dim: int, sizes: Sequence[int]) -> Value:
    """Split the last dimension, whose size must be known."""
    *leading, last = _known_shape(x)
    if dim != -1 or isinstance(last, str):
        raise NotImplementedError("no ONNX translation of unflatten, but for a fixed last size")
    new_sizes = torch.empty(last).unflatten(0, sizes).shape  # with any -1 worked out
    unchanged = [0] * len(leading)
    reshaped = graph.op("Reshape", x, [*unchanged, *new_sizes])
    return replace(reshaped, shape=[*leading, *new_sizes])


def _softmax(graph: Graph, x: Value, dim: int) -> Value:
    return replace(graph.op("Softmax", x, axis=dim), shape=x.shape)


def _sum(graph: Graph, x: Value, dim: int) -> Value:
    _refuse_unless(isinstance(dim, int), f"a sum over {dim}")
    return graph.op("ReduceSum", x, [dim], keepdims=0)


def _arange(graph: Graph, end: int, *, dtype: torch.dtype, device: str) -> Tensor:
    _refuse_unless(dtype == torch.float32, f"a range of {dtype}")
    return torch.arange(end, dtype=dtype)


def _getattr(graph: Graph, x: Value, name: str) -> Shape | str:
    _refuse_unless(name in ("shape", "device"), f"a tensor's {name}")
    return _known_shape(x) if name == "shape" else "cpu"


def _known_shape(x: Value) -> Shape:
    if x.shape is None:
        raise NotImplementedError("no ONNX translation of code that needs this tensor's shape")
    return x.shape


# FX gives a layer as an instance of its class, a function as itself, and a method by its name.
TRANSLATIONS: dict[object, Callable[..., object]] = {
    nn.Conv2d: _conv,
    nn.ConvTranspose2d: _transposed_conv,
    nn.MaxPool2d: _max_pool,
    nn.Upsample: _upsample,
    nn.Identity: _identity,
    F.silu: _silu,
    operator.add: _arithmetic("Add"),
    operator.sub: _arithmetic("Sub"),
    operator.mul: _arithmetic("Mul"),
    operator.getitem: _getitem,
    torch.cat: _cat,
    torch.concat: _concat,
    torch.stack: _stack,
    torch.tanh: _elementwise("Tanh"),
    torch.cos: _elementwise("Cos"),
    torch.sin: _elementwise("Sin"),
    torch.arange: _arange,
    getattr: _getattr,
    "chunk": _chunk,
    "float": _float,
    "unflatten": _unflatten,
    "softmax": _softmax,
    "sum": _sum,
}
