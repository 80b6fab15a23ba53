"""Any LangChain chat model as the policy. Each branch is a stream, read on a thread of its own."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableConfig

from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import ChatModel
from langchain_throw.errors import (
    InputError,
    ModelLoadError,
    ServerError,
    first_line,
    missing_extra,
)
from langchain_throw.models.cache import ModelCache
from langchain_throw.policies.backend import Backend
from langchain_throw.policies.chat_calls import Caller, ChatCalls
from langchain_throw.policies.chat_solutions import solution
from langchain_throw.policies.pieces import split_pieces
from langchain_throw.policies.prompt_limits import too_long
from langchain_throw.policies.randomness import random_key
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import POLL_SECONDS, Capabilities, Question, Token

_UNKNOWN_CONTEXT = 128_000
_CHARACTERS_A_TOKEN = 8


class ChatBackend(Backend):
    name = "llm"
    capabilities = Capabilities(continues=False, gives_ids=False)
    max_branches = 8  # A hosted model has a rate limit, and a local one few slots.

    def __init__(self, plan: Plan, cache: ModelCache) -> None:
        super().__init__(plan, cache)
        llm, options = cast(ChatModel, plan.options.llm), plan.options
        limits = options.max_corrections, options.request_timeout
        self._policy = cache.get(
            ChatPolicy, (llm.identity, limits), lambda: ChatPolicy(_calls(llm), *limits)
        )
        self._model = self._policy.calls.model
        temperature = self._policy.calls.temperature(options.temperature)
        self.capabilities = replace(self.capabilities, temperature=temperature)
        if self._model._llm_type == "chat-ollama":  # Unless told otherwise, it has one slot.
            self.capabilities, self.max_branches = replace(self.capabilities, slots=1), 2

    @property
    def context(self) -> int:
        return (self._model.profile or {}).get("max_input_tokens") or _UNKNOWN_CONTEXT

    def token_ids(self, text: str) -> list[int]:
        return self._model.get_token_ids(text)

    def count_prompt(self, question: Question) -> int:
        """An estimate: most chat models have no tokenizer that we could ask."""
        return sum(len(split_pieces(text)) for _, text in question.messages)

    def check(self, question: Question) -> int:
        characters = sum(len(text) for _, text in question.messages)
        if characters > self.context * _CHARACTERS_A_TOKEN:
            raise too_long(f"{characters:,} characters", self.model_name, self.context)
        return self.count_prompt(question)

    def load(self, beside: Sequence[object] = ()) -> ChatPolicy:
        return self._policy

    def called_from(self, question: Question, config: Any) -> Question:
        return replace(
            question, caller=Caller(cast(RunnableConfig, config)) if config else Caller()
        )

    def usage(self, question: Question) -> dict[str, int]:
        return question.caller.usage()


def _calls(llm: ChatModel) -> ChatCalls:
    model = llm.model
    if isinstance(model, str):
        try:
            from langchain.chat_models import init_chat_model
        except ModuleNotFoundError as error:
            raise ModelLoadError(missing_extra("Naming a chat model", "agents")) from error
        try:
            model = init_chat_model(model)
        except Exception as error:  # Each provider has errors of its own.
            raise ModelLoadError(
                f"llm={model!r} cannot be set up ({first_line(error)}). Name it as PROVIDER:MODEL, "
                "such as ollama:qwen3:1.7b, and install the provider's package."
            ) from error
    model, keywords = (
        (model.bound, model.kwargs) if isinstance(model, RunnableBinding) else (model, {})
    )
    if not isinstance(model, BaseChatModel):
        raise InputError(f"llm must be a LangChain chat model, and not a {type(model).__name__}.")
    return ChatCalls(model, keywords)


@dataclass
class _Stream:
    question: Question
    arrivals: deque[Token] = field(default_factory=deque)
    taken: int = 0
    started_at: float | None = None
    is_closed: bool = False


class ChatPolicy:
    """A call is never repeated, since it may cost money. One that fails ends its branch alone."""

    def __init__(self, calls: ChatCalls, max_corrections: int, patience: float) -> None:
        self.calls, self._max_corrections, self._patience = calls, max_corrections, patience
        self._streams: dict[Branch, _Stream] = {}
        self._has_news, self._last_news = threading.Event(), 0.0

    def start(
        self,
        question: Question,
        branches: Sequence[Branch],
        feature_layers: tuple[int, ...] | None,
        deadline: float,
    ) -> None:
        self._streams |= {branch: _Stream(question) for branch in branches}

    def advance(self, limits: Mapping[Branch, float]) -> list[tuple[Branch, Token]]:
        for branch in limits:
            if (stream := self._streams[branch]).started_at is None:
                stream.started_at, arguments = time.monotonic(), (stream, branch)
                threading.Thread(
                    target=self._read, args=arguments, name="throw-llm", daemon=True
                ).start()
        if not any(self._streams[branch].arrivals for branch in limits):
            self._has_news.wait(POLL_SECONDS)
            self._has_news.clear()
        return [(b, token) for b in limits for token in self._take(self._streams[b], limits[b])]

    def fork(self, parent: Branch, child: Branch) -> None:
        raise InputError("A chat model cannot continue a solution, so none can be forked.")

    def release(self, branch: Branch) -> None:
        self._streams.pop(branch).is_closed = True

    def _take(self, stream: _Stream, limit: float) -> Iterator[Token]:
        # A stream may be waiting for a slot, so it is the whole model that must not be silent.
        silence = time.monotonic() - max(self._last_news, stream.started_at or 0)
        if not stream.arrivals and silence > self._patience:
            error = f"The chat model was silent for {self._patience:g} s. Raise request_timeout."
            stream.arrivals.append(Token.failure(ServerError(error)))
        while stream.arrivals and stream.taken < limit:
            token = stream.arrivals.popleft()
            stream.taken += 1
            is_cut = stream.taken >= stream.question.max_tokens and not token.end
            yield (token := replace(token, end="length") if is_cut else token)
            if token.end:
                stream.is_closed = True
                return

    def _read(self, stream: _Stream, branch: Branch) -> None:
        question, calls = stream.question, count()

        def call(turns: Sequence[tuple[str, str]]) -> Generator[Token]:
            if stream.is_closed:
                raise CancelledError
            seed = random_key(question.seed, branch.path, next(calls))
            with closing(self.calls.stream(turns, question, seed)) as tokens:
                for token in tokens:
                    self._last_news = time.monotonic()
                    if stream.is_closed:  # Leaving the block closes the connection.
                        raise CancelledError
                    yield token

        try:
            with closing(solution(call, question, self._max_corrections)) as tokens:
                for token in islice(tokens, question.max_tokens):
                    stream.arrivals.append(token)
                    self._has_news.set()
        except Exception as error:
            stream.arrivals.append(Token.failure(error))
            self._has_news.set()
