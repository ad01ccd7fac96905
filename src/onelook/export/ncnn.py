"""Write an NCNN folder with float16 weights, through NCNN's own converter, PNNX."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onelook.backends.ncnn import GRAPH, WEIGHTS
from onelook.errors import needs_extra, require
from onelook.export.folder import start_folder
from onelook.models.spec import Metadata
from onelook.structures.boxes import Array


def write_ncnn(folder: Path, static_graph: bytes, metadata: Metadata) -> None:
    with needs_extra("ncnn", "Export to NCNN"):
        import pnnx

    start_folder(folder, metadata)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # it writes many other files too
        onnx.save(_for_pnnx(static_graph), Path(scratch, "model.onnx"))
        result = subprocess.run(
            [pnnx.EXEC_PATH, "model.onnx", "fp16=1"], cwd=scratch, capture_output=True, text=True
        )
        last_line = result.stderr.strip().rpartition("\n")[2]
        require(not result.returncode, f"PNNX could not convert the model ({last_line}).")
        for name in (GRAPH, WEIGHTS):
            Path(scratch, name).rename(folder / name)


def _for_pnnx(graph: bytes) -> onnx.ModelProto:
    """Rewrite the two kinds of node that PNNX would misread."""
    model = onnx.shape_inference.infer_shapes(graph)
    shapes = {value.name: value.type.tensor_type.shape.dim for value in model.graph.value_info}
    constants = {constant.name: constant for constant in model.graph.initializer}

    def constant(name: str, values: Array) -> str:
        model.graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    nodes = []
    for node in model.graph.node:
        if node.op_type == "Split":  # ONNX implies equal parts, but PNNX has to be told
            (axis,) = (attribute.i for attribute in node.attribute)
            sizes = np.array([shapes[part][axis].dim_value for part in node.output], np.int64)
            node.input.append(constant(f"{node.name}_sizes", sizes))
        elif node.op_type == "ReduceSum":  # PNNX loses a sum's axis, but not a mean's
            values, axes = node.input
            (axis,) = numpy_helper.to_array(constants[axes]).tolist()
            count = np.array(shapes[values][axis].dim_value, np.float32)
            mean = f"{node.name}_mean"
            nodes.append(helper.make_node("ReduceMean", [values], [mean], axes=[axis], keepdims=0))
            node = helper.make_node(
                "Mul", [mean, constant(f"{node.name}_count", count)], node.output
            )
        nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model
