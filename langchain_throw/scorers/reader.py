"""Let a second model follow the search's tree, so that it reads every token once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from langchain_throw.runtime.cache import CachedSequence, KVTree, all_or_nothing
from langchain_throw.runtime.model import TreeModel
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Scorer

# Bounds the activations of one pass; a CPU and a GPU are both at full speed well below it.
_PASS_TOKENS = 2048


@dataclass
class Reading:
    tokens_read: int = 0
    """Those that this branch was the first to need."""
    passes: list[torch.Tensor] = field(default_factory=list)

    def states(self, count: int) -> torch.Tensor:
        """For the last `count` tokens: (tokens, the final state then each layer's, hidden size)."""
        return torch.cat(self.passes)[-count:]


class TreeReader(Scorer):
    cost = "new_steps"

    def __init__(self, model: TreeModel) -> None:
        self.model = model
        self._sequences: dict[Branch, CachedSequence] = {}
        self._openings: dict[Branch, list[int]] = {}

    def fork(self, parent: Branch, child: Branch) -> None:
        source = self._sequences[parent]
        self._sequences[child] = source.tree.add_sequence(source)
        self._openings[child] = self._openings[parent]

    def release(self, branch: Branch) -> None:
        if sequence := self._sequences.pop(branch, None):
            sequence.tree.remove_sequence(sequence)
            del self._openings[branch]

    def _open(self, branches: Sequence[Branch], opening: list[int]) -> KVTree:
        tree = KVTree()
        for branch in branches:
            self._sequences[branch], self._openings[branch] = tree.add_sequence(), opening
        return tree

    def _length(self, branch: Branch) -> int:
        return max(len(self._sequences[branch].slots), len(self._openings[branch]))

    @contextmanager
    def _reading(
        self, new: Mapping[Branch, list[int]], layers: Sequence[int] = ()
    ) -> Iterator[dict[Branch, Reading]]:
        """Append ids to branches. If the block fails, they count as not read."""
        feeds = {branch: ids for branch, ids in new.items() if ids}
        trees = {self._sequences[branch].tree for branch in feeds}
        for branch, sequence in self._sequences.items():
            # Siblings with nothing to score yet take the question too: now it costs them nothing.
            if sequence.tree in trees and (unread := self._openings[branch][len(sequence.slots) :]):
                feeds[branch] = unread + feeds.get(branch, [])
        readings: dict[Branch, Reading] = defaultdict(Reading)
        with all_or_nothing(self._sequences[branch] for branch in feeds):
            while feeds:
                # Equal sizes keep siblings' shared tokens in one pass, where they share rows.
                size = max(1, _PASS_TOKENS // len(feeds))
                self._read({branch: ids[:size] for branch, ids in feeds.items()}, layers, readings)
                feeds = {branch: ids[size:] for branch, ids in feeds.items() if ids[size:]}
            yield readings

    def _read(
        self, feeds: dict[Branch, list[int]], layers: Sequence[int], readings: dict[Branch, Reading]
    ) -> None:
        states = self.model.forward([(self._sequences[b], ids) for b, ids in feeds.items()], layers)
        stacked = torch.stack([states.final, *(states.layers[layer] for layer in layers)], dim=1)
        counted: set[int] = set()
        for branch, rows in zip(feeds, states.rows, strict=True):
            readings[branch].tokens_read += len(set(rows) - counted)
            readings[branch].passes.append(stacked[rows])
            counted.update(rows)
