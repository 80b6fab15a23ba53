"""Turn a question into the token ids of a prompt."""

from __future__ import annotations

import json
from dataclasses import replace
from datetime import datetime
from itertools import takewhile

from jinja2 import TemplateError

from langchain_throw.answers.thinking import CLOSE_THINKING, THINKING_START
from langchain_throw.errors import InputError, ModelLoadError, QuestionTooLongError
from langchain_throw.models.cache import ModelCache
from langchain_throw.models.files import ModelFiles
from langchain_throw.models.text import TextEncoder
from langchain_throw.search.protocols import Question

_MIN_SOLUTION_TOKENS = 128
# Some templates write today's date into the prompt, which would change a seeded answer daily.
# transformers passes no functions to a template, so a macro takes the place of its clock.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f"|replace('%{c}', '{datetime(2025, 7, 1):%{c}}')" for c in "aAbBdHIjmMpSyY")
    + " }}{% endmacro %}{{ '' }}"
)


class PromptEncoder:
    def __init__(self, files: ModelFiles, context: int | None = None) -> None:
        if not files.tokenizer.chat_template:
            raise ModelLoadError(
                f"{files.name!r} has no chat template. Name its instruction-tuned version."
            )
        self.files = files
        self.context = context or files.context
        self.text = TextEncoder(files.tokenizer)

    def encode(self, question: Question) -> list[int]:
        """Refuses a question that leaves no room for a solution."""
        room = self.context - min(question.max_tokens, _MIN_SOLUTION_TOKENS)
        characters = sum(len(text) for _, text in question.messages)
        if characters > room * self.files.longest_token:
            raise self._too_long(f"{characters:,} characters", room)
        if len(ids := self.encode_unchecked(question)) > room:
            raise self._too_long(f"{len(ids):,} tokens", room)
        return ids

    def encode_unchecked(self, question: Question) -> list[int]:
        return self.text.encode(self._render(question), is_start=True)

    def opens_thinking(self, question: Question) -> bool:
        """Whether the template itself begins the thinking, so that the model writes no tag."""
        return _ends_in_thinking(self._render(question))

    def preamble(self, question: Question, prompt: list[int]) -> tuple[int, ...]:
        """The start of the prompt that every question under the same instruction shares."""
        system = [turn for turn in question.messages if turn[0] == "system"]
        other = self.encode_unchecked(replace(question, messages=(*system, ("user", "?"))))
        pairs = zip(prompt[:-1], other, strict=False)
        return tuple(token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    def _render(self, question: Question) -> str:
        turns = [{"role": r, "content": self.text.escape(text)} for r, text in question.messages]
        arguments = {
            "enable_thinking": question.thinking,  # SmolLM3's and Qwen3's name for it
            "thinking": question.thinking,  # Granite's and DeepSeek's
        } | json.loads(question.template_arguments)
        tokenizer = self.files.tokenizer
        try:
            prompt = tokenizer.apply_chat_template(
                turns,
                chat_template=_FIXED_CLOCK + tokenizer.get_chat_template(),
                add_generation_prompt=True,
                tokenize=False,
                **arguments,
            )
        except TemplateError as error:
            raise InputError(
                f"The chat template of {self.files.name!r} refuses these messages ({error}). "
                "Alternate user and assistant turns; system_prompt='' sends no system turn."
            ) from error
        is_unwanted = _ends_in_thinking(prompt) and not question.thinking
        return prompt + CLOSE_THINKING * is_unwanted

    def _too_long(self, size: str, room: int) -> QuestionTooLongError:
        return QuestionTooLongError(
            f"The question is too long: {size}, where the context of {self.files.name!r} has "
            f"room for {room:,} tokens before the solution. Shorten it, or use a longer-context "
            "model."
        )


def remote_prompts(name: str, cache: ModelCache) -> PromptEncoder:
    """For a model that another engine runs, so that our runtime's limits do not apply."""
    return cache.get(PromptEncoder, name, lambda: PromptEncoder(ModelFiles(name)))


def _ends_in_thinking(prompt: str) -> bool:
    return prompt.rstrip().endswith(THINKING_START)
