"""Find a checkpoint, refuse what the runtime would get wrong, and load the rest."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoTokenizer

from langchain_throw.errors import ModelLoadError

SUPPORTED_ARCHITECTURES = ("llama", "qwen2", "qwen3")
_SMALL_FILES = ["config.json", "generation_config.json", "*token*", "vocab.*", "*.jinja", "*.txt"]
_WEIGHT_FILES = ["model*.safetensors", "model.safetensors.index.json"]


class Checkpoint:
    """A Hub name or a folder. Opening it reads the small files only, so that errors come early."""

    def __init__(self, name: str) -> None:
        self.name = name
        folder = self._fetch(_SMALL_FILES)
        with self._reading():
            settings = json.loads((folder / "config.json").read_bytes())
            if (architecture := settings.get("model_type")) not in SUPPORTED_ARCHITECTURES:
                raise self._unsupported(f"the architecture {architecture!r}")
            self.config: Any = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            if feature := _unsupported_feature(self.config):
                raise self._unsupported(feature)
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            generation = folder / "generation_config.json"
            if generation.exists():
                settings |= json.loads(generation.read_bytes())
        ends = settings.get("eos_token_id")
        self.end_tokens = {self.tokenizer.eos_token_id, *(ends if type(ends) is list else [ends])}

    def load_model(self) -> Any:
        folder = self._fetch(_WEIGHT_FILES)
        with self._reading():
            index = folder / "model.safetensors.index.json"
            shards = {"model.safetensors"}
            if index.exists():
                shards = set(json.loads(index.read_bytes())["weight_map"].values())
            # A mapped file would stay resident beside the packed weights, and double the peak.
            weights = {
                name: tensor
                for shard in shards
                for name, tensor in load_file(folder / shard, backend="pread").items()
            }
            model_class: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(self.config)]
            model, report = model_class.from_pretrained(
                None,
                config=self.config,
                state_dict=weights,
                dtype=max(weights.values(), key=torch.numel).dtype,
                output_loading_info=True,
            )
        weights.clear()
        if missing := sorted(report["missing_keys"]):
            raise ModelLoadError(
                f"{self.name!r} lacks {len(missing)} tensors of a language model, such as "
                f"{missing[0]!r}. Name a complete, instruction-tuned checkpoint."
            )
        return model

    def _fetch(self, patterns: list[str]) -> Path:
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder
        try:
            return Path(snapshot_download(self.name, allow_patterns=patterns))
        except Exception as error:  # the Hub's client raises its HTTP library's errors too
            raise ModelLoadError(
                f"{self.name!r} is not a folder, and cannot be downloaded from the Hugging Face "
                f"Hub ({_first_line(error)}). Check the name and the connection, set HF_TOKEN "
                "for a gated model, or name a folder that holds the checkpoint."
            ) from error

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (ModelLoadError, MemoryError):
            raise
        except Exception as error:  # tokenizers and safetensors raise bare Exceptions
            raise ModelLoadError(
                f"{self.name!r} cannot be read ({_first_line(error)}). It must hold config.json, "
                "a tokenizer and safetensors weights. If a file is damaged, download it again."
            ) from error

    def _unsupported(self, feature: str) -> ModelLoadError:
        return ModelLoadError(
            f"{self.name!r} uses {feature}, which this runtime cannot run. Use an unquantized "
            f"language model with full attention, of type {', '.join(SUPPORTED_ARCHITECTURES)}."
        )


def fingerprint(model: Any) -> str:
    """Tells checkpoints apart by their weights, whatever their folder or number format."""
    sample = model.model.layers[-1].mlp.down_proj.weight[:8].detach().bfloat16().float()
    return hashlib.sha256(sample.cpu().numpy().tobytes()).hexdigest()[:16]


def _unsupported_feature(config: Any) -> str | None:
    if getattr(config, "quantization_config", None):
        return "quantized weights"
    if "sliding_attention" in (getattr(config, "layer_types", None) or ()):
        return "sliding-window attention"
    # These rescale by the longest sequence in the batch, so batch-mates would change each other.
    if (rope := config.rope_parameters["rope_type"]) in ("dynamic", "longrope"):
        return f"{rope!r} rotary scaling"
    others = [name for name in config.architectures or () if not name.endswith("ForCausalLM")]
    return f"the architecture {others[0]!r}" if others else None


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
