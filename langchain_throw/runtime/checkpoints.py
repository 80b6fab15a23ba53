"""Find a checkpoint, refuse what the runtime would get wrong, and load the rest."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_MAPPING, AutoConfig, AutoTokenizer

from langchain_throw.errors import ModelLoadError, first_line, is_out_of_memory

Tensors = dict[str, torch.Tensor]

SUPPORTED_ARCHITECTURES = (
    *("gemma3_text", "granite", "llama", "mistral", "olmo2"),
    *("phi3", "qwen2", "qwen3", "smollm3"),
)
# The shipped head fits these weights alone, and the published figures were measured on them.
_REVISIONS = {
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "HuggingFaceTB/SmolLM3-3B": "fcdab600285a1a9288ed2b08a38e2499bb9cca79",
}
_SMALL_FILES = ["config.json", "generation_config.json", "*token*", "vocab.*", "*.jinja", "*.txt"]
# In order of preference. A mapped file would stay resident beside the packed weights and double
# the peak, and `weights_only` keeps a pickle from running code.
_WEIGHT_READERS = {
    "model.safetensors": partial(load_file, backend="pread"),
    "pytorch_model.bin": partial(torch.load, map_location="cpu", weights_only=True),
}


class Checkpoint:
    """A Hub name or a folder. Opening it reads the small files only, so that errors come early."""

    survives_fork = True

    def __init__(self, name: str) -> None:
        self.name, self.revision = name, _REVISIONS.get(name)
        self._folder = self._fetch(_SMALL_FILES)
        with self._reading():
            self._settings = json.loads((self._folder / "config.json").read_bytes())
            self.architectures: list[str] = self._settings.get("architectures") or []

    @cached_property
    def config(self) -> Any:
        with self._reading():
            config = AutoConfig.from_pretrained(self._folder, trust_remote_code=False)
            return config.get_text_config()

    @cached_property
    def tokenizer(self) -> Any:
        with self._reading():
            tokenizer: Any = AutoTokenizer.from_pretrained(self._folder, trust_remote_code=False)
            # A fine-tune may have saved the limits that it was trained with.
            tokenizer.backend_tokenizer.no_truncation()
            tokenizer.backend_tokenizer.no_padding()
            return tokenizer

    @cached_property
    def longest_token(self) -> int:
        """In characters. It lets a huge text be refused without encoding it."""
        return max(map(len, self.tokenizer.get_vocab()))

    @cached_property
    def end_tokens(self) -> set[int]:
        settings, generation = self._settings, self._folder / "generation_config.json"
        if generation.exists():
            with self._reading():
                settings = settings | json.loads(generation.read_bytes())
        ends = settings.get("eos_token_id")
        return {self.tokenizer.eos_token_id, *(ends if type(ends) is list else [ends])} - {None}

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

    def load_model(self) -> Any:
        self.check_language_model()
        return self._build(MODEL_FOR_CAUSAL_LM_MAPPING, self.load_tensors())

    def build_backbone(self, tensors: Tensors) -> Any:
        """The model without a head. It takes the tensors over, and leaves `tensors` empty."""
        backbone = {
            name.removeprefix("model."): tensor
            for name, tensor in tensors.items()
            if name.startswith("model.")
        }
        tensors.clear()
        return self._build(MODEL_MAPPING, backbone)

    def load_tensors(self) -> Tensors:
        for file, read in _WEIGHT_READERS.items():
            folder = self._fetch([file.replace(".", "*."), f"{file}.index.json"])
            with self._reading():
                shards = {file}
                if (index := folder / f"{file}.index.json").exists():
                    shards = set(json.loads(index.read_bytes())["weight_map"].values())
                elif not (folder / file).exists():
                    continue
                return {name: t for shard in shards for name, t in read(folder / shard).items()}
        raise ModelLoadError(
            f"{self.name!r} holds no weights. It needs {' or '.join(_WEIGHT_READERS)}, whole or "
            "in shards. If a download was interrupted, run again with a connection."
        )

    def _build(self, classes: Any, tensors: Tensors) -> Any:
        with self._reading():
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

    def _fetch(self, patterns: list[str]) -> Path:
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder
        try:
            return Path(
                snapshot_download(self.name, revision=self.revision, allow_patterns=patterns)
            )
        except Exception as error:  # the Hub's client raises its HTTP library's errors too
            raise ModelLoadError(
                f"{self.name!r} is not a folder, and cannot be downloaded from the Hugging Face "
                f"Hub ({first_line(error)}). Check the name and the connection, set HF_TOKEN "
                "for a gated model, or name a folder that holds the checkpoint."
            ) from error

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ModelLoadError:
            raise
        except Exception as error:  # tokenizers and safetensors raise bare Exceptions
            if is_out_of_memory(error):
                raise ModelLoadError(
                    f"There is not enough memory to load {self.name!r}. Free some, or name a "
                    "smaller model."
                ) from error
            raise ModelLoadError(
                f"{self.name!r} cannot be read ({first_line(error)}). It must hold config.json, "
                "a tokenizer and weights. If a file is damaged, download it again."
            ) from error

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
