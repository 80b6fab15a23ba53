"""An OpenAI-compatible server. Its requests share the scheduler, as any concurrent calls do."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.messages import AIMessageChunk
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from langchain_throw.chat_models import ThrowReasoner
from langchain_throw.errors import InputError, QuestionTooLongError, ServerError, ThrowError
from langchain_throw.serving.access import check_caller
from langchain_throw.serving.protocol import ChatRequest, Completion, error_body

logger = logging.getLogger("langchain_throw")

MAX_BODY_BYTES = 2**20
_HEALTH = "/health"


def create_app(
    reasoner: ThrowReasoner, *, api_key: str | None = None, max_requests: int = 64
) -> Starlette:
    """Load the models. `max_requests` counts those that run and those that wait."""
    engine, started = reasoner.load(), int(time.time())
    name = engine.backend.model_name

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def models(request: Request) -> Response:
        model = {"id": name, "object": "model", "created": started, "owned_by": "langchain-throw"}
        return JSONResponse({"object": "list", "data": [model]})

    completions = _Completions(reasoner, name, engine.plan.max_tokens, max_requests)
    return Starlette(
        routes=[
            Route(_HEALTH, health),
            Route("/v1/models", models),
            Route("/v1/chat/completions", completions, methods=["POST"]),
        ],
        middleware=[Middleware(_Guard, api_key)],
        exception_handlers=dict.fromkeys(
            (HTTPException, ValidationError, ThrowError, Exception), _error_response
        ),
    )


@dataclass(frozen=True)
class _Guard:
    app: ASGIApp
    api_key: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if scope["type"] == "http" and scope["path"] != _HEALTH:
            try:
                check_caller(request := Request(scope), self.api_key)
            except HTTPException as refusal:
                app = await _error_response(request, refusal)
        await app(scope, receive, send)


@dataclass
class _Completions:
    reasoner: ThrowReasoner
    model: str
    max_tokens: int
    max_requests: int
    requests: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            chat = ChatRequest.model_validate_json(await _body(Request(scope, receive)))
        except ClientDisconnect:
            return
        if self.requests >= self.max_requests:
            message = f"The server has {self.max_requests} requests already. Try again shortly."
            raise HTTPException(429, message, {"Retry-After": "5"})
        self.requests += 1
        try:
            await _while_connected(self._reply(chat, scope, receive, send), receive)
        finally:
            self.requests -= 1

    async def _reply(self, chat: ChatRequest, scope: Scope, receive: Receive, send: Send) -> None:
        messages, settings = chat.conversation(), chat.settings(self.max_tokens)
        completion = Completion(self.model)
        if not chat.stream:
            reply = await self.reasoner.ainvoke(messages, **settings)
            return await JSONResponse(completion.whole(reply))(scope, receive, send)
        stream = cast(AsyncGenerator[AIMessageChunk], self.reasoner.astream(messages, **settings))
        async with aclosing(stream) as chunks:
            # A question that is refused must get its status, which the first event would fix.
            events = _events(completion, chat, await anext(chunks), chunks)
            headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
            await StreamingResponse(events, 200, headers, "text/event-stream").stream_response(send)


async def _body(request: Request) -> bytes:
    # A web page can post other types to this machine without the browser asking first.
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise HTTPException(415, "Send the request with 'Content-Type: application/json'.")
    body = bytearray()
    # Starlette's own limit answers in plain text, which OpenAI's clients cannot read.
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"A request may have at most {MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


async def _while_connected(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """After the body, the only message left to receive is that the client has gone."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _events(
    completion: Completion,
    chat: ChatRequest,
    chunk: AIMessageChunk,
    rest: AsyncIterator[AIMessageChunk],
) -> AsyncIterator[str]:
    yield _event(completion.chunk(chunk, is_first=True))
    try:
        async for chunk in rest:
            yield _event(completion.chunk(chunk, is_first=False))
    except Exception as error:
        logger.exception("A search failed")
        yield _event(error_body(*_explain(error)))
        return
    if chat.stream_options and chat.stream_options.include_usage:
        yield _event(completion.usage_chunk(chunk))
    yield "data: [DONE]\n\n"


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"


async def _error_response(request: Request, error: Exception) -> Response:
    status, message, code = _explain(error)
    if isinstance(error, ServerError):
        logger.error("A search failed: %s", error)
    return JSONResponse(error_body(status, message, code), status, getattr(error, "headers", None))


def _explain(error: Exception) -> tuple[int, str, str | None]:
    match error:
        case HTTPException():
            return error.status_code, error.detail, None
        case ValidationError():
            first = error.errors()[0]
            place = "".join(f"{name}: " for name in first["loc"][:1])
            return 400, place + first["msg"].removeprefix("Value error, "), None
        case QuestionTooLongError():
            return 400, str(error), "context_length_exceeded"
        case InputError():
            return 400, str(error), None
        case ServerError():  # Its address and its words are the operator's business.
            return 502, "The model's server failed. This server's log has the cause.", None
        case ThrowError():
            return 500, str(error), None
    return 500, "The search failed. This server's log has the cause.", None
