"""Fast matrix products on a CPU.

`F.linear` repacks its weights on every call, which dominates at the few rows of a decode step.
These layers pack once, through torch's private operators, and each is chosen only where its
operators exist.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import torch
from torch import nn
from torch.nn.functional import pad

from langchain_throw.errors import InputError
from langchain_throw.runtime.fusion import linears_by_input, split_outputs
from langchain_throw.runtime.int8 import Int8Linear
from langchain_throw.runtime.kernels import fbgemm_engine, has_fbgemm
from langchain_throw.runtime.memory import release_cached_memory
from langchain_throw.runtime.stored_weights import StoredWeights

# oneDNN and torch each keep a compiled kernel for the last 1,024 shapes, and attention brings new
# shapes until that is a gigabyte. One question needs about a hundred. These are read on first use.
for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_cache, "256")

_EXACT_ROWS = 16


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
        return has_fbgemm("linear_prepack_fp16", "linear_dynamic_fp16")

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        bias = None if linear.bias is None else linear.bias.detach().to(torch.float32, copy=True)
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.float(), bias)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(inputs, self._packed)


def _packed(linear: nn.Linear, dtype: str) -> nn.Module:
    if dtype == "bfloat16" and Bfloat16Linear.is_available():
        return Bfloat16Linear(linear)
    # float16 holds a 16-bit checkpoint's weights to within 3e-8; it would round float32 ones.
    if dtype == "float32" and linear.weight.element_size() == 2 and HalfWeightLinear.is_available():
        return HalfWeightLinear(linear)
    return linear


def pack_linears(model: nn.Module, dtype: str, stored: StoredWeights | None = None) -> None:
    """Replace the linear layers a few at a time, so that the weights are never held twice."""
    if dtype == "int8" and not Int8Linear.is_available():
        raise InputError(
            "dtype='int8' needs an x86 CPU with AVX2 and a torch with quantized operators, or an "
            "Arm CPU with dot products and a torch with KleidiAI. Leave dtype unset."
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

    with fbgemm_engine(), ThreadPoolExecutor(min(4, torch.get_num_threads())) as pool:
        list(pool.map(pack, linears_by_input(model)))
    if stored:
        stored.mark_complete()
