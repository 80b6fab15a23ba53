"""Turn a question into a prompt."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError

from langchain_throw.answers.thinking import CLOSE_THINKING, THINKING_START
from langchain_throw.errors import InputError, ModelLoadError
from langchain_throw.models.cache import ModelCache
from langchain_throw.models.files import ModelFiles
from langchain_throw.models.text import TextEncoder
from langchain_throw.policies.prompt_limits import room_for_prompt, too_long
from langchain_throw.policies.vocabularies import ModelVocabulary, Vocabulary
from langchain_throw.search.protocols import Question

# Some templates write today's date into the prompt, which would change a seeded answer daily.
# transformers passes no functions to a template, so a macro takes the place of its clock.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f"|replace('%{c}', '{datetime(2025, 7, 1):%{c}}')" for c in "aAbBdHIjmMpSyY")
    + " }}{% endmacro %}{{ '' }}"
)


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    vocabulary: Vocabulary
    length: int
    """In the model's own tokens, as `context` is."""
    context: int
    opens_thinking: bool
    """The template itself begins the thinking, so the model writes no tag."""
    identity: Hashable
    """What keys the randomness of its solutions."""


class PromptEncoder:
    def __init__(self, files: ModelFiles, context: int | None = None) -> None:
        if not files.tokenizer.chat_template:
            raise ModelLoadError(
                f"{files.name!r} has no chat template. Name its instruction-tuned version."
            )
        self.files, self.context = files, context or files.context
        self._text = TextEncoder(files.tokenizer)
        self._vocabulary = ModelVocabulary(files, self._text)

    @property
    def adds_bos(self) -> bool:
        return self.files.tokenizer.encode("")[:1] == [self.files.tokenizer.bos_token_id]

    def prepare(self, question: Question) -> Prompt:
        ids, opens_thinking = self.encode(question), ends_in_thinking(self.render(question))
        return Prompt(ids, self._vocabulary, len(ids), self.context, opens_thinking, tuple(ids))

    def encode(self, question: Question) -> list[int]:
        """Refuses a question that leaves no room for a solution."""
        room = room_for_prompt(self.context, question)
        characters = sum(len(text) for _, text in question.messages)
        if characters > room * self.files.longest_token:
            raise too_long(f"{characters:,} characters", self.files.name, room)
        if len(ids := self.encode_unchecked(question)) > room:
            raise too_long(f"{len(ids):,} tokens", self.files.name, room)
        return ids

    def encode_unchecked(self, question: Question) -> list[int]:
        return self._text.encode(self._render(question, self._text.escape), is_start=True)

    def render(self, question: Question) -> str:
        """For a server that takes text."""
        return self._render(question, self._text.break_up)

    def token_ids(self, text: str) -> list[int]:
        return self.files.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).ids

    def preamble(self, question: Question, prompt: list[int]) -> tuple[int, ...]:
        """The start of the prompt that every question under the same instruction shares."""
        system = [turn for turn in question.messages if turn[0] == "system"]
        other = self.encode_unchecked(replace(question, messages=(*system, ("user", "?"))))
        pairs = zip(prompt[:-1], other, strict=False)
        return tuple(token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    def _render(self, question: Question, escape: Callable[[str], str]) -> str:
        turns = [{"role": role, "content": escape(text)} for role, text in question.messages]
        tokenizer = self.files.tokenizer
        try:
            prompt = tokenizer.apply_chat_template(
                turns,
                chat_template=_FIXED_CLOCK + tokenizer.get_chat_template(),
                add_generation_prompt=True,
                tokenize=False,
                **template_variables(question),
            )
        except TemplateError as error:
            raise InputError(
                f"The chat template of {self.files.name!r} refuses these messages ({error}). "
                "Alternate user and assistant turns; system_prompt='' sends no system turn."
            ) from error
        return closed_unless_wanted(prompt, question)


def remote_prompts(name: str, cache: ModelCache) -> PromptEncoder:
    """For a model that another engine runs, so that our runtime's limits do not apply."""
    return cache.get(PromptEncoder, name, lambda: PromptEncoder(ModelFiles(name)))


def template_variables(question: Question, own: dict[str, Any] | None = None) -> dict[str, Any]:
    """`own` are those that a chat model was set up with."""
    switches = {
        "enable_thinking": question.thinking,  # SmolLM3's and Qwen3's name for it
        "thinking": question.thinking,  # Granite's and DeepSeek's
    }
    return switches | (own or {}) | json.loads(question.template_arguments)


def ends_in_thinking(prompt: str) -> bool:
    return prompt.rstrip().endswith(THINKING_START)


def closed_unless_wanted(prompt: str, question: Question) -> str:
    """Some templates open the thinking whatever they are told."""
    return prompt + CLOSE_THINKING * (ends_in_thinking(prompt) and not question.thinking)
