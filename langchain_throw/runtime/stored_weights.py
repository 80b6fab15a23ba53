"""Keep a checkpoint's int8 weights on disk, since working them out is most of a load."""

import json
import logging
import os
from collections.abc import Sequence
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

FORMAT_VERSION = 1
"""It covers how `Int8Linear` rotates and rounds."""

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
        with (
            suppress(OSError, SafetensorError, KeyError, TypeError),
            safe_open(self._path(layer), "pt", backend="pread") as file,
        ):
            quantized = file.get_tensor("integers"), file.get_tensor("scales")
            if file.metadata()["checksum"] == self._checksum(layer, quantized):
                return quantized
        return None

    def write(self, layer: str, quantized: Quantized) -> None:
        tensors = dict(zip(("integers", "scales"), quantized, strict=True))
        self._write(
            self._path(layer), save(tensors, {"checksum": self._checksum(layer, quantized)})
        )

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

    def _path(self, layer: str) -> Path:
        return self.folder / f"{layer}.safetensors"

    def _checksum(self, layer: str, quantized: Quantized) -> str:
        digest = xxh3_128(self._key + layer.encode())
        for tensor in quantized:
            digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
            digest.update(tensor.view(torch.uint8).numpy().data)
        return digest.hexdigest()
