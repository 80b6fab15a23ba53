"""One call to a LangChain chat model, as a stream of tokens."""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableConfig
from pydantic import SecretStr

from langchain_throw.answers.endings import ending_of
from langchain_throw.answers.thinking import THINKING_END, THINKING_START
from langchain_throw.errors import ServerError, first_line
from langchain_throw.policies.pieces import as_plain_text, chunk_features, split_pieces
from langchain_throw.policies.prompts import template_variables
from langchain_throw.search.protocols import DEFAULT_TEMPERATURE, Question, Token

# These always say why a reply ended, so one that does not was broken off.
_REPORTS_ENDINGS = ("chat-ollama", "openai-chat", "azure-openai-chat", "anthropic-chat")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MAX_DETAIL = 400


@dataclass
class CallUsage:
    """As the model reports it. A call that we close reports nothing, so its pieces are counted."""

    input_tokens: int
    output_tokens: int = 0


@dataclass
class Caller:
    """The run that a question's calls belong to."""

    config: RunnableConfig = field(default_factory=lambda: RunnableConfig(tags=["nostream"]))
    calls: list[CallUsage] = field(default_factory=list)

    def usage(self) -> dict[str, int]:
        return {
            "llm_calls": len(self.calls),
            "prompt_tokens": sum(call.input_tokens for call in self.calls),
            "policy_tokens": sum(call.output_tokens for call in self.calls),
        }


@dataclass(frozen=True)
class ChatCalls:
    model: BaseChatModel
    keywords: Mapping[str, Any]
    """Those that the user has bound to the model."""

    def stream(
        self, turns: Sequence[tuple[str, str]], question: Question, seed: int
    ) -> Generator[Token]:
        """The last token is empty, and says why the reply ended. Closing this closes the call."""
        usage = CallUsage(sum(len(split_pieces(text)) for _, text in turns))
        question.caller.calls.append(usage)
        messages = [(role, as_plain_text(text)) for role, text in turns]
        keywords = {**self.keywords, **({"stop": list(question.stop)} if question.stop else {})}
        if "temperature" in keywords:
            keywords["temperature"] = self.temperature(question.temperature)
        try:
            chunks = self._for_call(question, seed).stream(
                messages, question.caller.config, **keywords
            )
            with closing(chunks):  # type: ignore[type-var]
                yield from self._tokens(chunks, usage)
            return
        except Exception as error:  # Each provider has errors of its own.
            status = getattr(error, "status_code", None)
            detail = self._without_secrets(first_line(error))[:_MAX_DETAIL]
        # Raised out here, so that the unredacted error is not its context.
        raise ServerError(
            f"The chat model failed ({detail}). Check that it answers a plain invoke().",
            status if isinstance(status, int) else None,
        )

    def temperature(self, ours: float) -> float | None:
        """The model keeps its own, unless ours was set or its own would make all samples equal."""
        own = self.keywords.get("temperature", getattr(self.model, "temperature", None))
        return ours if ours != DEFAULT_TEMPERATURE or own == 0 else own

    def _tokens(self, chunks: Iterator[AIMessageChunk], usage: CallUsage) -> Iterator[Token]:
        ending, is_thinking, reported = None, False, CallUsage(0)
        for chunk in chunks:
            ending = ending_of(chunk.response_metadata) or ending
            thought = "".join(
                b.get("reasoning", "") for b in chunk.content_blocks if b["type"] == "reasoning"
            )
            features = chunk_features(chunk.response_metadata.get("logprobs"))
            for text, is_thought in ((thought, True), (str(chunk.text), False)):
                if text and is_thought != is_thinking:
                    is_thinking = is_thought
                    yield Token(THINKING_START if is_thought else THINKING_END, is_inserted=True)
                for piece in split_pieces(text):
                    usage.output_tokens += 1
                    yield Token(piece, features=features)
                    features = None
            if counts := chunk.usage_metadata:
                reported.input_tokens += counts["input_tokens"]
                reported.output_tokens += counts["output_tokens"]
        if ending is None and self.model._llm_type in _REPORTS_ENDINGS:
            raise ConnectionError("its stream broke off")
        if reported.output_tokens:
            usage.input_tokens, usage.output_tokens = reported.input_tokens, reported.output_tokens
        yield Token("", ending or "stop")

    def _for_call(self, question: Question, seed: int) -> BaseChatModel:
        """A copy whose samples differ from each other. Equal ones would only seem to agree."""
        model, fields = self.model, type(self.model).model_fields
        update: dict[str, Any] = {"cache": False}
        if "seed" in fields and (self._is_local() or getattr(model, "seed", None) is not None):
            update["seed"] = seed % 2**31
        if "temperature" in fields:
            update["temperature"] = self.temperature(question.temperature)
        if model._llm_type == "chat-ollama" and getattr(model, "reasoning", None) is None:
            update["reasoning"] = question.thinking
        # Local servers take the template's variables here, and hosted ones refuse them.
        if "extra_body" in fields and (self._is_local() or question.template_arguments != "{}"):
            body = getattr(model, "extra_body", None) or {}
            variables = template_variables(question, body.get("chat_template_kwargs"))
            update["extra_body"] = body | {"chat_template_kwargs": variables}
        return model.model_copy(update=update)

    def _is_local(self) -> bool:
        url = getattr(self.model, "openai_api_base", None)
        return self.model._llm_type == "chat-ollama" or urlsplit(url or "").hostname in _LOOPBACK

    def _without_secrets(self, text: str) -> str:
        for secret in sorted(secrets_in([vars(self.model), self.keywords]), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """Keys hide in fields, in headers and in URLs."""
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from secrets_in(each, f"{name} {key}".lower())
    elif isinstance(value, list):
        for each in value:
            yield from secrets_in(each, name)
    elif isinstance(value, SecretStr):
        yield from filter(None, [value.get_secret_value()])
    elif isinstance(value, str) and any(
        word in name for word in ("key", "header", "secret", "auth")
    ):
        yield from value.split()[-1:]
    elif isinstance(value, str) and (password := re.search(r"://[^/@:]*:([^/@]+)@", value)):
        yield password[1]
