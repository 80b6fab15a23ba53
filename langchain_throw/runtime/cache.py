"""The tree-shaped KV cache: each token is stored once, however many sequences contain it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from langchain_throw.errors import OutOfMemoryError

GROWTH = 1.25
"""How much room a tree takes when it grows, for each slot in use."""

_SPARE_SLOTS = 128
# Attention reads dead slots too, but dropping them copies all the live ones.
_MAX_DEAD_SHARE = 0.15


class KVTree:
    """The keys and values of one question. A sequence is a path of slots through them."""

    def __init__(self) -> None:
        self.size = 0
        self._sequences: list[CachedSequence] = []
        # Per layer: (keys and values, heads, slots, head size).
        self._layers: dict[int, torch.Tensor] = {}
        self._may_have_dead_slots = False

    def add_sequence(self, parent: CachedSequence | None = None) -> CachedSequence:
        """Start a sequence: empty, or a fork that shares all of `parent`'s tokens."""
        sequence = CachedSequence(self, list(parent.slots) if parent else [])
        self._sequences.append(sequence)
        return sequence

    def remove_sequence(self, sequence: CachedSequence) -> None:
        self._sequences.remove(sequence)
        self._may_have_dead_slots = True

    def truncate(self, sequence: CachedSequence, length: int) -> None:
        if length < len(sequence.slots):
            del sequence.slots[length:]
            self._may_have_dead_slots = True

    def allocate(self) -> int:
        self.size += 1
        return self.size - 1

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """Fill the newest slots from (heads, tokens, head size); return all slots in use."""
        heads, count, head_size = keys.shape
        start = self.size - count
        stored = self._layers.get(layer)
        if stored is None or stored.shape[2] < self.size:
            grown = keys.new_empty(2, heads, int(self.size * GROWTH) + _SPARE_SLOTS, head_size)
            if stored is not None:
                grown[:, :, :start] = stored[:, :, :start]
            stored = self._layers[layer] = grown
        stored[0, :, start : self.size] = keys
        stored[1, :, start : self.size] = values
        return stored[:, :, : self.size]

    @torch.inference_mode()
    def compact(self) -> None:
        """Reclaim the slots that no sequence uses, once there are enough of them."""
        if not self._may_have_dead_slots:
            return
        self._may_have_dead_slots = False
        live = sorted({slot for sequence in self._sequences for slot in sequence.slots})
        if len(live) >= self.size * (1 - _MAX_DEAD_SHARE):
            return
        # Allocated first: running out of memory between two layers would scramble the cache.
        first = self._layers[0]
        index = torch.tensor(live, dtype=torch.long, device=first.device)
        scratch = first.new_empty(*first.shape[:2], len(live), first.shape[3])
        for stored in self._layers.values():
            stored[:, :, : len(live)] = torch.index_select(stored, 2, index, out=scratch)
        moved_to = {old: new for new, old in enumerate(live)}
        for sequence in self._sequences:
            sequence.slots = [moved_to[slot] for slot in sequence.slots]
        self.size = len(live)


@dataclass(eq=False)
class CachedSequence:
    tree: KVTree
    slots: list[int] = field(repr=False)


@contextmanager
def all_or_nothing(sequences: Iterable[CachedSequence]) -> Iterator[None]:
    """If the block fails, the sequences are as they were, and their batch-mates can go on."""
    lengths = {sequence: len(sequence.slots) for sequence in sequences}
    sizes = {}
    try:
        for tree in {sequence.tree for sequence in lengths}:
            tree.compact()
            sizes[tree] = tree.size
        yield
    except Exception as error:
        for sequence, length in lengths.items():
            del sequence.slots[length:]
        for tree, size in sizes.items():
            tree.size = size
        # torch's CPU and MPS allocators raise a plain RuntimeError.
        has_run_out = "allocate memory" in str(error) or "out of memory" in str(error)
        if has_run_out or isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise OutOfMemoryError(
                "The device ran out of memory. Lower n, max_tokens or kv_cache_gb, or use a "
                "narrower dtype."
            ) from error
        raise
