"""Which device runs PyTorch, in what precision and layout, and on which thread."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from onelook.console import note
from onelook.errors import InputError, needs_extra, require
from onelook.machine import has_nvidia_gpu

INSTALL_HINT = "https://pytorch.org/get-started has the command for a build that fits your GPU."
# Turing cards without tensor cores. Their float16 convolutions are known to give NaN.
BAD_AT_FLOAT16 = re.compile(r"GTX 16\d\d|\bMX[45]50|\bT(400|500|550|600|1000|1200|2000)\b")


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
    if index >= count and (count or not has_nvidia_gpu()):
        raise InputError(
            f"There is no CUDA device {index}: PyTorch finds {count}. Use the device cpu."
        )
    fault = _cuda_fault(index)
    require(not fault, f"{fault} {INSTALL_HINT}")
    return torch.device("cuda", index)


def can_use_cuda() -> bool:
    """Tell whether PyTorch works on the first GPU. If there is one and it does not, say why."""
    if not (torch.cuda.is_available() or has_nvidia_gpu()):
        return False
    fault = _cuda_fault(0)
    if fault:
        note(f"The CPU is used. {fault} {INSTALL_HINT}")
    return not fault


def _fastest_device() -> str:
    if can_use_cuda():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def _cuda_fault(index: int) -> str | None:
    """Try a kernel. `is_available` is also true for a card that this build has no kernels for."""
    if not torch.backends.cuda.is_built():
        return "There is an NVIDIA GPU, but this PyTorch was built for CPUs only."
    try:
        torch.ones(1, device=torch.device("cuda", index)).add_(1).item()
    except RuntimeError as error:
        if "forked subprocess" in str(error):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"PyTorch {torch.__version__} cannot run on GPU {index} ({cause})."
    return None


def require_triton(device: torch.device) -> None:
    """Raise unless Triton works on this device. It builds a little C code of its own."""
    is_supported = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    require(is_supported, "triton needs an NVIDIA GPU, from the Ampere generation on.")
    with needs_extra("triton", "A Triton kernel"):
        from triton.runtime import driver
    try:
        driver.active.get_current_target()
    except Exception as error:  # from the compiler, the cache folder or the driver
        remedy = "It needs a C compiler, Python's headers and a cache folder that it can write to."
        raise InputError(f"Triton cannot run here ({error}). {remedy}") from error


def free_memory(device: torch.device) -> int:
    """Return the bytes that PyTorch can still take from an NVIDIA GPU, within any cap."""
    free, total = torch.cuda.mem_get_info(device)
    cap = total * torch.cuda.get_per_process_memory_fraction(device)
    return int(min(free, cap - torch.cuda.memory_reserved(device)))


def training_dtype(device: torch.device) -> torch.dtype:
    """Choose half precision where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
        return torch.bfloat16 if has_bfloat16 else prediction_dtype(device)
    may_use_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"  # a variable can forbid it
    if device.type == "cpu" and may_use_avx512 and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def prediction_dtype(device: torch.device) -> torch.dtype:
    """Choose float16 on a GPU that has tensor cores for it."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (7, 0):
        return torch.float32
    is_bad = BAD_AT_FLOAT16.search(torch.cuda.get_device_name(device))
    return torch.float32 if is_bad else torch.float16


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is the faster layout, but on Apple GPUs it has given wrong gradients."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


@cache
def device_thread(device: torch.device) -> ThreadPoolExecutor:
    """Return the one thread that runs predictions on a GPU, for as long as the process lives.

    Apple's backend crashes if two threads use it at once. cuDNN keeps its tuned kernels for each
    thread, and would tune again in every new one.
    """
    if device.type == "cuda":
        return ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device,))
    return ThreadPoolExecutor(1)
