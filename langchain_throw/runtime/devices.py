"""Choose a device, and a number format that is fast on it."""

import torch

from langchain_throw.errors import InputError
from langchain_throw.runtime.int8 import Int8Linear
from langchain_throw.runtime.linears import Bfloat16Linear


def choose_device(name: str | None) -> torch.device:
    available = ["cpu"]
    if torch.backends.mps.is_available():
        available += ["mps"]
    available += [f"cuda:{index}" for index in reversed(range(torch.cuda.device_count()))]
    if name is None:
        return torch.device(available[-1])
    if name not in available and f"{name}:0" not in available:
        raise InputError(f"There is no device {name!r} here. Use one of {sorted(available)}.")
    return torch.device("cuda:0" if name == "cuda" else name)


def choose_dtype(name: str | None, device: torch.device, *, suits_int8: bool = False) -> str:
    if name == "int8" and device.type != "cpu":
        raise InputError("dtype='int8' runs on a CPU only. Set device='cpu' or leave dtype unset.")
    if not name and suits_int8 and device.type == "cpu" and Int8Linear.is_available():
        return "int8"
    if name or _has_fast_bfloat16(device):
        return name or "bfloat16"
    # An older GPU is fast in float16, and would need twice the memory in float32.
    return "float32" if device.type == "cpu" else "float16"


def cheap_rows(device: torch.device, dtype: str) -> int:
    """Up to about this many rows, a pass waits on reading the weights and not on arithmetic."""
    if device.type != "cpu":
        return 128 if device.type == "cuda" else 16
    return 16 if dtype == "bfloat16" and _has_fast_bfloat16(device) else 6


def row_cost(device: torch.device) -> float:
    """About what one of the cheap rows adds to a pass, as a share of what a right guess saves."""
    return 0.03 if device.type == "cuda" else 0.2


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    # Emulated bfloat16 is several times slower than float32. The hardware must have it, and
    # neither ATEN_CPU_CAPABILITY nor ONEDNN_MAX_CPU_ISA may have switched it off.
    return (
        bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and Bfloat16Linear.is_available()
    )
