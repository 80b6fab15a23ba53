"""Read the instruction once, for all the questions that come after it."""

from __future__ import annotations

from langchain_throw.runtime.cache import KVTree, all_or_nothing
from langchain_throw.runtime.model import TreeModel

# A preamble outlives its questions, so its memory is bounded.
_MAX_TOKENS = 1024


class Preamble:
    """It is read in passes of its own, so its rounding is the same whichever question is first."""

    def __init__(self, ids: tuple[int, ...]) -> None:
        self.tree = KVTree()
        self._ids, self._sequence = ids[:_MAX_TOKENS], self.tree.add_sequence()

    def read_on(self, model: TreeModel, count: int) -> bool:
        """Read up to `count` more tokens, and return whether that was all."""
        if unread := self._ids[self.tree.size :]:
            with all_or_nothing([self._sequence]):
                model.forward([(self._sequence, unread[:count])])
        return len(unread) <= count
