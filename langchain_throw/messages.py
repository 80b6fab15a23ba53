"""Translate messages and errors to and from LangChain's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core import exceptions
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ToolMessage,
    convert_to_openai_messages,
)

from langchain_throw.errors import (
    InputError,
    ModelLoadError,
    OutOfMemoryError,
    QuestionTooLongError,
    ServerError,
    ThrowError,
)

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_READABLE_BLOCKS = (
    *("text", "reasoning", "tool_call", "tool_call_chunk", "invalid_tool_call"),
    *("server_tool_call", "server_tool_result"),
)


def as_turns(messages: Sequence[BaseMessage]) -> list[tuple[str, str]]:
    """A tool's result is data for the problem, so it is passed as the user's. Its call is not."""
    has_tools = any(isinstance(message, ToolMessage) for message in messages)
    turns: list[tuple[str, str]] = []
    for role, text in map(_as_turn, messages):
        if role == "assistant" and not text:
            continue
        # Many chat templates insist that the roles alternate.
        if has_tools and turns and turns[-1][0] == role:
            text = f"{turns.pop()[1]}\n\n{text}"
        turns.append((role, text))
    return turns


def _as_turn(message: BaseMessage) -> tuple[str, str]:
    for block in message.content_blocks:
        if block["type"] not in _READABLE_BLOCKS:
            raise InputError(f"A message holds a block of type {block['type']!r}. Pass text only.")
    if isinstance(message, ToolMessage):
        return "user", f"Result of {message.name or 'a tool'}: {message.text}"
    role = convert_to_openai_messages(message)["role"]
    if role not in _ROLES:
        raise InputError(f"A message has the role {role!r}. Use system, user or assistant.")
    return _ROLES[role], str(message.text)


def as_reply(result: dict[str, Any], message_id: str) -> AIMessage:
    content = result.pop("solution")
    if thinking := result.pop("thinking"):
        content = [{"type": "reasoning", "reasoning": thinking}, {"type": "text", "text": content}]
    return AIMessage(
        content=content,
        id=message_id,
        response_metadata={
            # A usage callback adds up by this name, and has counted a chat model's own runs.
            "model_name": "throw:" * ("llm_calls" in result) + result["model"],
            "finish_reason": result["finish_reason"],
            "normalized_finish_reason": result["finish_reason"],
            "throw": result,
        },
        usage_metadata={
            "input_tokens": result["prompt_tokens"],
            "output_tokens": result["policy_tokens"],
            "total_tokens": result["prompt_tokens"] + result["policy_tokens"],
            "output_token_details": {
                "reasoning": max(0, result["policy_tokens"] - result["solution_tokens"])
            },
        },
    )


# Each of these is caught by handlers of our error and of LangChain's.
class ThrowContextOverflowError(QuestionTooLongError, exceptions.ContextOverflowError): ...


class ThrowInputError(InputError, exceptions.ModelInvalidRequestError): ...


class ThrowModelLoadError(ModelLoadError, exceptions.ModelNotFoundError): ...


class ThrowOutOfMemoryError(OutOfMemoryError, exceptions.ModelError): ...


class ThrowModelError(ThrowError, exceptions.ModelError): ...


class ServerConnectionError(ServerError, exceptions.ModelConnectionError): ...


class ServerInvalidRequestError(ServerError, exceptions.ModelInvalidRequestError): ...


class ServerAuthenticationError(ServerError, exceptions.ModelAuthenticationError): ...


class ServerPermissionError(ServerError, exceptions.ModelPermissionDeniedError): ...


class ServerNotFoundError(ServerError, exceptions.ModelNotFoundError): ...


class ServerRateLimitError(ServerError, exceptions.ModelRateLimitError): ...


class ServerAPIError(ServerError, exceptions.ModelAPIError): ...


_BY_TYPE: dict[type, type[ThrowError]] = {
    QuestionTooLongError: ThrowContextOverflowError,
    InputError: ThrowInputError,
    ModelLoadError: ThrowModelLoadError,
    OutOfMemoryError: ThrowOutOfMemoryError,
    ThrowError: ThrowModelError,
}
_BY_STATUS: dict[int | None, type[ServerError]] = {
    None: ServerConnectionError,
    400: ServerInvalidRequestError,
    401: ServerAuthenticationError,
    403: ServerPermissionError,
    404: ServerNotFoundError,
    429: ServerRateLimitError,
}


@contextmanager
def langchain_errors() -> Iterator[None]:
    try:
        yield
    except ServerError as error:
        kind = _BY_STATUS.get(error.status, ServerAPIError)
        raise kind(str(error), error.status) from error.__cause__
    except ThrowError as error:
        if type(error) not in _BY_TYPE:
            raise
        raise _BY_TYPE[type(error)](str(error)) from error.__cause__
