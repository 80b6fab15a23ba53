"""Lay out the tokens of many sequences as one batch, each seeing its own path through its tree."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from langchain_throw.runtime.attention import attend, attend_to_part, can_attend_in_parts
from langchain_throw.runtime.cache import MAX_PADDING, CachedSequence, KVTree

Feed = tuple[CachedSequence, Sequence[int]]
"""Tokens to append to a sequence."""
Guess = tuple[int, ...]
"""Tokens that might follow a feed. They are computed, but do not join the sequence."""
Drafts = Mapping[CachedSequence, Sequence[Guess]]
"""Each guess is one token, or adds one to a guess listed before it."""

# From this many new tokens a sequence, copying its slots out costs less than masking the others.
_GATHER_TOKENS = 16
# On a CPU it also does in a tree of this many times a sequence's slots.
_GATHER_WIDTH = 16


class Place(NamedTuple):
    row: int
    slot: int


@dataclass(frozen=True)
class _Block:
    """Query rows that attend in one call: to some slots, or (None) to all of their tree's."""

    rows: slice
    slots: torch.Tensor | None
    mask: torch.Tensor
    _windowed: dict[int, torch.Tensor] = field(default_factory=dict)

    def seen(self, stored: torch.Tensor, start: int = 0) -> torch.Tensor:
        """The keys and values that the mask covers, from its column `start` on."""
        if self.slots is None:
            return stored[:, :, start : self.mask.shape[1]]
        return stored.index_select(2, self.slots[start:])

    def mask_within(self, window: int | None) -> torch.Tensor:
        """Slots grow along a path, so a row's window is the last of the slots that it sees."""
        if window is None or self.mask.shape[1] <= window:
            return self.mask
        if window not in self._windowed:
            distances = (self.mask == 0).flip(1).cumsum(1).flip(1)
            self._windowed[window] = self.mask.masked_fill(distances > window, -torch.inf)
        return self._windowed[window]


@dataclass(frozen=True)
class _TreeRows:
    tree: KVTree
    rows: slice
    blocks: list[_Block]


def _common_slots(trees: Sequence[KVTree]) -> int:
    """How many first slots the trees all have from one origin."""
    first, *others = [tree.origin for tree in trees]
    return first[1] if first and all(each == first for each in others) else 0


class TreeBatch:
    """One forward pass: a row for each new token, with no padding.

    Equal tokens after equal histories share a row and a slot. That is how the prompt, and any
    opening on which siblings agree, is computed once.
    """

    def __init__(
        self,
        feeds: Sequence[Feed],
        drafts: Drafts,
        layers: Iterable[int],
        group: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        """`group` is the number of heads for each KV head."""
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.rows_of: dict[CachedSequence, list[int]] = {}
        self.guessed: dict[CachedSequence, dict[Guess, Place]] = {}
        self.kept_layers = frozenset(layers)
        self.layer_states: dict[int, torch.Tensor] = {}
        self._group, self._device = group, device
        # A GPU's fast matrix products need round sizes, and oneDNN builds one for each size.
        self._multiple = MAX_PADDING if device.type == "cuda" or dtype == torch.bfloat16 else 1
        self._mask_dtype = dtype if device.type == "mps" else torch.float32
        # A slot has one history, so a token is identified by the slot before it.
        self._places: dict[tuple[KVTree, int, int], Place] = {}
        by_tree: dict[KVTree, list[Feed]] = defaultdict(list)
        for feed in feeds:
            by_tree[feed[0].tree].append(feed)
        self._has_parts = can_attend_in_parts(device, dtype)
        self._common = _common_slots([*by_tree]) if self._has_parts else 0
        self._trees = [self._lay_out(tree, each, drafts) for tree, each in by_tree.items()]

    def attend(
        self,
        layer: int,
        queries: torch.Tensor,
        keys_values: torch.Tensor,
        scale: float,
        window: int | None,
        out: torch.Tensor | None = None,
    ) -> torch.Tensor:
        out = torch.empty_like(queries) if out is None else out
        asking, answers = queries.flatten(1, 2), out.flatten(1, 2)
        blocks: list[tuple[_Block, torch.Tensor]] = []
        for part in self._trees:
            stored = part.tree.store(layer, keys_values[:, :, part.rows])
            blocks += [(block, stored) for block in part.blocks]
        if self._common and blocks[1:] and window is None:
            self._attend_in_parts(asking, blocks, scale, answers)
            return out
        for block, stored in blocks:
            mask = block.mask_within(window)
            attend(asking[:, block.rows], block.seen(stored), mask, scale, answers[:, block.rows])
        return out

    def _attend_in_parts(
        self,
        queries: torch.Tensor,
        blocks: list[tuple[_Block, torch.Tensor]],
        scale: float,
        out: torch.Tensor,
    ) -> None:
        """All rows read the common instruction in one product, and then each block its own rest."""
        start = self._common
        common, log_weights = attend_to_part(queries, blocks[0][1][:, :, :start], None, scale)
        for block, stored in blocks:
            out[:, block.rows], own_weights = attend_to_part(
                queries[:, block.rows], block.seen(stored, start), block.mask[:, start:], scale
            )
            log_weights[:, block.rows] -= own_weights
        out.lerp_(common, log_weights.sigmoid()[..., None])

    def _lay_out(self, tree: KVTree, feeds: list[Feed], drafts: Drafts) -> _TreeRows:
        tree.compact()
        start, owners = len(self.tokens), {}
        for sequence, tokens in feeds:
            if owned := self._append(sequence, tokens):
                owners[sequence] = owned
        fed = len(self.tokens)
        guessed = [row for each, _ in feeds for row in self._guess(each, drafts.get(each, ()))]
        rows = slice(start, len(self.tokens))
        tree.expect_dead(rows.stop - fed)
        is_long = fed - start >= _GATHER_TOKENS * len(owners)
        if not guessed and (is_long or self._is_wide(tree, owners)):
            return _TreeRows(tree, rows, [self._gathered(*owner) for owner in owners.items()])
        return _TreeRows(tree, rows, [self._masked(tree, rows, owners, guessed)])

    def _is_wide(self, tree: KVTree, sequences: Iterable[CachedSequence]) -> bool:
        """Masking grows with the square of the branches, and copying only with their number."""
        if not self._has_parts:
            return False
        own = fmean(len(each.slots) for each in sequences) - self._common
        return tree.size - self._common > _GATHER_WIDTH * own

    def _append(self, sequence: CachedSequence, tokens: Sequence[int]) -> range:
        """Return the rows that this sequence was the first to need."""
        start, slots = len(self.tokens), sequence.slots
        rows = self.rows_of[sequence] = []
        for token in tokens:
            row, slot = self._place(sequence.tree, slots[-1] if slots else -1, token, len(slots))
            rows.append(row)
            slots.append(slot)
        return range(start, len(self.tokens))

    def _guess(self, sequence: CachedSequence, draft: Sequence[Guess]) -> list[tuple[Place, Place]]:
        """Return each guess's place, with that of the token before it."""
        tree, slots = sequence.tree, sequence.slots
        places = self.guessed[sequence] = {(): Place(self.rows_of[sequence][-1], slots[-1])}
        for guess in draft:
            position = len(slots) + len(guess) - 1
            places[guess] = self._place(tree, places[guess[:-1]].slot, guess[-1], position)
        return [(places[guess], places[guess[:-1]]) for guess in draft]

    def _place(self, tree: KVTree, slot_before: int, token: int, position: int) -> Place:
        if (key := (tree, slot_before, token)) not in self._places:
            self._places[key] = Place(len(self.tokens), tree.allocate())
            self.tokens.append(token)
            self.positions.append(position)
        return self._places[key]

    def _masked(
        self,
        tree: KVTree,
        rows: slice,
        owners: dict[CachedSequence, range],
        guessed: list[tuple[Place, Place]],
    ) -> _Block:
        sees = np.zeros((rows.stop - rows.start, self._padded(tree.size)), dtype=bool)
        for sequence, owned in owners.items():
            slots = np.array(sequence.slots)
            for row in owned:
                sees[row - rows.start, slots[: self.positions[row] + 1]] = True
        for place, before in guessed:
            sees[place.row - rows.start] = sees[before.row - rows.start]
            sees[place.row - rows.start, place.slot] = True
        return self._block(rows, None, torch.from_numpy(sees).to(self._device))

    def _gathered(self, sequence: CachedSequence, rows: range) -> _Block:
        length = len(sequence.slots)
        slots = np.pad(sequence.slots, (0, self._padded(length) - length))
        sees = torch.ones(len(rows), len(slots), dtype=torch.bool, device=self._device)
        index = torch.from_numpy(slots).to(self._device)
        return self._block(rows, index, sees.tril_(length - len(rows)))

    def _block(self, rows: slice | range, slots: torch.Tensor | None, sees: torch.Tensor) -> _Block:
        mask = torch.where(sees, 0.0, -torch.inf).to(self._mask_dtype)
        mask = mask[:, None].expand(-1, self._group, -1).flatten(0, 1)
        return _Block(slice(rows.start * self._group, rows.stop * self._group), slots, mask)

    def _padded(self, slots: int) -> int:
        return slots + -slots % self._multiple
