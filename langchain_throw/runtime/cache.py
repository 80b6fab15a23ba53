"""The tree-shaped KV cache: each token is stored once, however many sequences contain it."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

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

    def allocate(self, count: int) -> range:
        self.size += count
        return range(self.size - count, self.size)

    def store(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """Fill the newest slots from (heads, tokens, head size); return all slots in use."""
        heads, count, head_size = keys.shape
        start = self.size - count
        stored = self._layers.get(layer)
        if stored is None or stored.shape[2] < self.size:
            grown = keys.new_empty(2, heads, self.size * 5 // 4 + _SPARE_SLOTS, head_size)
            if stored is not None:
                grown[:, :, :start] = stored[:, :, :start]
            stored = self._layers[layer] = grown
        stored[0, :, start : self.size] = keys
        stored[1, :, start : self.size] = values
        return stored[:, :, : self.size]

    def compact(self) -> None:
        """Reclaim the slots that no sequence uses, once there are enough of them."""
        if not self._may_have_dead_slots:
            return
        self._may_have_dead_slots = False
        live = sorted({slot for sequence in self._sequences for slot in sequence.slots})
        if len(live) >= self.size * (1 - _MAX_DEAD_SHARE):
            return
        index = torch.tensor(live, dtype=torch.long)
        for stored in self._layers.values():
            stored[:, :, : len(live)] = stored.index_select(2, index.to(stored.device))
        moved_to = {old: new for new, old in enumerate(live)}
        for sequence in self._sequences:
            sequence.slots = [moved_to[slot] for slot in sequence.slots]
        self.size = len(live)


@dataclass(eq=False)
class CachedSequence:
    tree: KVTree
    slots: list[int] = field(repr=False)
