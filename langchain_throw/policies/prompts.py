"""Turn a question into the token ids of a prompt."""

from __future__ import annotations

from collections.abc import Sequence

from jinja2 import TemplateError

from langchain_throw.errors import InputError, ModelLoadError, QuestionTooLongError
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.text import TextEncoder
from langchain_throw.search.protocols import Question

_MIN_SOLUTION_TOKENS = 128


class PromptEncoder:
    def __init__(self, checkpoint: Checkpoint, context: int | None = None) -> None:
        if not checkpoint.tokenizer.chat_template:
            raise ModelLoadError(
                f"{checkpoint.name!r} has no chat template. Name its instruction-tuned version."
            )
        self.checkpoint = checkpoint
        self.context = context or checkpoint.context
        self._text = TextEncoder(checkpoint.tokenizer)

    def encode(self, question: Question) -> list[int]:
        """Refuses a question that leaves no room for a solution."""
        room = self.context - min(question.max_tokens, _MIN_SOLUTION_TOKENS)
        characters = sum(len(text) for _, text in question.messages)
        if characters > room * self.checkpoint.longest_token:
            raise self._too_long(f"{characters:,} characters", room)
        if len(ids := self.encode_messages(question.messages)) > room:
            raise self._too_long(f"{len(ids):,} tokens", room)
        return ids

    def encode_messages(self, messages: Sequence[tuple[str, str]]) -> list[int]:
        turns = [{"role": role, "content": self._text.escape(text)} for role, text in messages]
        try:
            prompt = self.checkpoint.tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, tokenize=False
            )
        except TemplateError as error:
            raise InputError(
                f"The chat template of {self.checkpoint.name!r} refuses these messages ({error}). "
                "Alternate user and assistant turns; system_prompt='' sends no system turn."
            ) from error
        return self._text.encode(prompt, is_start=True)

    def _too_long(self, size: str, room: int) -> QuestionTooLongError:
        return QuestionTooLongError(
            f"The question is too long: {size}, where the context of {self.checkpoint.name!r} has "
            f"room for {room:,} tokens before the solution. Shorten it, or use a longer-context "
            "model."
        )
