"""Encode a template around users' and models' text, which must never become a control token."""

import re
import uuid
from collections.abc import Iterable
from typing import Any

_CUT = uuid.uuid4().hex


class TextEncoder:
    def __init__(self, tokenizer: Any, tags: Iterable[str] = ()) -> None:
        """`tags` are ordinary tokens that the model treats as markers."""
        self._backend = tokenizer.backend_tokenizer
        markers = "|".join(map(re.escape, [*tokenizer.get_added_vocab(), *tags])) or "(?!)"
        self._marker_start = re.compile(f"(?=(?:{markers}))(.)", re.DOTALL)
        # SentencePiece puts a space before any text, which is wrong for a piece in mid-text.
        # Such a piece is encoded after a private-use character, which merges with nothing.
        adds_space = tokenizer.tokenize("a")[0].startswith("\N{LOWER ONE EIGHTH BLOCK}")
        self._anchor = "\ue000" if adds_space else ""
        self._anchor_length = len(self._ids(self._anchor))

    def escape(self, text: str) -> str:
        """Mark a cut after each marker's first character, so that `encode` keeps it as text."""
        return self._marker_start.sub(rf"\g<1>{_CUT}", text)

    def break_up(self, text: str) -> str:
        """The same for someone else's tokenizer, where the cut must be a character, but unseen."""
        return self.escape(text).replace(_CUT, "\N{ZERO WIDTH SPACE}")

    def encode(self, text: str, *, is_start: bool = False) -> list[int]:
        ids: list[int] = []
        for index, piece in enumerate(text.split(_CUT)):
            if is_start and not index:
                ids += self._ids(piece)
            else:
                ids += self._ids(self._anchor + piece)[self._anchor_length :]
        return ids

    def _ids(self, text: str) -> list[int]:
        # Unlike `encode`, this lets other threads run meanwhile.
        return self._backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
