"""Fast matrix products on a CPU.

`F.linear` repacks its weights on every call, which dominates at the few rows of a decode step.
These layers pack once. They are the only users of torch's private operators, and each is chosen
only where its operators exist.
"""

import math
import os
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import cast

import torch
from torch import nn
from torch.nn.functional import pad

from langchain_throw.errors import InputError
from langchain_throw.runtime.fusion import linears_by_input, split_outputs
from langchain_throw.runtime.memory import release_cached_memory
from langchain_throw.runtime.stored_weights import Quantized, StoredWeights

# oneDNN and torch each keep a compiled kernel for the last 1,024 shapes, and attention brings new
# shapes until that is a gigabyte. One question needs about a hundred. These are read on first use.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "256")

_ROTATION_SIZE = 64
# Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit inputs would overflow.
_INPUT_LEVELS = 63
_EXACT_ROWS = 16
_PIECE_ROWS = 1024


def _has_fbgemm(*operators: str) -> bool:
    engines = getattr(getattr(torch.backends, "quantized", None), "supported_engines", ())
    return "fbgemm" in engines and all(hasattr(torch.ops.quantized, name) for name in operators)


def _float_bias(linear: nn.Linear) -> torch.Tensor | None:
    return None if linear.bias is None else linear.bias.detach().to(torch.float32, copy=True)


class Bfloat16Linear(nn.Module):
    """oneDNN's packed layout, for CPUs with bfloat16 instructions."""

    @staticmethod
    def is_available() -> bool:
        mkldnn = torch.ops.mkldnn
        operators = ("_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported")
        return all(hasattr(mkldnn, name) for name in operators) and bool(
            mkldnn._is_mkldnn_bf16_supported()
        )

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.bfloat16(), 8)
        self._bias = None if linear.bias is None else linear.bias.detach().bfloat16()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.shape[-2] if inputs.dim() > 1 else 1
        if spare := -rows % row_multiple(rows):
            return self(pad(inputs, (0, 0, 0, spare)))[..., :rows, :]
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self._bias, "none", [], "")


def row_multiple(rows: int) -> int:
    """oneDNN compiles and keeps a kernel for each shape, and batches come in thousands of sizes.

    Rounding the larger ones up to three significant bits leaves a few dozen.
    """
    return 1 if rows <= _EXACT_ROWS else 1 << (rows.bit_length() - 3)


class HalfWeightLinear(nn.Module):
    """float32 arithmetic on weights kept in 16 bits: half the memory to hold and to read."""

    @staticmethod
    def is_available() -> bool:
        return _has_fbgemm("linear_prepack_fp16", "linear_dynamic_fp16")

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.quantized.linear_prepack_fp16(
            linear.weight.float(), _float_bias(linear)
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)


class Int8Linear(nn.Module):
    """Integer arithmetic, with a scale for each output channel and for each token.

    A few input channels of a language model are far larger than the rest and would use up the
    integer range. Rotating inputs and weights alike spreads them out and leaves the product as is.
    """

    @staticmethod
    def is_available() -> bool:
        operators = "linear_prepack", "linear_with_input_q_dq_qweight_dq_output_fp32"
        makers = "quantize_per_channel", "_make_per_channel_quantized_tensor", "qint8"
        # torch has announced the removal of its quantized tensors.
        can_quantize = all(hasattr(torch, name) for name in makers)
        has_avx2 = bool(torch.cpu.get_capabilities().get("avx2"))
        return can_quantize and has_avx2 and _has_fbgemm(*operators)

    def __init__(self, linears: Mapping[str, nn.Linear], stored: StoredWeights | None) -> None:
        """Several layers give their outputs side by side, and must have one input."""
        super().__init__()
        first, *_ = linears.values()
        self._rotation = _hadamard(math.gcd(first.in_features, _ROTATION_SIZE))
        biases = [bias for each in linears.values() if (bias := _float_bias(each)) is not None]
        self._bias = torch.cat(biases) if biases else None
        parts = [self._read_or_quantize(name, each, stored) for name, each in linears.items()]
        integers, scales = map(torch.cat, zip(*parts, strict=True)) if parts[1:] else parts[0]
        zeros = torch.zeros_like(scales, dtype=torch.long)
        weight = torch._make_per_channel_quantized_tensor(integers, scales, zeros, 0)
        self._packed = torch.ops.quantized.linear_prepack(weight, None)

    def _read_or_quantize(
        self, name: str, linear: nn.Linear, stored: StoredWeights | None
    ) -> Quantized:
        if (quantized := stored.read(name) if stored else None) is None:
            quantized = self._quantize(linear)
            if stored:
                stored.write(name, quantized)
        return quantized

    def _quantize(self, linear: nn.Linear) -> Quantized:
        # In place and in pieces: copies of a large vocabulary's weights would set the peak memory.
        weight = linear.weight.to(torch.float32, copy=True)
        peaks = [_row_peaks(rows.copy_(self._rotate(rows))) for rows in weight.split(_PIECE_ROWS)]
        scales = torch.cat(peaks)[:, 0].double() / 127
        zeros = torch.zeros_like(scales, dtype=torch.long)
        return torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8).int_repr(), scales

    def _rotate(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(rows.shape)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rotated = self._rotate(inputs)
        peaks = _row_peaks(rotated)
        outputs = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(
            rotated.div_(peaks), 1 / _INPUT_LEVELS, _INPUT_LEVELS + 1, self._packed
        ).mul_(peaks)
        return outputs if self._bias is None else outputs.add_(self._bias)


def _row_peaks(rows: torch.Tensor) -> torch.Tensor:
    return rows.abs().amax(-1, keepdim=True).clamp_min_(1e-12)


def _hadamard(size: int) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def _packed(linear: nn.Linear, dtype: str) -> nn.Module:
    if dtype == "bfloat16" and Bfloat16Linear.is_available():
        return Bfloat16Linear(linear)
    # float16 holds a 16-bit checkpoint's weights to within 3e-8; it would round float32 ones.
    if dtype == "float32" and linear.weight.element_size() == 2 and HalfWeightLinear.is_available():
        return HalfWeightLinear(linear)
    return linear


@contextmanager
def _fbgemm_engine() -> Iterator[None]:
    """torch's default engine hands some CPUs' weights to oneDNN, which lacks our int8 operator."""
    if not _has_fbgemm():  # As on a Mac, where the engine is "none" and cannot be set to that.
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


def pack_linears(model: nn.Module, dtype: str, stored: StoredWeights | None = None) -> None:
    """Replace the linear layers a few at a time, so that the weights are never held twice."""
    if dtype == "int8" and not Int8Linear.is_available():
        raise InputError(
            "dtype='int8' needs an x86 CPU with AVX2, and a torch that has quantized "
            "operators. Leave dtype unset."
        )

    is_quantizing = dtype == "int8" and not (stored and stored.is_complete)

    def pack(names: list[str]) -> None:
        linears = {name: cast(nn.Linear, model.get_submodule(name)) for name in names}
        if dtype == "int8":
            widths = [linear.out_features for linear in linears.values()]
            layers = split_outputs(Int8Linear(linears, stored), widths)
        else:
            layers = [_packed(linear, dtype) for linear in linears.values()]
        for name, layer in zip(names, layers, strict=True):
            model.set_submodule(name, layer)
        if is_quantizing:  # Its freed copies in float32 would otherwise set the peak.
            release_cached_memory()

    with _fbgemm_engine(), ThreadPoolExecutor(min(4, torch.get_num_threads())) as pool:
        list(pool.map(pack, linears_by_input(model)))
    if stored:
        stored.mark_complete()
