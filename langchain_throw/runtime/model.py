"""A stock transformers model that reads and extends many sequences in one pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from langchain_throw.runtime.attention import TREE_ATTENTION, Pass
from langchain_throw.runtime.batch import Drafts, Feed, Guess, Place, TreeBatch
from langchain_throw.runtime.cache import CachedSequence
from langchain_throw.runtime.checkpoints import fingerprint
from langchain_throw.runtime.graphs import GraphedForward
from langchain_throw.runtime.linears import pack_linears
from langchain_throw.runtime.memory import release_cached_memory
from langchain_throw.runtime.stored_weights import StoredWeights


@dataclass(frozen=True)
class States:
    """Hidden states, one row for each token that was computed."""

    rows: list[list[int]]
    """Each feed's rows, in the order of the feeds."""
    guessed: dict[CachedSequence, dict[Guess, Place]]
    """Where each guess ends. The empty guess ends at its feed's last token."""
    final: torch.Tensor
    layers: dict[int, torch.Tensor]
    """The state after each layer asked for, numbered from 1 as in transformers' `hidden_states`."""


class TreeModel:
    survives_fork = True

    def __init__(
        self, model: Any, device: torch.device, dtype: str, stored: StoredWeights | None = None
    ) -> None:
        """Take over a language model or its backbone; it cannot be called directly afterwards."""
        self.device = device
        self.dtype = dtype
        self.stored = stored
        self.fingerprint = fingerprint(model)
        self._state_dtype = torch.float32 if dtype == "int8" else getattr(torch, dtype)
        model.eval().requires_grad_(False)
        model.set_attn_implementation(TREE_ATTENTION)
        if device.type == "cpu":
            pack_linears(model, dtype, stored)
        elif device.type == "cuda":
            _fuse_norms(model)
        # Parameters only: rotary frequencies are buffers, and must stay in float32.
        embedding = model.get_input_embeddings()
        for parameter in model.parameters():
            # Widening a row as it is looked up gives the same numbers from half the memory.
            stays_narrow = (
                dtype == "int8" and parameter is embedding.weight and _is_plain(embedding)
            )
            # With stored weights the checkpoint may be mapped, and a copy lets go of its file.
            parameter.data = parameter.data.to(
                device, None if stays_narrow else self._state_dtype, copy=stored is not None
            )
        embedding.register_forward_hook(partial(_cast_output, self._state_dtype))
        # Gemma's scale has been rounded to the checkpoint's number format, which may not be ours.
        if scale := getattr(embedding, "scalar_embed_scale", None):
            embedding.embed_scale = torch.tensor(scale)
        # We stay within the short context, and a CUDA graph cannot hold the check for a long one.
        if model.base_model.rotary_emb.rope_type == "longrope":
            model.base_model.rotary_emb.rope_type = "default"
        self._model = model.to(device)
        release_cached_memory()
        for number, layer in enumerate(model.base_model.layers, start=1):
            layer.register_forward_hook(partial(_keep_state, number), with_kwargs=True)
        self._group = model.config.num_attention_heads // model.config.num_key_value_heads
        forward = partial(_forward, model.base_model)
        self._forward = GraphedForward(forward, device) if device.type == "cuda" else forward

    @property
    def config_json(self) -> str:
        """It holds the version of transformers too."""
        return self._model.config.to_json_string()

    @torch.inference_mode()
    def forward(
        self, feeds: Sequence[Feed], layers: Iterable[int] = (), drafts: Drafts | None = None
    ) -> States:
        """Append each feed's tokens to its sequence."""
        batch = TreeBatch(feeds, drafts or {}, layers, self._group, self.device, self._state_dtype)
        final = self._forward(
            torch.tensor([batch.tokens, batch.positions], device=self.device), batch
        )
        rows = [batch.rows_of[sequence] for sequence, _ in feeds]
        return States(rows, batch.guessed, final, batch.layer_states)

    @torch.inference_mode()
    def logits(self, final_states: torch.Tensor) -> torch.Tensor:
        """As the stock model's `forward` ends, which cannot be called on chosen rows alone."""
        config, logits = self._model.config, self._model.lm_head(final_states).float()
        if config.model_type == "granite":
            return logits.div_(config.logits_scaling)
        if config.model_type == "gemma3_text" and (cap := config.final_logit_softcapping):
            return logits.div_(cap).tanh_().mul_(cap)
        return logits


def _is_plain(embedding: torch.nn.Module) -> bool:
    return type(embedding) is torch.nn.Embedding


def _cast_output(dtype: torch.dtype, module: Any, args: Any, output: torch.Tensor) -> torch.Tensor:
    return output.to(dtype)


def _fuse_norms(model: Any) -> None:
    """torch's own RMS norm is one GPU kernel, where the stock one is eight."""
    norm_class = type(model.base_model.norm)
    for name, stock in list(model.named_modules()):
        # Gemma's norm, which has no such attribute, adds one to its weight.
        if isinstance(stock, norm_class) and hasattr(stock, "variance_epsilon"):
            fused = torch.nn.RMSNorm(stock.weight.shape, stock.variance_epsilon)
            fused.weight = stock.weight
            model.set_submodule(name, fused)


def _forward(backbone: Any, inputs: torch.Tensor, tree_pass: Pass) -> torch.Tensor:
    output = backbone(
        input_ids=inputs[:1], position_ids=inputs[1:], use_cache=False, tree_pass=tree_pass
    )
    return output.last_hidden_state[0]


def _keep_state(
    number: int, module: Any, args: Any, kwargs: dict[str, Any], output: torch.Tensor
) -> None:
    if number in (tree_pass := kwargs["tree_pass"]).kept_layers:
        tree_pass.layer_states[number] = output[0]
