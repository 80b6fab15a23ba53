"""Refuse a checkpoint that the runtime would get wrong, and load any other."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_MAPPING, AutoConfig, AutoTokenizer
from transformers.utils.logging import set_tqdm_hook

from langchain_throw.errors import ModelLoadError
from langchain_throw.models.files import ModelFiles

Tensors = dict[str, torch.Tensor]

SUPPORTED_ARCHITECTURES = (
    *("gemma3_text", "granite", "llama", "mistral", "olmo2"),
    *("phi3", "qwen2", "qwen3", "smollm3"),
)
_WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"

_build_locks: dict[int, threading.Lock] = {}


def building() -> threading.Lock:
    """transformers changes torch's default dtype as it builds, and two at once would not undo it.

    Each process has its own lock, since a forked child may inherit one that is held.
    """
    return _build_locks.setdefault(os.getpid(), threading.Lock())


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """transformers would count through tensors that are in memory already."""
    hook = set_tqdm_hook(lambda bar, arguments, named: bar(*arguments, **named | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(hook)


class Checkpoint(ModelFiles):
    """A model that is to run in this process."""

    @cached_property
    def config(self) -> Any:
        with self._reading():
            config = AutoConfig.from_pretrained(self._folder, trust_remote_code=False)
            return config.get_text_config()

    @property
    def context(self) -> int:
        """The longest sequence that the tree-cache runtime gets right."""
        # Past this length, "longrope" changes the frequencies of every token, and of batch-mates.
        lengths = [
            rope["original_max_position_embeddings"]
            for rope in _rotary_settings(self.config)
            if rope["rope_type"] == "longrope"
        ]
        return min([self.config.max_position_embeddings, *lengths])

    def check_backbone(self) -> None:
        """Refuse what the tree-cache runtime cannot run."""
        if (architecture := self._settings.get("model_type")) not in SUPPORTED_ARCHITECTURES:
            raise self._unsupported(f"the architecture {architecture!r}")
        if feature := _unsupported_feature(self.config):
            raise self._unsupported(feature)

    def check_language_model(self) -> None:
        self.check_backbone()
        if others := [name for name in self.architectures if not name.endswith("ForCausalLM")]:
            raise self._unsupported(f"the architecture {others[0]!r}")

    def load_model(self, *, is_lazy: bool = False) -> Any:
        self.check_language_model()
        return self._build(MODEL_FOR_CAUSAL_LM_MAPPING, self.load_tensors(is_lazy=is_lazy))

    def build_backbone(self, tensors: Tensors) -> Any:
        """The model without a head. It takes the tensors over, and leaves `tensors` empty."""
        backbone = {
            name.removeprefix("model."): tensor
            for name, tensor in tensors.items()
            if name.startswith("model.")
        }
        tensors.clear()
        return self._build(MODEL_MAPPING, backbone)

    def load_tensors(self, *, is_lazy: bool = False) -> Tensors:
        """Lazy ones are mapped. Read whole, they would stay resident beside the packed weights."""
        tensors: Tensors = {}
        for path in self.weight_files:
            with self._reading():
                if path.suffix == ".safetensors":
                    tensors |= load_file(path, backend="mmap" if is_lazy else "pread")
                else:  # `weights_only` keeps a pickle from running code.
                    tensors |= torch.load(path, map_location="cpu", weights_only=True)
        return tensors

    @cached_property
    def weight_files(self) -> list[Path]:
        for file in _WEIGHT_FILES:
            folder = self._fetch([file.replace(".", "*."), f"{file}.index.json"])
            if (index := folder / f"{file}.index.json").exists():
                with self._reading():
                    shards = set(json.loads(index.read_bytes())["weight_map"].values())
                    paths = [folder / shard for shard in sorted(shards)]
                    for path in paths:
                        path.stat()  # A missing shard is reported as such.
                    return paths
            if (folder / file).exists():
                return [folder / file]
        raise ModelLoadError(
            f"{self.name!r} holds no weights. It needs {' or '.join(_WEIGHT_FILES)}, whole or "
            "in shards. If a download was interrupted, run again with a connection."
        )

    def _load_tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)

    def _build(self, classes: Any, tensors: Tensors) -> Any:
        with self._reading(), building(), _without_progress_bars():
            model, report = classes[type(self.config)].from_pretrained(
                None,
                config=self.config,
                state_dict=tensors,
                dtype=max(tensors.values(), key=torch.numel).dtype,
                output_loading_info=True,
            )
        tensors.clear()
        if missing := sorted(report["missing_keys"]):
            raise ModelLoadError(
                f"{self.name!r} lacks {len(missing)} of its model's tensors, such as "
                f"{missing[0]!r}. Name a complete checkpoint."
            )
        return model

    def _unsupported(self, feature: str) -> ModelLoadError:
        return ModelLoadError(
            f"{self.name!r} uses {feature}, which this runtime cannot run. Use an unquantized "
            f"language model of type {', '.join(SUPPORTED_ARCHITECTURES)}."
        )


def fingerprint(model: Any) -> str:
    """Tells checkpoints apart by their weights, whatever their folder or number format."""
    sample = model.base_model.layers[-1].mlp.down_proj.weight[:8].detach().bfloat16().float()
    return hashlib.sha256(sample.cpu().numpy().tobytes()).hexdigest()[:16]


def _unsupported_feature(config: Any) -> str | None:
    if getattr(config, "quantization_config", None):
        return "quantized weights"
    if getattr(config, "use_bidirectional_attention", False):
        return "bidirectional attention"
    layer_types = set(getattr(config, "layer_types", None) or ())
    if others := sorted(layer_types - {"full_attention", "sliding_attention"}):
        return f"layers of type {others[0]!r}"
    # The stock model would mask by the window without telling its attention function.
    if "sliding_attention" in layer_types and not getattr(config, "use_sliding_window", True):
        return "sliding-window layers with use_sliding_window off"
    # It rescales by the longest sequence in the batch, so batch-mates would change each other.
    if any(rope["rope_type"] == "dynamic" for rope in _rotary_settings(config)):
        return "'dynamic' rotary scaling"
    return None


def _rotary_settings(config: Any) -> list[dict[str, Any]]:
    """Gemma has a set for each type of layer."""
    rope = config.rope_parameters or {}
    return [rope] if "rope_type" in rope else [each for each in rope.values() if each]
