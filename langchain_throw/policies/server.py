"""The policy on a vLLM completions server."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from langchain_throw.errors import ServerError
from langchain_throw.policies.backend import TokenizingBackend, check_vllm_temperature
from langchain_throw.policies.prompts import PromptEncoder, remote_prompts
from langchain_throw.policies.requests import Request, RequestPolicy
from langchain_throw.remote.client import Server, connect
from langchain_throw.search.protocols import POLL_SECONDS, Question, TokenFeatures


class ServerPolicy(RequestPolicy):
    def __init__(self, prompts: PromptEncoder, server: Server) -> None:
        super().__init__(prompts)
        self._server = server
        self._streams: dict[Request, Future[None]] = {}
        self._has_news = threading.Event()

    def _send(self, request: Request) -> None:
        stream = self._server.start(partial(self._stream, request), request.deadline)
        self._streams[request] = stream
        stream.add_done_callback(partial(self._end, request))

    def _abort(self, request: Request) -> None:
        # Closing the connection is what makes the server stop.
        if stream := self._streams.get(request):
            stream.cancel()

    def _poll(self) -> None:
        self._has_news.wait(POLL_SECONDS)
        self._has_news.clear()

    def _end(self, request: Request, stream: Future[None]) -> None:
        del self._streams[request]
        if not (stream.cancelled() or request.is_complete):
            request.error = stream.exception()
        self._has_news.set()

    async def _stream(self, request: Request) -> None:
        if request.is_complete:  # Only the end of the last attempt's stream was lost.
            return
        body = {
            "model": self.prompts.files.name,
            "prompt": request.prompt,
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            **request.sampling,
        }
        receive = partial(self._receive, request, len(request.received))
        await self._server.stream("/v1/completions", body, receive)
        if not request.is_complete:
            raise ServerError("it ended a stream early")

    def _receive(self, request: Request, received_before: int, chunk: Any) -> None:
        for choice in chunk["choices"]:
            if (tokens := choice.get("token_ids")) is None and choice.get("text"):
                raise ValueError("it has no token_ids")
            # The server's own count shows a message that was lost whole.
            count = len(request.received) - received_before + len(tokens or ())
            sent = (chunk.get("usage") or {}).get("completion_tokens", count)
            if tokens and sent > count and not request.is_complete:
                raise ServerError("a message of its stream was lost")
            for index, token in enumerate(tokens or ()):
                features = None
                if request.continuation.feature_layers is not None:
                    logprobs = choice["logprobs"]
                    features = TokenFeatures.from_logprobs(
                        logprobs["token_logprobs"][index], logprobs["top_logprobs"][index].values()
                    )
                request.add(token, features)
            if choice.get("finish_reason") == "stop":
                request.add_end()
        self._has_news.set()


class ServerBackend(TokenizingBackend):
    name = "server"

    @property
    def prompts(self) -> PromptEncoder:
        return remote_prompts(self.plan.model, self.cache)

    def check(self, question: Question) -> int:
        check_vllm_temperature(question)
        return super().check(question)

    def load(self, beside: Sequence[object] = ()) -> ServerPolicy:
        server = connect(str(self.plan.options.base_url), self.plan.options, self.cache)
        prompts = self.prompts
        return self.cache.get(
            ServerPolicy, (id(server), self.plan.model), lambda: ServerPolicy(prompts, server)
        )
