"""How much a device can hold."""

import torch
from torch import Tensor, nn

from onelook.machine import memory
from onelook.models.yolov8 import YOLOv8

PROBE = 64  # px; activations grow with the number of pixels, so a tiny image measures them


def device_memory(device: torch.device, local_ranks: int) -> int:
    """Bytes that this process may count on."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        return int(min(free, total * torch.cuda.get_per_process_memory_fraction(device)))
    return memory() // local_ranks


def largest_batch(network: YOLOv8, imgsz: int, dtype: torch.dtype, budget: float) -> int:
    """An estimate, from what the backward pass keeps."""
    outputs: list[int] = []

    def count(_module: nn.Module, _inputs: object, output: Tensor) -> None:
        outputs.append(output.numel())

    hooks = [
        module.register_forward_hook(count)
        for module in network.modules()
        if isinstance(module, nn.Conv2d)
    ]
    with torch.no_grad():
        network.eval()(torch.zeros(1, 3, PROBE, PROBE))
    for hook in hooks:
        hook.remove()
    # Each convolution's output is kept three times (also after batch norm and SiLU), and often concatenated.
    activations = 4.5 * sum(outputs) * (imgsz / PROBE) ** 2 * dtype.itemsize
    anchors = sum((imgsz / stride) ** 2 for stride in network.spec.strides)
    per_image = activations + 5 * 4 * anchors * network.spec.num_classes
    fixed = (
        8 * 4 * sum(value.numel() for value in network.parameters())
    )  # weights, gradients, optimiser, EMA
    return max(1, int((budget - fixed) / per_image))
