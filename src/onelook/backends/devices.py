"""Which device runs PyTorch, and in what precision."""

import re

import torch

from onelook.errors import InputError, require


def pick_device(name: str) -> torch.device:
    """Find the device for `auto`, `cpu`, `mps`, `cuda`, `cuda:1` or a GPU's number."""
    if name == "auto":
        name = _fastest_device()
    if name == "cpu":
        return torch.device("cpu")
    if name == "mps":
        has_mps = torch.backends.mps.is_available()
        require(has_mps, "There is no Apple GPU here. Use the device cpu.")
        return torch.device("mps")

    match = re.fullmatch(r"cuda|(?:cuda:)?(?P<index>\d+)", name)
    if not match:
        raise InputError(f"There is no device '{name}'. Use cpu, cuda, mps or a number.")
    index = int(match["index"] or 0)
    count = torch.cuda.device_count()
    require(
        index < count,
        f"There is no CUDA device {index}: PyTorch finds {count}. Use the device cpu.",
    )
    return torch.device("cuda", index)


def _fastest_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def training_dtype(device: torch.device) -> torch.dtype:
    """Choose half precision where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
