"""Which device runs PyTorch, and in what precision."""

import re

import torch

from onelook.errors import require


def pick_device(name: str) -> torch.device:
    """`auto`, `cpu`, `mps`, `cuda`, `cuda:1`, or a GPU's number."""
    if name == "auto":
        name = (
            "cuda"
            if torch.cuda.is_available()
            else "mps"
            if torch.backends.mps.is_available()
            else "cpu"
        )
    if name == "mps":
        require(
            torch.backends.mps.is_available(), "There is no Apple GPU here. Use the device cpu."
        )
    if name in ("cpu", "mps"):
        return torch.device(name)
    require(
        re.fullmatch(r"cuda|(cuda:)?\d+", name),
        f"There is no device '{name}'. Use cpu, cuda, mps or a number.",
    )
    index, count = int(name.removeprefix("cuda").removeprefix(":") or 0), torch.cuda.device_count()
    require(
        index < count,
        f"There is no CUDA device {index}: PyTorch finds {count}. Use the device cpu.",
    )
    return torch.device("cuda", index)


def training_dtype(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware computes in it; emulated, it is slower than float32."""
    if device.type == "cuda":
        return (
            torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
        )
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
