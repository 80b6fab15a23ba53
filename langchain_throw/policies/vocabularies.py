"""Between text and token ids: by a tokenizer, or by pieces where a server gives only text."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Protocol

from tokenizers.decoders import DecodeStream

from langchain_throw.answers.thinking import THINKING_END, THINKING_START
from langchain_throw.models.files import ModelFiles
from langchain_throw.models.text import TextEncoder
from langchain_throw.policies.pieces import split_pieces


class Vocabulary(Protocol):
    @property
    def end_tokens(self) -> set[int]: ...

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Iterable[int]) -> str: ...

    def decoder(self) -> Callable[[int], str]:
        """Gives each token's text in turn, holding back half a character."""


class ModelVocabulary:
    def __init__(self, files: ModelFiles, text: TextEncoder) -> None:
        self._files, self._tokenizer = files, files.tokenizer.backend_tokenizer
        self._text = text

    @property
    def end_tokens(self) -> set[int]:
        return self._files.end_tokens

    def encode(self, text: str) -> list[int]:
        return self._text.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode(list(ids))

    def decoder(self) -> Callable[[int], str]:
        stream = DecodeStream(skip_special_tokens=True)

        def decode(token: int) -> str:
            nonlocal stream
            # Some tokenizers count these as special tokens, which have no text.
            if (name := self._tokenizer.id_to_token(token)) in (THINKING_START, THINKING_END):
                return str(name)
            try:
                return stream.step(self._tokenizer, token) or ""
            except (
                Exception
            ):  # With byte fallback, invalid UTF-8 can change text already given out.
                stream = DecodeStream(skip_special_tokens=True)
                return stream.step(self._tokenizer, token) or ""

        return decode


class PieceVocabulary:
    """Numbers one question's pieces of text as they come. The prompt is the piece after the end."""

    PROMPT = 1

    def __init__(self, prompt: str) -> None:
        self.end_tokens = {0}
        self._pieces, self._numbers = {0: "", self.PROMPT: prompt}, count(2)

    def encode(self, text: str) -> list[int]:
        # Two threads encode, and a counter never gives both one number.
        pieces = {next(self._numbers): piece for piece in split_pieces(text)}
        self._pieces.update(pieces)
        return list(pieces)

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self._pieces[each] for each in ids)

    def decoder(self) -> Callable[[int], str]:
        return self._pieces.__getitem__
