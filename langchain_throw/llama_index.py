"""A `ThrowReasoner` as a LlamaIndex LLM, and as a LlamaIndex tool."""

from collections.abc import AsyncGenerator, Generator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from pydantic import Field

from langchain_throw.assembly.engine import Engine
from langchain_throw.chat_models import ThrowReasoner
from langchain_throw.config.plan import Plan
from langchain_throw.errors import InputError, missing_extra
from langchain_throw.tools import DESCRIPTION, NAME, MathProblem, Reasoner, report

try:
    from llama_index.core.base.llms.generic_utils import (
        achat_to_completion_decorator,
        astream_chat_to_completion_decorator,
        chat_to_completion_decorator,
        stream_chat_to_completion_decorator,
    )
    from llama_index.core.llms import LLM, ChatMessage, ChatResponse, LLMMetadata
    from llama_index.core.llms.callbacks import llm_chat_callback
    from llama_index.core.tools import FunctionTool
except ModuleNotFoundError as error:
    raise ImportError(missing_extra("LlamaIndex", "llama-index")) from error


class ThrowLLM(LLM):
    """A response's `additional_kwargs["throw"]` holds the answer and what the search did."""

    reasoner: ThrowReasoner = Field(exclude=True)

    @property
    def metadata(self) -> LLMMetadata:
        engine = Engine(Plan.of(self.reasoner), self.reasoner.loaded_models)
        return LLMMetadata(
            model_name=engine.backend.model_name,
            context_window=engine.backend.context,
            num_output=engine.plan.max_tokens,
            is_chat_model=True,
        )

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return _as_response(self.reasoner.invoke(_as_turns(messages), **kwargs))

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return _as_response(await self.reasoner.ainvoke(_as_turns(messages), **kwargs))

    def stream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> Generator[ChatResponse]:
        yield self.chat(messages, **kwargs)

    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> AsyncGenerator[ChatResponse]:
        async def whole_reply() -> AsyncGenerator[ChatResponse]:
            yield await self.achat(messages, **kwargs)

        return whole_reply()

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return chat_to_completion_decorator(self.chat)(prompt, **kwargs)

    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return await achat_to_completion_decorator(self.achat)(prompt, **kwargs)

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return stream_chat_to_completion_decorator(self.stream_chat)(prompt, **kwargs)

    async def astream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return await astream_chat_to_completion_decorator(self.astream_chat)(prompt, **kwargs)


def create_math_tool(
    reasoner: Reasoner, *, name: str = NAME, description: str = DESCRIPTION
) -> FunctionTool:
    def solve(problem: str) -> str:
        return report(reasoner.invoke(problem))[0]

    async def asolve(problem: str) -> str:
        return report(await reasoner.ainvoke(problem))[0]

    return FunctionTool.from_defaults(
        solve, name, description, fn_schema=MathProblem, async_fn=asolve
    )


def _as_turns(messages: Sequence[ChatMessage]) -> list[Any]:
    for block in (block for message in messages for block in message.blocks):
        if block.block_type not in ("text", "thinking", "tool_call"):
            raise InputError(
                f"A message holds a block of type {block.block_type!r}. Pass text only."
            )
    turns = [(message.role.value, message.content or "") for message in messages]
    return [ToolMessage(t, tool_call_id="") if role == "tool" else (role, t) for role, t in turns]


def _as_response(reply: AIMessage) -> ChatResponse:
    text, details = str(reply.text), {"throw": reply.response_metadata["throw"]}
    message = ChatMessage(role="assistant", content=text, additional_kwargs=details)
    return ChatResponse(message=message, delta=text, additional_kwargs=details)
