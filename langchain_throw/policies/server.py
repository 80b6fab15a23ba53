"""The policy on a completions server."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from langchain_throw.config.plan import Plan
from langchain_throw.errors import ServerError
from langchain_throw.models.cache import ModelCache
from langchain_throw.policies.backend import Backend
from langchain_throw.policies.dialects import Dialect, dialect_of
from langchain_throw.policies.prompts import PromptEncoder, remote_prompts
from langchain_throw.policies.requests import Request, RequestPolicy
from langchain_throw.remote.client import Server, connect
from langchain_throw.search.protocols import POLL_SECONDS, Question


class ServerBackend(Backend):
    """Making one asks the server what kind it is, unless another has already."""

    name = "server"

    def __init__(self, plan: Plan, cache: ModelCache) -> None:
        super().__init__(plan, cache)
        server = connect(str(plan.options.base_url), plan.options, cache)
        self._policy = cache.get(
            ServerPolicy,
            (id(server), plan.model, plan.options.model),
            lambda: ServerPolicy(dialect_of(server, plan, cache), server),
        )
        self._dialect = self._policy.dialect
        self.model_name, self.capabilities = self._dialect.name, self._dialect.capabilities
        self.max_branches = int(min(self.max_branches, self.capabilities.slots))

    @property
    def prompts(self) -> PromptEncoder:
        return remote_prompts(self.plan.model, self.cache)

    @property
    def context(self) -> int:
        return self._dialect.context

    def token_ids(self, text: str) -> list[int]:
        return self._dialect.token_ids(text)

    def count_prompt(self, question: Question) -> int:
        return self._dialect.count_prompt(question)

    def check(self, question: Question) -> int:
        return self._dialect.prepare(question).length

    def load(self, beside: Sequence[object] = ()) -> ServerPolicy:
        return self._policy


class ServerPolicy(RequestPolicy):
    def __init__(self, dialect: Dialect, server: Server) -> None:
        super().__init__(dialect.prepare, dialect.capabilities.slots)
        self.dialect, self._server = dialect, server
        self._streams: dict[Request, Future[None]] = {}
        self._seeds: WeakKeyDictionary[Request, int] = WeakKeyDictionary()
        self._closed_seeds: set[int] = set()
        self._has_news = threading.Event()

    def _send(self, request: Request) -> None:
        stream = self._server.start(partial(self._stream, request), request.deadline)
        self._streams[request] = stream
        stream.add_done_callback(partial(self._end, request))

    def _abort(self, request: Request) -> None:
        # Closing the connection is what makes the server stop.
        if stream := self._streams.get(request):
            if (seed := self._seeds.get(request)) is not None:
                self._closed_seeds.add(seed)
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
        await self.dialect.wait_for_stop(closed := self._closed_seeds.copy())
        self._closed_seeds -= closed
        body = {"model": self.dialect.name, "stream": True, **self.dialect.body(request)}
        self._seeds[request] = body["seed"]
        receive = partial(self._receive, request, len(request.received))
        await self._server.stream("/v1/completions", body, receive)
        if not request.is_complete:
            raise ServerError("it ended a stream early")

    def _receive(self, request: Request, received_before: int, chunk: Any) -> None:
        sent = (chunk.get("usage") or {}).get("completion_tokens")
        for choice in chunk["choices"]:
            self.dialect.read(request, choice, sent and received_before + sent)
            if choice.get("finish_reason") == "stop":
                request.add_end()
        self._has_news.set()
