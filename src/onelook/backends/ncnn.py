"""Read an NCNN folder, and run it on the CPU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from onelook.backends.exported import ExportedBackend, ExportedModel, read_folder_metadata
from onelook.errors import needs_extra, require
from onelook.io import limits
from onelook.io.reading import read_bytes, read_text, read_yaml
from onelook.machine import cores
from onelook.structures.boxes import Array

GRAPH = "model.ncnn.param"
WEIGHTS = "model.ncnn.bin"


def open_ncnn(folder: Path, full_precision: bool) -> ExportedBackend:
    metadata = read_folder_metadata(folder)
    # The graph does not state its input's size, and its anchors fit only the one it was made for.
    sides = [int(side) for side in read_yaml(folder / "metadata.yaml").get("imgsz", [])]
    require(len(sides) == 2, f"{folder}: its metadata.yaml needs `imgsz`. Export it again.")
    model = ExportedModel(folder, metadata, [1, 3, *sides], np.dtype(np.float32))
    return ExportedBackend(NcnnSession(folder, full_precision), model)


class NcnnSession:
    name = "ncnn"
    workers = 2

    def __init__(self, folder: Path, full_precision: bool) -> None:
        with needs_extra("ncnn", "An NCNN model"):
            import ncnn
        self._to_mat = ncnn.Mat
        self._net = ncnn.Net()
        self._net.opt.num_threads = cores()
        self._net.opt.use_vulkan_compute = False
        if full_precision:
            for switch in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
                setattr(self._net.opt, f"use_{switch}", False)

        read_bytes(folder / WEIGHTS, limits.CHECKPOINT_BYTES)  # for a message if it is missing
        has_failed = self._net.load_param_mem(read_text(folder / GRAPH))
        has_failed = has_failed or self._net.load_model(str(folder / WEIGHTS))
        require(not has_failed, f"{folder}: cannot read it as NCNN. It is damaged or cut short.")

    def run(self, inputs: Sequence[Array], bulk: bool) -> list[Array]:
        (image,) = inputs[0]  # NCNN's tensors have no batch
        outputs = []
        with self._net.create_extractor() as extractor:
            extractor.input(self._net.input_names()[0], self._to_mat(image).clone())
            for name in sorted(self._net.output_names()):
                has_failed, values = extractor.extract(name)
                if has_failed:
                    raise RuntimeError(f"NCNN could not compute {name}")
                outputs.append(np.array(values)[None])
        return outputs
