"""Find a model's small files, and read those that need no torch."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import tqdm

from langchain_throw.errors import ModelLoadError, first_line, is_out_of_memory

# The shipped head fits these weights alone, and the published figures were measured on them.
_REVISIONS = {
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "HuggingFaceTB/SmolLM3-3B": "fcdab600285a1a9288ed2b08a38e2499bb9cca79",
}
_SMALL_FILES = ["config.json", "generation_config.json", "*token*", "vocab.*", "*.jinja", "*.txt"]
_UNKNOWN_CONTEXT = 8192


class _Bar(tqdm):
    """It shows only while there are bytes to download, so that a cached model loads quietly."""

    def display(self, *arguments: Any, **keywords: Any) -> bool:
        return bool(self.unit == "B" and self.total and super().display(*arguments, **keywords))

    def close(self) -> None:
        self.disable |= not (getattr(self, "unit", None) == "B" and self.total)
        super().close()


class ModelFiles:
    """A Hub name or a folder. Opening it reads the small files only, so that errors come early."""

    survives_fork = True

    def __init__(self, name: str) -> None:
        self.name, self.revision = name, _REVISIONS.get(name)
        self._folder = self._fetch(_SMALL_FILES)
        with self._reading():
            self._settings = json.loads((self._folder / "config.json").read_bytes())
            self.architectures: list[str] = self._settings.get("architectures") or []

    @cached_property
    def tokenizer(self) -> Any:
        with self._reading():
            tokenizer: Any = self._load_tokenizer()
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
        settings = self._settings.get("text_config") or self._settings
        return settings.get("max_position_embeddings") or _UNKNOWN_CONTEXT

    def _load_tokenizer(self) -> Any:
        import transformers

        # AutoTokenizer imports torch, but only it can convert a bare SentencePiece model.
        is_whole = (self._folder / "tokenizer.json").exists()
        kind = transformers.PreTrainedTokenizerFast if is_whole else transformers.AutoTokenizer
        return kind.from_pretrained(self._folder, trust_remote_code=False)

    def _fetch(self, patterns: list[str]) -> Path:
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder
        if self.name.lower().endswith("gguf"):
            raise ModelLoadError(
                f"{self.name!r} is in llama.cpp's format. Serve it with `llama-server -m FILE "
                "--host 127.0.0.1 --port 8080`, and set base_url='http://127.0.0.1:8080' instead."
            )
        if re.fullmatch(r"[\w.-]{2,}(?:/[\w.-]+)*:[\w.:-]+", self.name):
            raise ModelLoadError(
                f"{self.name!r} looks like the name of an Ollama model. Pass "
                f"llm=ChatOllama(model={self.name!r}) instead, or --llm ollama:{self.name}."
            )
        try:
            return Path(
                snapshot_download(
                    self.name, revision=self.revision, allow_patterns=patterns, tqdm_class=_Bar
                )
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
