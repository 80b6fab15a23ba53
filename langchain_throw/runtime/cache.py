"""The tree-shaped KV cache: each token is stored once, however many sequences contain it."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from langchain_throw.errors import OutOfMemoryError, is_out_of_memory

_GROWTH = 1.25
MAX_PADDING = 64
# Attention reads dead slots too, but dropping them copies all the live ones.
_MAX_DEAD_SHARE = 0.15

SLOTS_PER_TOKEN = _GROWTH / (1 - _MAX_DEAD_SHARE)
"""The most room that a tree takes for a live token, with dead slots and room to grow."""


class KVTree:
    """The keys and values of one question. A sequence is a path of slots through them."""

    def __init__(self) -> None:
        self.size = 0
        self.origin: tuple[weakref.ref[KVTree], int] | None = None
        """The tree from which the first slots were copied, and how many."""
        self._sequences: list[CachedSequence] = []
        # Per layer: (keys and values, heads, slots, head size).
        self._layers: dict[int, torch.Tensor] = {}
        self._borrowed: set[int] = set()
        """The layers that are still another tree's, and are copied when first written to."""
        self._most_dead = 0

    def add_sequence(self, parent: CachedSequence | None = None) -> CachedSequence:
        """Start a sequence: empty, or a fork that shares all of `parent`'s tokens."""
        sequence = CachedSequence(self, list(parent.slots) if parent else [])
        self._sequences.append(sequence)
        return sequence

    def copy_from(self, source: KVTree, length: int) -> None:
        """Let an empty tree's sequences start with the first tokens of a tree's one sequence."""
        self._layers = dict(source._layers)
        self._borrowed = set(self._layers)
        self.size, self.origin = length, (weakref.ref(source), length)
        for sequence in self._sequences:
            sequence.slots = list(range(self.size))

    def contents(self) -> torch.Tensor:
        """(layers, keys and values, heads, slots, head size)."""
        return torch.stack([stored[:, :, : self.size] for stored in self._layers.values()])

    def fill(self, contents: torch.Tensor) -> None:
        """Let an empty tree's sequences start with the `contents` of a tree of one sequence."""
        source = KVTree()
        source._layers = dict(enumerate(contents))
        self.copy_from(source, contents.shape[3])
        self.origin = None

    def remove_sequence(self, sequence: CachedSequence) -> None:
        self._sequences.remove(sequence)
        self._most_dead += len(sequence.slots)

    def truncate(self, sequence: CachedSequence, length: int) -> None:
        self._most_dead += len(sequence.slots[length:])
        del sequence.slots[length:]

    def share_start(self, leader: CachedSequence, length: int) -> None:
        """Give those that are behind the first `length` tokens, which all have in common."""
        start = leader.slots[:length]
        for sequence in self._sequences:
            if len(sequence.slots) < len(start):
                sequence.slots = list(start)

    def expect_dead(self, count: int) -> None:
        """For slots that may never join a sequence."""
        self._most_dead += count

    def allocate(self) -> int:
        self.size += 1
        return self.size - 1

    def store(self, layer: int, keys_values: torch.Tensor) -> torch.Tensor:
        """Fill the newest slots; return all, with enough spare ones to pad to a round size."""
        _, heads, count, head_size = keys_values.shape
        start = self.size - count
        stored = self._layers.get(layer)
        if stored is None or layer in self._borrowed or stored.shape[2] < self.size + MAX_PADDING:
            # Zeros, because a masked slot must still hold numbers.
            slots = int(self.size * _GROWTH) + 2 * MAX_PADDING
            grown = keys_values.new_zeros(2, heads, slots, head_size)
            if stored is not None:
                grown[:, :, :start] = stored[:, :, :start]
            stored = self._layers[layer] = grown
            self._borrowed.discard(layer)
        stored[:, :, start : self.size] = keys_values
        return stored

    @torch.inference_mode()
    def compact(self) -> None:
        """Reclaim the slots that no sequence uses, once there are enough of them."""
        if self._most_dead <= self.size * _MAX_DEAD_SHARE:
            return
        live = sorted({slot for sequence in self._sequences for slot in sequence.slots})
        self._most_dead = self.size - len(live)
        if self._most_dead <= self.size * _MAX_DEAD_SHARE:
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
        self.size, self._most_dead = len(live), 0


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
        if is_out_of_memory(error) or isinstance(error, torch.OutOfMemoryError):
            raise OutOfMemoryError(
                "The device ran out of memory. Lower n, max_tokens or kv_cache_gb, or use a "
                "narrower dtype."
            ) from error
        raise
