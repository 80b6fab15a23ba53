"""A linear layer in 8 bits."""

import math
from collections.abc import Mapping

import torch
from torch import nn

from langchain_throw.runtime.kernels import int8_kernel, row_peaks
from langchain_throw.runtime.stored_weights import Quantized, StoredWeights

_ROTATION_SIZE = 64
_PIECE_ROWS = 1024


class Int8Linear(nn.Module):
    """Integer arithmetic, with a scale for each output channel and for each token.

    A few input channels of a language model are far larger than the rest and would use up the
    integer range. Rotating inputs and weights alike spreads them out and leaves the product as is.
    """

    @staticmethod
    def is_available() -> bool:
        return int8_kernel() is not None

    def __init__(self, linears: Mapping[str, nn.Linear], stored: StoredWeights | None) -> None:
        """Several layers give their outputs side by side, and must have one input."""
        super().__init__()
        first, *_ = linears.values()
        self._rotation = _hadamard(math.gcd(first.in_features, _ROTATION_SIZE))
        biases = [each.bias.detach() for each in linears.values() if each.bias is not None]
        self._bias = torch.cat(biases).float() if biases else None
        parts = [self._read_or_quantize(name, each, stored) for name, each in linears.items()]
        integers, scales = map(torch.cat, zip(*parts, strict=True)) if parts[1:] else parts[0]
        kernel = int8_kernel()
        assert kernel
        self._multiply = kernel(integers, scales)

    def _read_or_quantize(
        self, name: str, linear: nn.Linear, stored: StoredWeights | None
    ) -> Quantized:
        if (quantized := stored.read(name) if stored else None) is None:
            quantized = self._quantize(linear)
            if stored:
                stored.write(name, quantized)
        return quantized

    def _quantize(self, linear: nn.Linear) -> Quantized:
        # In pieces: a copy of a large vocabulary's weights in float32 would set the peak memory.
        integers, scales = torch.empty_like(linear.weight, dtype=torch.int8), []
        pieces = zip(linear.weight.split(_PIECE_ROWS), integers.split(_PIECE_ROWS), strict=True)
        for weights, out in pieces:
            rotated = self._rotate(weights.float())
            scales.append(row_peaks(rotated).double() / 127)
            out.copy_(rotated.mul_(scales[-1].float().reciprocal()).round_())
        return integers, torch.cat(scales)[:, 0]

    def _rotate(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(rows.shape)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = self._multiply(self._rotate(inputs))
        return outputs if self._bias is None else outputs.add_(self._bias)


def _hadamard(size: int) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
