"""THROW as a LangChain chat model."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import ConfigDict, PrivateAttr

from langchain_throw.errors import InputError, QuestionTooLongError
from langchain_throw.options import Options

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


class _ContextOverflowError(QuestionTooLongError, ContextOverflowError):
    """Caught by handlers of either package's error."""


class ThrowReasoner(Options, BaseChatModel):
    """Solves a math problem by searching over a local model's solutions.

    The reply's text is the winning solution, and `response_metadata["throw"]` holds the answer
    and what the search did. Models load on the first call.
    """

    model_config = ConfigDict(extra="forbid")

    # Engines are shared through weak references, so this is what keeps the weights loaded.
    _engine: Any = PrivateAttr(default=None)

    @property
    def _llm_type(self) -> str:
        return "throw"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return self._option_values() | asdict(self.resolve())

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return self._solve(messages, stop, kwargs, is_cancelled=lambda: False)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        # A cancelled task does not stop its thread, so the search has to be told.
        abandoned = threading.Event()
        try:
            return await asyncio.to_thread(self._solve, messages, stop, kwargs, abandoned.is_set)
        finally:
            abandoned.set()

    def _solve(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None,
        overrides: dict[str, Any],
        is_cancelled: Callable[[], bool],
    ) -> ChatResult:
        if stop:
            raise InputError(
                "Stop sequences are not supported. Use max_tokens to limit a solution."
            )
        options = Options(**self._option_values() | overrides)
        question = options.build_question([_as_turn(message) for message in messages])

        from langchain_throw.engine import engine_for

        engine = self._engine = engine_for(options)
        try:
            result = engine.solve(question, options, is_cancelled=is_cancelled)
        except QuestionTooLongError as error:
            raise _ContextOverflowError(str(error)) from None
        return ChatResult(
            generations=[ChatGeneration(message=_as_message(result))] if result else []
        )

    def _option_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Options.model_fields}


def _as_turn(message: BaseMessage) -> tuple[str, str]:
    for block in message.content_blocks:
        if block["type"] not in ("text", "reasoning"):
            raise InputError(f"A message holds a block of type {block['type']!r}. Pass text only.")
    role = convert_to_openai_messages(message)["role"]
    if role not in _ROLES:
        raise InputError(f"A message has the role {role!r}. Use system, user or assistant.")
    return _ROLES[role], str(message.text)


def _as_message(result: dict[str, Any]) -> AIMessage:
    return AIMessage(
        content=result.pop("solution"),
        response_metadata={
            "model_name": result["model"],
            "finish_reason": result["finish_reason"],
            "throw": result,
        },
        usage_metadata={
            "input_tokens": result["prompt_tokens"],
            "output_tokens": result["policy_tokens"],
            "total_tokens": result["prompt_tokens"] + result["policy_tokens"],
            "output_token_details": {
                "reasoning": result["policy_tokens"] - result["solution_tokens"]
            },
        },
    )
