"""How much a device can hold."""

import torch
from torch import Tensor, nn

from onelook.machine import memory
from onelook.models.yolov8 import YOLOv8

PROBE_SIDE = 64  # px: activations grow with the number of pixels, so a tiny image measures them
FLOAT_BYTES = 4


def device_memory(device: torch.device, processes: int) -> int:
    """Return the bytes that one of this machine's training processes may count on."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        return int(min(free, total * torch.cuda.get_per_process_memory_fraction(device)))
    return memory() // processes


def largest_batch(model: YOLOv8, imgsz: int, dtype: torch.dtype, budget_bytes: float) -> int:
    """Estimate how many images fit a step, from what the backward pass keeps."""
    # A convolution's output is kept again after batch norm and SiLU, and is often concatenated.
    activations = 4.5 * _convolution_outputs(model) * (imgsz / PROBE_SIDE) ** 2
    anchors = sum((imgsz / stride) ** 2 for stride in model.spec.strides)
    scores = 5 * anchors * model.spec.num_classes  # the class loss keeps five such tensors
    bytes_per_image = activations * dtype.itemsize + scores * FLOAT_BYTES

    parameters = sum(parameter.numel() for parameter in model.parameters())
    fixed_bytes = 8 * parameters * FLOAT_BYTES  # weights, gradients, optimizer and EMA
    return max(1, int((budget_bytes - fixed_bytes) / bytes_per_image))


@torch.no_grad()
def _convolution_outputs(model: YOLOv8) -> int:
    """Count the numbers that the convolutions put out for one image of PROBE_SIDE."""
    sizes: list[int] = []

    def record(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
        sizes.append(output.numel())

    convolutions = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    hooks = [layer.register_forward_hook(record) for layer in convolutions]
    model.eval()(torch.zeros(1, 3, PROBE_SIDE, PROBE_SIDE))
    for hook in hooks:
        hook.remove()
    return sum(sizes)
