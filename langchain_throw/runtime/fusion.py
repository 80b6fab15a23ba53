"""Let a stock model's layers that read one input share one matrix product."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import nn

_INPUTS = {"q_proj": "qkv", "k_proj": "qkv", "v_proj": "qkv", "gate_proj": "mlp", "up_proj": "mlp"}


def linears_by_input(model: nn.Module) -> list[list[str]]:
    """The names of all linear layers. Those of a group all have a bias, or none has."""
    groups = defaultdict(list)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear):
            parent, _, own = name.rpartition(".")
            groups[parent, _INPUTS.get(own, own), layer.bias is None].append(name)
    return list(groups.values())


def split_outputs(fused: nn.Module, widths: Sequence[int]) -> list[nn.Module]:
    """A layer for each part of the fused layer's output."""
    if len(widths) == 1:
        return [fused]
    waiting: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
    return [_Part(fused, widths, index, waiting) for index in range(len(widths))]


class _Part(nn.Module):
    """The first part called computes them all. The others take theirs if the input matches."""

    def __init__(
        self,
        fused: nn.Module,
        widths: Sequence[int],
        index: int,
        waiting: dict[int, tuple[torch.Tensor, torch.Tensor]],
    ) -> None:
        super().__init__()
        self._fused, self._widths, self._index, self._waiting = fused, widths, index, waiting

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        source, output = self._waiting.pop(self._index, (None, inputs))
        if source is inputs:
            return output
        outputs = dict(enumerate(self._fused(inputs).split(self._widths, -1)))
        output = outputs.pop(self._index)
        self._waiting.update({index: (inputs, each) for index, each in outputs.items()})
        return output
