"""A branch's token ids and their text, whichever engine samples them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from tokenizers.decoders import DecodeStream

from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.sampling import random_key
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Question, Token


@dataclass
class Continuation:
    question: Question
    checkpoint: Checkpoint
    prompt: list[int]
    max_tokens: int
    feature_layers: tuple[int, ...] | None
    question_key: int
    ids: list[int] = field(default_factory=list, init=False)
    _decoder: DecodeStream = field(
        default_factory=lambda: DecodeStream(skip_special_tokens=True), init=False
    )
    _held: str = field(default="", init=False)
    """Text that is kept back because it may turn out to begin a stop sequence."""

    @classmethod
    def begin(
        cls, question: Question, prompts: PromptEncoder, feature_layers: tuple[int, ...] | None
    ) -> Continuation:
        prompt = prompts.encode(question)
        max_tokens = min(question.max_tokens, prompts.context - len(prompt))
        key = random_key(question.seed, tuple(prompt))
        return cls(question, prompts.checkpoint, prompt, max_tokens, feature_layers, key)

    def fork(self, length: int) -> Continuation:
        fork = replace(self)
        for token in self.ids[:length]:
            fork.append(token)
        return fork

    def key(self, branch: Branch, ahead: int = 0) -> int:
        """The randomness of the next token, or of one that many positions after it."""
        return random_key(self.question_key, branch.path, len(self.ids) + ahead)

    def append(self, token: int, features: Any = None) -> Token:
        self.ids.append(token)
        if token in self.checkpoint.end_tokens:
            return Token(self._held, "stop", features, token)
        text, stops = self._held + self._decode(token), self.question.stop
        if found := [text.index(stop) for stop in stops if stop in text]:
            return Token(text[: min(found)], "stop", features, token)
        if len(self.ids) == self.max_tokens:
            return Token(text, "length", features, token)
        openings = (at for at in range(len(text)) for stop in stops if stop.startswith(text[at:]))
        cut = next(openings, len(text))
        self._held = text[cut:]
        return Token(text[:cut], None, features, token)

    def _decode(self, token: int) -> str:
        tokenizer = self.checkpoint.tokenizer.backend_tokenizer
        try:
            return self._decoder.step(tokenizer, token) or ""
        except Exception:  # With byte fallback, invalid UTF-8 can change text already given out.
            self._decoder = DecodeStream(skip_special_tokens=True)
            return self._decoder.step(tokenizer, token) or ""
