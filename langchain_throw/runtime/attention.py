"""Lay out the tokens of many sequences as one batch, and attend over their trees."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from langchain_throw.runtime.cache import CachedSequence, KVTree

TREE_ATTENTION = "throw_tree"

Feed = tuple[CachedSequence, Sequence[int]]
"""Tokens to append to a sequence."""


# From this many new tokens a sequence, copying its slots out costs less than masking the others.
_GATHER_TOKENS = 16


@dataclass(frozen=True)
class _Block:
    """Rows that attend in one call: to some slots, or (None) to all of their tree's."""

    rows: slice
    slots: torch.Tensor | None
    mask: torch.Tensor


@dataclass(frozen=True)
class _TreeRows:
    tree: KVTree
    rows: slice
    blocks: list[_Block]


class TreeBatch:
    """One forward pass: a row for each new token, with no padding.

    Equal tokens after equal histories share a row and a slot. That is how the prompt, and any
    opening on which siblings agree, is computed once.
    """

    def __init__(
        self, feeds: Sequence[Feed], layers: Iterable[int], device: torch.device, dtype: torch.dtype
    ) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.rows_of: dict[CachedSequence, list[int]] = {}
        self.trees: list[_TreeRows] = []
        self.kept_layers = set(layers)
        self.layer_states: dict[int, torch.Tensor] = {}
        self._device, self._dtype = device, dtype
        by_tree: dict[KVTree, list[Feed]] = defaultdict(list)
        for feed in feeds:
            by_tree[feed[0].tree].append(feed)
        for tree, tree_feeds in by_tree.items():
            tree.compact()
            start = len(self.tokens)
            owners = self._append(tree, tree_feeds)
            rows = slice(start, len(self.tokens))
            if rows.stop - start >= _GATHER_TOKENS * len(owners):
                blocks = [self._gathered(*owner) for owner in owners.items()]
            else:
                blocks = [self._masked(tree, rows, owners)]
            self.trees.append(_TreeRows(tree, rows, blocks))

    def _append(self, tree: KVTree, feeds: list[Feed]) -> dict[CachedSequence, range]:
        """Give the feeds rows and slots; return the rows that each was the first to need."""
        owners = {}
        # A slot has one history, so a token is identified by the slot before it.
        made: dict[tuple[int, int], tuple[int, int]] = {}
        for sequence, tokens in feeds:
            start, slots = len(self.tokens), sequence.slots
            rows = self.rows_of[sequence] = []
            for token in tokens:
                if (key := (slots[-1] if slots else -1, token)) not in made:
                    made[key] = len(self.tokens), tree.allocate()
                    self.tokens.append(token)
                    self.positions.append(len(slots))
                row, slot = made[key]
                rows.append(row)
                slots.append(slot)
            if len(self.tokens) > start:
                owners[sequence] = range(start, len(self.tokens))
        return owners

    def _masked(self, tree: KVTree, rows: slice, owners: dict[CachedSequence, range]) -> _Block:
        mask = np.full((rows.stop - rows.start, tree.size), -np.inf, dtype=np.float32)
        for sequence, owned in owners.items():
            slots = np.array(sequence.slots)
            for row in owned:
                mask[row - rows.start, slots[: self.positions[row] + 1]] = 0
        return _Block(rows, None, torch.from_numpy(mask).to(self._device, self._dtype))

    def _gathered(self, sequence: CachedSequence, rows: range) -> _Block:
        slots = torch.tensor(sequence.slots, device=self._device)
        mask = slots.new_full((len(rows), len(slots)), -torch.inf, dtype=self._dtype)
        return _Block(slice(rows.start, rows.stop), slots, mask.triu_(len(slots) - len(rows) + 1))


def _tree_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    tree_batch: TreeBatch,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    outputs = []
    for part in tree_batch.trees:
        stored = part.tree.store(module.layer_idx, key[0, :, part.rows], value[0, :, part.rows])
        for block in part.blocks:
            seen = stored if block.slots is None else stored.index_select(2, block.slots)
            outputs.append(_attend(query[:, :, block.rows], seen, block.mask, scaling))
    return torch.cat(outputs, dim=1), None


def _attend(
    query: torch.Tensor, stored: torch.Tensor, mask: torch.Tensor, scale: float
) -> torch.Tensor:
    _, heads, count, head_size = query.shape
    # Heads that share their keys become rows of one head, so that those keys are read once.
    group = heads // stored.shape[1]
    rows = query.reshape(1, -1, group * count, head_size)
    # In 16 bits, torch's CPU kernel takes twice as long for one row as for two.
    if group * count == 1 and query.is_cpu and query.element_size() == 2:
        rows = rows.repeat(1, 1, 2, 1)
    attended = scaled_dot_product_attention(
        rows, stored[:1], stored[1:], mask.repeat(group, 1) if group > 1 else mask, scale=scale
    )
    return attended[:, :, : group * count].reshape(query.shape).transpose(1, 2)


AttentionInterface.register(TREE_ATTENTION, _tree_attention)
