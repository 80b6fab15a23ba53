"""A policy over an engine that takes requests: token ids in, a stream of token ids out."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_throw.policies.continuations import Continuation
from langchain_throw.policies.prompts import Prompt
from langchain_throw.policies.randomness import random_key
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Question, Token, TokenFeatures

# Enough to hold nearly all the probability, and within vLLM's default cap of 20.
_TOP_LOGPROBS = 10


@dataclass(eq=False)
class Request:
    """One stretch of one branch. The engine's side adds tokens, perhaps from another thread."""

    context: list[int]
    count: int
    key: int
    continuation: Continuation
    deadline: float
    received: list[int] = field(default_factory=list)
    arrivals: deque[tuple[int, TokenFeatures | None]] = field(default_factory=deque)
    is_complete: bool = False
    error: BaseException | None = None

    @property
    def prompt(self) -> list[int]:
        """With the tokens received, so that a retry goes on from them and doubles none."""
        return self.context + self.received

    @property
    def sampling(self) -> dict[str, Any]:
        """Every field is given: a server fills the rest from the model's generation_config.json."""
        return {
            "n": 1,
            "max_tokens": self.count - len(self.received),
            "seed": random_key(self.key, len(self.received)),
            "temperature": self.continuation.question.temperature,
            "top_p": 1.0,
            "top_k": 0,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "stop_token_ids": sorted(self.continuation.vocabulary.end_tokens),
            "logprobs": None if self.continuation.feature_layers is None else _TOP_LOGPROBS,
        }

    def add(self, token: int, features: TokenFeatures | None) -> None:
        if self.is_complete:
            return
        self.received.append(token)
        self.arrivals.append((token, features))
        is_end = token in self.continuation.vocabulary.end_tokens
        self.is_complete = is_end or len(self.received) == self.count

    def add_end(self) -> None:
        """For an engine that reports a stop, but leaves the end token out."""
        self.add(min(self.continuation.vocabulary.end_tokens), TokenFeatures.from_logprobs(0, [0]))


class RequestPolicy(ABC):
    """Forks and Stage II send their ids again, and the engine's prefix cache recognises them."""

    def __init__(self, prepare: Callable[[Question], Prompt], slots: float = math.inf) -> None:
        self._prepare, self._slots = prepare, slots
        self._open: dict[Branch, tuple[Continuation, float]] = {}
        self._requests: dict[Branch, Request] = {}

    @abstractmethod
    def _send(self, request: Request) -> None: ...

    @abstractmethod
    def _abort(self, request: Request) -> None: ...

    @abstractmethod
    def _poll(self) -> None:
        """Give the engine a moment to add tokens."""

    def start(
        self,
        question: Question,
        branches: Sequence[Branch],
        feature_layers: tuple[int, ...] | None,
        deadline: float,
    ) -> None:
        empty = Continuation.begin(question, self._prepare(question), feature_layers)
        self._open |= {branch: (empty.fork(0), deadline) for branch in branches}

    def advance(self, limits: Mapping[Branch, float]) -> list[tuple[Branch, Token]]:
        # An insertion that a limit cut in two goes on first, and needs no request.
        if rest := [(b, t) for b in limits for t in self._open[b][0].insert(limits[b])]:
            return rest
        requests = {b: sent for b, limit in limits.items() if (sent := self._request(b, limit))}
        if not any(request.arrivals for request in requests.values()):
            self._poll()
        return [(branch, t) for branch in requests for t in self._take(branch, limits[branch])]

    def fork(self, parent: Branch, child: Branch) -> None:
        continuation, deadline = self._open[parent]
        self._open[child] = continuation.fork(parent.length), deadline

    def release(self, branch: Branch) -> None:
        del self._open[branch]
        self._drop_request(branch)

    def _take(self, branch: Branch, limit: float) -> Iterator[Token]:
        request = self._requests[branch]
        continuation = request.continuation
        # A stop sequence may end the branch, though the engine does not know of it.
        while request.arrivals and len(continuation.ids) < limit and not continuation.has_ended:
            yield from (tokens := [*continuation.append(*request.arrivals.popleft(), limit)])
            if tokens[-1].is_inserted or continuation.is_inserting:
                # The engine has gone on without the insertion, so it must start again after it.
                return self._drop_request(branch)
        has_room = len(continuation.ids) < limit and not continuation.has_ended
        if request.error and not request.arrivals and has_room:
            yield Token.failure(request.error)

    def _drop_request(self, branch: Branch) -> None:
        if (request := self._requests.pop(branch, None)) and not request.is_complete:
            self._abort(request)

    def _request(self, branch: Branch, limit: float) -> Request | None:
        """None while every slot is taken: in the server's queue, a request would time out."""
        request = self._requests.get(branch)
        if request is None or (request.is_complete and not request.arrivals):
            if sum(not (r.is_complete or r.error) for r in self._requests.values()) >= self._slots:
                return None
            each, deadline = self._open[branch]
            count = int(min(limit, each.max_tokens)) - len(each.ids)
            request = Request(each.prompt + each.ids, count, each.key(branch), each, deadline)
            self._send(request)
            self._requests[branch] = request
        return request
