"""A stock transformers model that reads and extends many sequences in one pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from langchain_throw.runtime.attention import TREE_ATTENTION, Feed, TreeBatch
from langchain_throw.runtime.checkpoints import fingerprint
from langchain_throw.runtime.linears import pack_linears


@dataclass(frozen=True)
class States:
    """Hidden states, one row for each token that was computed."""

    rows: list[list[int]]
    """Each feed's rows, in the order of the feeds."""
    final: torch.Tensor
    layers: dict[int, torch.Tensor]
    """The state after each layer asked for, numbered from 1 as in transformers' `hidden_states`."""


class TreeModel:
    def __init__(self, model: Any, device: torch.device, dtype: str) -> None:
        """Take over a language model or its backbone; it cannot be called directly afterwards."""
        self.device = device
        self.dtype = dtype
        self.fingerprint = fingerprint(model)
        self._state_dtype = torch.float32 if dtype == "int8" else getattr(torch, dtype)
        model.eval().requires_grad_(False)
        model.set_attn_implementation(TREE_ATTENTION)
        if device.type == "cpu":
            pack_linears(model, dtype)
        # Parameters only: rotary frequencies are buffers, and must stay in float32.
        for parameter in model.parameters():
            parameter.data = parameter.data.to(device, self._state_dtype)
        self._model = model.to(device)
        for number, layer in enumerate(model.base_model.layers, start=1):
            layer.register_forward_hook(partial(_keep_state, number), with_kwargs=True)

    @torch.inference_mode()
    def forward(self, feeds: Sequence[Feed], layers: Iterable[int] = ()) -> States:
        """Append each feed's tokens to its sequence."""
        batch = TreeBatch(feeds, layers, self.device, self._state_dtype)
        tokens, positions = torch.tensor([[batch.tokens], [batch.positions]], device=self.device)
        output = self._model.base_model(
            input_ids=tokens, position_ids=positions, use_cache=False, tree_batch=batch
        )
        rows = [batch.rows_of[sequence] for sequence, _ in feeds]
        return States(rows, output.last_hidden_state[0], batch.layer_states)

    @torch.inference_mode()
    def logits(self, final_states: torch.Tensor) -> torch.Tensor:
        return self._model.lm_head(final_states).float()


def _keep_state(
    number: int, module: Any, args: Any, kwargs: dict[str, Any], output: torch.Tensor
) -> None:
    if number in (batch := kwargs["tree_batch"]).kept_layers:
        batch.layer_states[number] = output[0]
