"""Lay out the tokens of many sequences as one batch, and attend over their trees."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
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


@dataclass(frozen=True)
class _TreeRows:
    tree: KVTree
    rows: slice
    mask: torch.Tensor


class TreeBatch:
    """One forward pass: a row for each new token, with no padding.

    Sequences that are equal and get equal tokens share their rows and slots. That is how the
    prompt, and any opening on which siblings agree, is computed once.
    """

    def __init__(self, feeds: Sequence[Feed], device: torch.device, dtype: torch.dtype) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.rows_of: dict[CachedSequence, range] = {}
        self.trees: list[_TreeRows] = []
        self.layer_states: dict[int, torch.Tensor] = {}
        by_tree: dict[KVTree, list[Feed]] = defaultdict(list)
        for feed in feeds:
            by_tree[feed[0].tree].append(feed)
        for tree, tree_feeds in by_tree.items():
            tree.compact()
            start = len(self.tokens)
            mask = torch.from_numpy(self._append(tree, tree_feeds)).to(device, dtype)
            self.trees.append(_TreeRows(tree, slice(start, len(self.tokens)), mask))

    def _append(self, tree: KVTree, feeds: list[Feed]) -> np.ndarray:
        """Give the feeds rows and slots; return the additive mask of rows by slots."""
        first_row = len(self.tokens)
        distinct: dict[tuple[int, ...], CachedSequence] = {}
        for sequence, tokens in feeds:
            length = len(sequence.slots)
            # A slot has one history, so the last slot identifies the whole sequence.
            twin = distinct.setdefault((sequence.slots[-1] if length else -1, *tokens), sequence)
            if twin is sequence:
                self.rows_of[sequence] = range(len(self.tokens), len(self.tokens) + len(tokens))
                self.tokens += tokens
                self.positions += range(length, length + len(tokens))
                sequence.slots += tree.allocate(len(tokens))
            else:
                self.rows_of[sequence] = self.rows_of[twin]
                sequence.slots += twin.slots[length:]
        mask = np.full((len(self.tokens) - first_row, tree.size), -np.inf, dtype=np.float32)
        for sequence in distinct.values():
            slots = np.array(sequence.slots)
            for row in self.rows_of[sequence]:
                mask[row - first_row, slots[: self.positions[row] + 1]] = 0
        return mask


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
        outputs.append(_attend(query[:, :, part.rows], stored, part.mask, scaling))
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
