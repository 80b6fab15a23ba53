"""The attention function that stock models call, and its arithmetic."""

from typing import Any, Protocol

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

TREE_ATTENTION = "throw_tree"

# Bounds the scores that a GPU holds at once, to 256 MB.
_MAX_GPU_SCORES = 2**26
# Up to here, two plain products in bfloat16 are faster than torch's fused CPU kernel.
_MAX_CPU_SCORES = 2**21
# A CPU's product is rounded to bfloat16. That is harmless for small scores, but Qwen's run into
# the thousands.
_MAX_ROUNDED_SCORE = 64
# The kernel behind `scaled_dot_product_attention` on a CPU, which also gives each row's weight.
_CPU_KERNEL: Any = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)


class Pass(Protocol):
    """What a model's layers see of one forward pass."""

    kept_layers: frozenset[int]
    layer_states: dict[int, torch.Tensor]

    def attend(
        self,
        layer: int,
        queries: torch.Tensor,
        keys_values: torch.Tensor,
        scale: float,
        window: int | None,
    ) -> torch.Tensor:
        """Store the keys and values, (2, KV heads, rows, head size), and attend.

        The queries and the result are (KV heads, rows, heads for each KV head, head size).
        With a window, a token sees only that many of the latest tokens, itself included.
        """


def _tree_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    tree_pass: Pass,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    queries = query[0].unflatten(0, (key.shape[1], -1)).transpose(1, 2).contiguous()
    keys_values = torch.cat([key, value])
    attended = tree_pass.attend(module.layer_idx, queries, keys_values, scaling, sliding_window)
    return attended.transpose(0, 1).flatten(1, 2)[None], None


def attend(
    queries: torch.Tensor, stored: torch.Tensor, mask: torch.Tensor, scale: float, out: torch.Tensor
) -> None:
    """Heads that share their keys are rows of one head here, so that those keys are read once."""
    heads, count, _ = queries.shape
    if queries.is_cuda and count > 1 and heads * mask.numel() > _MAX_GPU_SCORES:
        for half in (slice(count // 2), slice(count // 2, None)):
            attend(queries[:, half], stored, mask[half], scale, out[:, half])
        return
    keys, values = stored.unbind()
    if (scores := _unfused_scores(queries, keys, mask, scale)) is not None:
        torch.bmm(scores.softmax(-1).to(values.dtype), values, out=out)
    else:
        inputs = queries[None], keys[None], values[None]
        out.copy_(scaled_dot_product_attention(*inputs, mask, scale=scale)[0])


def can_attend_in_parts(device: torch.device, dtype: torch.dtype) -> bool:
    return _CPU_KERNEL is not None and device.type == "cpu" and dtype == torch.float32


def attend_to_part(
    queries: torch.Tensor, stored: torch.Tensor, mask: torch.Tensor | None, scale: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """The result for these keys alone, and the log of their summed weights, by which parts mix."""
    out, log_weights = _CPU_KERNEL(queries[None], *stored.split(1), attn_mask=mask, scale=scale)
    return out[0], log_weights[0]


def _unfused_scores(
    queries: torch.Tensor, keys: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor | None:
    """The masked scores in float32, or None where torch's fused kernel does better."""
    if queries.is_cuda:
        # Fused kernels share out rows and not keys, so a few rows would leave a GPU nearly idle.
        return torch.add(mask, torch.bmm(queries, keys.mT, torch.float32), alpha=scale)
    is_cpu_bfloat16 = queries.is_cpu and queries.dtype == torch.bfloat16
    if not is_cpu_bfloat16 or len(queries) * mask.numel() > _MAX_CPU_SCORES:
        return None
    # Keys first, since oneDNN repacks the second operand.
    scores = torch.add(mask, torch.bmm(keys, queries.mT).mT, alpha=scale)
    return scores if scores.amax(-1).abs().max() < _MAX_ROUNDED_SCORE else None


AttentionInterface.register(TREE_ATTENTION, _tree_attention)
