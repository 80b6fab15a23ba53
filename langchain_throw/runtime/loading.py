"""Load weights into this process once, and see that they and their KV caches fit."""

import logging
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import torch

from langchain_throw.models.cache import ModelCache, is_loaded
from langchain_throw.runtime import memory
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.model import TreeModel
from langchain_throw.runtime.stored_weights import StoredWeights
from langchain_throw.runtime.threads import dismiss_workers

logger = logging.getLogger("langchain_throw")


@dataclass(frozen=True)
class Weights:
    """One copy of a model in this process. Everyone who asks for an equal one shares it."""

    name: str
    device: torch.device
    dtype: str
    variant: Hashable = None
    has_lm_head: bool = field(default=True, compare=False)
    has_tree_cache: bool = field(default=True, compare=False)
    """Its KV memory comes out of our budget, and not out of another engine's."""


@dataclass
class _KvBudget:
    size: float


@dataclass(frozen=True)
class Loader:
    cache: ModelCache

    def checkpoint(self, name: str) -> Checkpoint:
        return self.cache.get(Checkpoint, name, lambda: Checkpoint(name))

    def tree_model(self, weights: Weights) -> TreeModel:
        checkpoint = self.checkpoint(weights.name)

        def load() -> TreeModel:
            checkpoint.check_language_model()
            stored = StoredWeights(checkpoint.weight_files) if weights.dtype == "int8" else None
            model = checkpoint.load_model(is_lazy=bool(stored and stored.is_complete))
            return TreeModel(model, weights.device, weights.dtype, stored)

        return self.load(TreeModel, weights, load)

    def load[T](self, kind: type[T], weights: Weights, load: Callable[[], T]) -> T:
        def checked_load() -> T:
            memory.check_container(self.checkpoint(weights.name))
            logger.info("Loading %s on %s in %s", weights.name, weights.device, weights.dtype)
            return load()

        return self.cache.get(kind, weights, checked_load)

    def check_gpus(self, models: Sequence[Weights]) -> None:
        for device in {each.device for each in models}:
            if footprints := self.footprints_to_load(models, device):
                memory.spare_gpu_bytes(memory.free_bytes(device), footprints)

    def footprints_to_load(
        self, models: Sequence[Weights], device: torch.device
    ) -> list[memory.Footprint]:
        """Of the models that are yet to be put on this GPU."""
        return [
            memory.Footprint.of(self.checkpoint(w.name), w.dtype, has_lm_head=w.has_lm_head)
            for w in models
            if w.device == device and device.type == "cuda" and not is_loaded(w)
        ]

    def after_loading(self, models: Sequence[Weights]) -> tuple[float, float]:
        """The KV bytes that a token takes in these models, and the default budget for them."""
        dismiss_workers()  # Those that loaded the weights: the search has a thread of its own.
        trees = tuple(each for each in models if each.has_tree_cache)
        token_bytes = sum(memory.token_bytes(self.checkpoint(w.name), w.dtype) for w in trees)
        # Measured once, before questions take their share.
        sizes = (memory.default_kv_budget(each.device) for each in trees)
        budget = self.cache.get(_KvBudget, trees, lambda: _KvBudget(min(sizes, default=math.inf)))
        return token_bytes, budget.size
