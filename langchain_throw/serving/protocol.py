"""OpenAI's chat completions format: what a request may say, and how replies and errors look."""

import time
import uuid
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ToolMessage,
    convert_to_messages,
)
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from langchain_throw.config.options import Options
from langchain_throw.errors import InputError

_Stop = Annotated[str, Field(min_length=1, max_length=200)]


class _StreamOptions(BaseModel):
    include_usage: bool = False


class _TextFormat(BaseModel):
    type: Literal["text"]


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        """An assistant's message that only calls a tool has no content."""
        if not isinstance(content, list):
            return "" if content is None else content
        try:
            return "\n".join(part["text"] for part in content)
        except KeyError, TypeError:
            raise InputError("A message has a part that is not text. Pass text only.") from None


class ChatRequest(BaseModel):
    """Fields that no search could act on, such as `top_p`, are ignored. So is `model`."""

    model_config = ConfigDict(allow_inf_nan=False, hide_input_in_errors=True)

    messages: list[_Message] = Field(min_length=1)
    model: str | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    stop: _Stop | Annotated[list[_Stop], Field(max_length=4)] | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    # A reply that silently lacked what these ask for would mislead its reader.
    n: Literal[1] | None = None
    logprobs: Literal[False] | None = None
    response_format: _TextFormat | None = None
    tools: list[Any] | None = Field(default=None, max_length=0)

    @model_validator(mode="before")
    @classmethod
    def _refuse_the_servers_settings(cls, fields: Any) -> Any:
        for name in fields if isinstance(fields, dict) else ():
            if name in Options.model_fields and name not in cls.model_fields:
                raise InputError(f"{name} is set when the server starts, and not by a request.")
        return fields

    def conversation(self) -> list[BaseMessage]:
        return [
            ToolMessage(each.content, tool_call_id="")
            if each.role == "tool"
            else convert_to_messages([(each.role, each.content)])[0]
            for each in self.messages
        ]

    def settings(self, max_tokens: int) -> dict[str, Any]:
        asked = self.max_completion_tokens or self.max_tokens or max_tokens
        given = self.model_dump(include={"temperature", "seed", "stop"}, exclude_none=True)
        return given | {"max_tokens": min(asked, max_tokens)}


@dataclass(frozen=True)
class Completion:
    model: str
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, reply: AIMessage) -> dict[str, Any]:
        body = self._body("chat.completion", "message", reply, has_role=True)
        return body | {"usage": _usage(reply)}

    def chunk(self, chunk: AIMessageChunk, is_first: bool) -> dict[str, Any]:
        return self._body("chat.completion.chunk", "delta", chunk, is_first)

    def usage_chunk(self, last: AIMessageChunk) -> dict[str, Any]:
        return vars(self) | {
            "object": "chat.completion.chunk",
            "choices": [],
            "usage": _usage(last),
        }

    def _body(self, kind: str, key: str, reply: AIMessage, has_role: bool) -> dict[str, Any]:
        message = {"role": "assistant"} if has_role else {}
        message["content"] = str(reply.text)
        if thoughts := [b["reasoning"] for b in reply.content_blocks if b["type"] == "reasoning"]:
            message["reasoning_content"] = "".join(thoughts)
        metadata = reply.response_metadata
        choice = {"index": 0, key: message, "finish_reason": metadata.get("finish_reason")}
        result = {"throw": metadata["throw"]} if "throw" in metadata else {}
        return vars(self) | {"object": kind, "choices": [choice]} | result


def _usage(reply: AIMessage) -> dict[str, Any]:
    usage = reply.usage_metadata
    assert usage
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
        "completion_tokens_details": {
            "reasoning_tokens": usage["output_token_details"]["reasoning"]
        },
    }


def error_body(status: int, message: str, code: str | None = None) -> dict[str, Any]:
    kinds = {401: "authentication_error", 429: "rate_limit_error"}
    kind = kinds.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
