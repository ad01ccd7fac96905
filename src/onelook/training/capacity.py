"""How much a device can hold, and how fast it trains."""

import copy
import time

import torch
from torch import Tensor, nn

from onelook.backends.devices import free_memory, memory_format
from onelook.machine import memory
from onelook.models.yolov8 import YOLOv8
from onelook.tasks import task_of

PROBE_SIDE = 64  # px: activations grow with the number of pixels, so a tiny image measures them
FLOAT_BYTES = 4
NETWORK_SHARE = 0.7  # of a run's time, about, that the forward and backward passes take


def device_memory(device: torch.device, processes: int) -> int:
    """Return the bytes that one of this machine's training processes may count on."""
    if device.type == "cuda":
        torch.cuda.empty_cache()  # what an earlier run in this process has left
        return free_memory(device)
    return memory() // processes


def largest_batch(
    model: YOLOv8, imgsz: int, dtype: torch.dtype, boxes_per_image: float, budget_bytes: float
) -> int:
    """Estimate how many images fit a step, from what the backward pass keeps."""
    # A convolution's output is kept again after batch norm and SiLU, and is often concatenated.
    activations = 4.5 * _convolution_outputs(model) * (imgsz / PROBE_SIDE) ** 2
    anchors = sum((imgsz / stride) ** 2 for stride in model.spec.strides)
    scores = 5 * anchors * model.spec.num_classes  # the class loss keeps five such tensors
    bytes_per_image = activations * dtype.itemsize + scores * FLOAT_BYTES
    bytes_per_image += boxes_per_image * task_of(model.spec).bytes_per_object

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


def images_per_second(
    model: YOLOv8, imgsz: int, dtype: torch.dtype, device: torch.device, batch_size: int
) -> float:
    """Estimate the speed of training, from a few passes through a copy of the model."""
    layout = memory_format(device)
    probe = copy.deepcopy(model).train().to(device, dtype).to(memory_format=layout)
    images = torch.zeros(batch_size, 3, imgsz, imgsz, dtype=dtype, device=device)
    images = images.contiguous(memory_format=layout)
    seconds = []
    for _ in range(3):  # the first pass pays for setting up
        start = time.perf_counter()
        output = probe(images)
        outputs = (output.box_logits, output.class_logits, output.extras, output.prototypes)
        torch.stack([values.sum() for values in outputs if values is not None]).sum().backward()
        probe.get_parameter("backbone.stem.conv.weight").sum().item()  # waits for the device
        seconds.append(time.perf_counter() - start)
    return NETWORK_SHARE * batch_size / min(seconds)
