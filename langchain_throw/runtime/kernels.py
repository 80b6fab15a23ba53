"""Products with int8 weights, on the kernels that torch has for each kind of CPU.

Each is built from the integers and a scale for each of their rows. It takes inputs in float32,
and may overwrite them.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit inputs would overflow.
_INPUT_LEVELS = 63


class Fbgemm:
    """For x86. torch means to remove these operators, but its others are far slower on AVX2."""

    @staticmethod
    def is_available() -> bool:
        operators = "linear_prepack", "linear_with_input_q_dq_qweight_dq_output_fp32"
        makers = "_make_per_channel_quantized_tensor", "qint8"
        return all(hasattr(torch, name) for name in makers) and has_fbgemm(*operators)

    def __init__(self, integers: torch.Tensor, scales: torch.Tensor) -> None:
        zeros = torch.zeros_like(scales, dtype=torch.long)
        weight = torch._make_per_channel_quantized_tensor(integers, scales, zeros, 0)
        self._packed = torch.ops.quantized.linear_prepack(weight, None)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        peaks = row_peaks(inputs)
        return torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(
            inputs.div_(peaks), 1 / _INPUT_LEVELS, _INPUT_LEVELS + 1, self._packed
        ).mul_(peaks)


class Kleidi:
    """For Arm, where torch's integer kernel takes 4-bit weights. Each half of ours gets a row."""

    @staticmethod
    def is_available() -> bool:
        # Without either, the operator falls back to a plain loop.
        has_dot_product = bool(torch.cpu.get_capabilities().get("dot"))
        return has_dot_product and torch.backends.kleidiai.is_available()

    def __init__(self, integers: torch.Tensor, scales: torch.Tensor) -> None:
        unsigned, scales = integers.view(torch.uint8) ^ 128, scales.float()
        halves = torch.cat([unsigned >> 4, unsigned & 15])
        outputs, inputs = halves.shape
        self._sizes = inputs, inputs, outputs
        pairs = halves[:, 1::2] << 4 | halves[:, ::2]
        self._packed = torch.ops.aten._dyn_quant_pack_4bit_weight(
            pairs, torch.cat([16 * scales, scales]), None, *self._sizes
        )
        # The kernel takes 8 from each half, and so 136 from a weight to which we added 128.
        self._shortfalls = 8 * scales

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        halves = torch.ops.aten._dyn_quant_matmul_4bit(rows, self._packed, *self._sizes)
        outputs = torch.add(*halves.chunk(2, 1)).addr_(rows.sum(1), self._shortfalls)
        return outputs.view(*inputs.shape[:-1], -1)


def int8_kernel() -> type[Fbgemm | Kleidi] | None:
    return Fbgemm if Fbgemm.is_available() else Kleidi if Kleidi.is_available() else None


def row_peaks(rows: torch.Tensor) -> torch.Tensor:
    return rows.abs().amax(-1, keepdim=True).clamp_min_(1e-12)


def has_fbgemm(*operators: str) -> bool:
    """torch lists it on Arm too, where it narrows inputs to 16 bits and crashes a Neoverse N1."""
    if not torch.cpu.get_capabilities().get("avx2"):
        return False
    engines = getattr(getattr(torch.backends, "quantized", None), "supported_engines", ())
    return "fbgemm" in engines and all(hasattr(torch.ops.quantized, name) for name in operators)


@contextmanager
def fbgemm_engine() -> Iterator[None]:
    """torch's default engine hands some CPUs' weights to oneDNN, which lacks our int8 operator."""
    if not has_fbgemm():  # As on a Mac, where the engine is "none" and cannot be set to that.
        yield
        return
    quantized = torch.backends.quantized
    engine = quantized.engine
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*quantize_per_channel")
        try:
            quantized.engine = "fbgemm"
            yield
        finally:
            quantized.engine = "fbgemm" if engine == "none" else engine
