"""How much memory models and their KV caches take, and how a GPU is shared between them."""

import ctypes
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import psutil
import torch
from transformers import AutoModel

from langchain_throw.errors import ModelLoadError
from langchain_throw.runtime.cache import SLOTS_PER_TOKEN
from langchain_throw.runtime.checkpoints import Checkpoint, building
from langchain_throw.runtime.containers import room_in_container

_GB = 1e9
# For each model on a GPU: activations, and CUDA graphs under vLLM.
_WORKING_BYTES = 1.25 * _GB
_MIN_KV_BYTES = 0.5 * _GB
# vLLM takes its cache at once. This is room for 256 branches of a small policy.
_MAX_VLLM_KV_TOKENS = 256 * 2048
_KV_SHARE_OF_FREE = 0.75
# A CPU with less free than this can still swap, which beats refusing every question.
_MIN_CPU_KV_BUDGET = 2 * _GB


@dataclass(frozen=True)
class Footprint:
    name: str
    weight_bytes: float
    token_bytes: float

    @classmethod
    def of(cls, checkpoint: Checkpoint, dtype: str, *, has_lm_head: bool) -> Footprint:
        config = checkpoint.config
        with building(), torch.device("meta"):
            count = AutoModel.from_config(config, trust_remote_code=False).num_parameters()
        if has_lm_head and not config.tie_word_embeddings:
            count += config.vocab_size * config.hidden_size
        return cls(checkpoint.name, count * _width(dtype), token_bytes(checkpoint, dtype))


def token_bytes(checkpoint: Checkpoint, dtype: str) -> float:
    """The KV memory of one token, with a tree's spare room."""
    config = checkpoint.config
    heads = config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    size = getattr(config, "num_key_value_heads", heads) * head_size
    return 2 * config.num_hidden_layers * size * _width(dtype) * SLOTS_PER_TOKEN


def free_bytes(device: torch.device) -> float:
    if device.type != "cuda":
        return min(psutil.virtual_memory().available, room_in_container())
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def total_gpu_bytes(device: torch.device) -> float:
    """0 for a device that is not a CUDA GPU."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0


def default_kv_budget(device: torch.device) -> float:
    budget = _KV_SHARE_OF_FREE * free_bytes(device)
    floor = min(_MIN_CPU_KV_BUDGET, _KV_SHARE_OF_FREE * room_in_container())
    return budget if device.type == "cuda" else max(budget, floor)


def check_container(checkpoint: Checkpoint) -> None:
    """Refuse a model whose loading the container would answer by killing the process."""
    if (room := room_in_container()) < math.inf:
        needed = Footprint.of(checkpoint, "bfloat16", has_lm_head=True).weight_bytes
        if needed > room:
            raise ModelLoadError(
                f"Loading {checkpoint.name!r} takes at least {needed / _GB:.1f} GB, and this "
                f"container's memory limit leaves {room / _GB:.1f} GB. Raise the limit, or name a "
                "smaller model."
            )


def spare_gpu_bytes(free: float, models: Sequence[Footprint]) -> float:
    """What these models would leave for KV caches. Refuses those that would leave too little."""
    spare = free - sum(model.weight_bytes + _WORKING_BYTES for model in models)
    if spare < _MIN_KV_BYTES:
        sizes = " and ".join(f"{m.name} ({m.weight_bytes / _GB:.1f} GB)" for m in models)
        raise ModelLoadError(
            f"The GPU has {free / _GB:.1f} GB free, and {sizes} would need "
            f"{(free - spare + _MIN_KV_BYTES) / _GB:.1f} GB with room to work. In 16 bits, "
            "preset='qwen-small' fits in 10 GB, and a 1.5B policy with prm='confidence' in 5 GB. "
            "Or move the PRM with prm_device or prm_base_url, or set device='cpu'."
        )
    return spare


def plan_vllm(
    free: float, total: float, policy: Footprint, beside: Sequence[Footprint]
) -> tuple[float, int]:
    """vLLM's `gpu_memory_utilization` and `kv_cache_memory_bytes`, with room left for a PRM."""
    models = [policy, *beside]
    tokens = spare_gpu_bytes(free, models) / sum(model.token_bytes for model in models)
    kv_bytes = int(min(tokens, _MAX_VLLM_KV_TOKENS) * policy.token_bytes)
    return (policy.weight_bytes + _WORKING_BYTES + kv_bytes) / total, kv_bytes


def release_cached_memory() -> None:
    # glibc keeps the holes that packing leaves among the weights: over 1 GB for a 3B model.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def _width(dtype: str) -> int:
    """Bytes for each number of a state. In int8 only the weights are narrow."""
    return 2 if dtype in ("bfloat16", "float16") else 4
