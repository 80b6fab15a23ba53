"""Turn a question into the token ids of a prompt."""

from __future__ import annotations

import re
import uuid

from langchain_throw.errors import ModelLoadError, QuestionTooLongError
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.search.protocols import Question

_MIN_SOLUTION_TOKENS = 128


class PromptEncoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._tokenizer = checkpoint.tokenizer
        if not self._tokenizer.chat_template:
            raise ModelLoadError(
                f"{checkpoint.name!r} has no chat template. Name its instruction-tuned version."
            )
        self.context: int = checkpoint.config.max_position_embeddings
        self._name = checkpoint.name
        self._longest_token = max(map(len, self._tokenizer.get_vocab()))
        control_tokens = "|".join(map(re.escape, self._tokenizer.get_added_vocab())) or "(?!)"
        self._control_start = re.compile(f"(?=(?:{control_tokens}))(.)", re.DOTALL)

    def encode(self, question: Question) -> list[int]:
        room = self.context - min(question.max_tokens, _MIN_SOLUTION_TOKENS)
        characters = sum(len(text) for _, text in question.messages)
        if characters > room * self._longest_token:
            raise self._too_long(f"{characters:,} characters", room)
        # Cutting a control token's text after its first character keeps it from being one.
        cut = uuid.uuid4().hex
        messages = [
            {"role": role, "content": self._control_start.sub(rf"\g<1>{cut}", text)}
            for role, text in question.messages
        ]
        prompt = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False
        )
        pieces = self._tokenizer(prompt.split(cut), add_special_tokens=False, verbose=False)
        ids = [token for piece in pieces["input_ids"] for token in piece]
        if len(ids) > room:
            raise self._too_long(f"{len(ids):,} tokens", room)
        return ids

    def _too_long(self, size: str, room: int) -> QuestionTooLongError:
        return QuestionTooLongError(
            f"The question is too long: {size}, where the context of {self._name!r} has room for "
            f"{room:,} tokens before the solution. Shorten it, or use a longer-context model."
        )
