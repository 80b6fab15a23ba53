"""Keep a checkpoint's int8 weights on disk, since working them out is most of a load.

The KV cache of the default instruction lies beside them, since reading that is most of the rest.
"""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from xxhash import xxh3_128, xxh3_128_hexdigest

from langchain_throw.errors import InputError
from langchain_throw.files import write_whole

logger = logging.getLogger("langchain_throw")

FORMAT_VERSION = 2
"""It covers how `Int8Linear` rotates and rounds, and the layout of a KV cache."""

Quantized = tuple[torch.Tensor, torch.Tensor]
"""A layer's integers, and the scale of each of their rows."""


class StoredWeights:
    """A file for each layer. One that is missing, stale or damaged is simply made again."""

    def __init__(self, sources: Sequence[Path]) -> None:
        """`sources` are the checkpoint's files of weights."""
        root = Path(os.environ.get("THROW_CACHE_DIR") or user_cache_path("langchain-throw"))
        place = xxh3_128_hexdigest(os.fsencode(sources[0].parent.resolve()))
        self.folder = root.expanduser() / "int8" / place
        # The change time moves even where a copy has kept the time of modification.
        stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, sources)]
        self._key = json.dumps([FORMAT_VERSION, torch.__version__, stamps]).encode()
        self._is_writable = True

    @property
    def is_complete(self) -> bool:
        with suppress(OSError):
            return (self.folder / "key").read_bytes() == self._key
        return False

    def read(self, layer: str) -> Quantized | None:
        tensors = self._read_file(layer)
        return (tensors["integers"], tensors["scales"]) if tensors else None

    def write(self, layer: str, quantized: Quantized) -> None:
        self._write_file(layer, dict(zip(("integers", "scales"), quantized, strict=True)))

    def read_instruction(self, source: str) -> torch.Tensor | None:
        """`source` is all that the keys and values depend on, besides the weights."""
        return self._read_file("instruction", source).get("keys_values")

    def write_instruction(self, source: str, keys_values: torch.Tensor) -> None:
        self._write_file("instruction", {"keys_values": keys_values}, source)

    def mark_complete(self) -> None:
        if not self.is_complete:
            self._write(self.folder / "key", self._key)
            logger.info("The int8 weights are kept in %s", self.folder)

    def _write(self, path: Path, content: bytes) -> None:
        try:
            if self._is_writable:
                self.folder.mkdir(parents=True, exist_ok=True)
                write_whole(path, content)
        except (OSError, InputError) as error:
            self._is_writable = False
            logger.warning("The int8 weights cannot be kept, so each load is slower: %s", error)

    def _read_file(self, name: str, source: str = "") -> dict[str, torch.Tensor]:
        with (
            suppress(OSError, SafetensorError, KeyError, TypeError),
            safe_open(self._path(name), "pt", backend="pread") as file,
        ):
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            if file.metadata()["checksum"] == self._checksum(name + source, tensors):
                return tensors
        return {}

    def _write_file(self, name: str, tensors: dict[str, torch.Tensor], source: str = "") -> None:
        checksum = self._checksum(name + source, tensors)
        self._write(self._path(name), save(tensors, {"checksum": checksum}))

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def _checksum(self, label: str, tensors: Mapping[str, torch.Tensor]) -> str:
        digest = xxh3_128(self._key + label.encode())
        for key, tensor in sorted(tensors.items()):
            digest.update(f"{key}{tensor.dtype}{tuple(tensor.shape)}".encode())
            digest.update(tensor.view(torch.uint8).numpy().data)
        return digest.hexdigest()
