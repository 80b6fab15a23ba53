"""The kinds of completions server: how each takes a prompt, and how it gives tokens back."""

import asyncio
import json
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlencode

from langchain_throw.config.plan import Plan
from langchain_throw.errors import InputError, ServerError
from langchain_throw.models.cache import ModelCache
from langchain_throw.policies.backend import check_vllm_temperature
from langchain_throw.policies.pieces import as_plain_text, chunk_features
from langchain_throw.policies.prompt_limits import room_for_prompt, too_long
from langchain_throw.policies.prompts import (
    Prompt,
    PromptEncoder,
    closed_unless_wanted,
    ends_in_thinking,
    remote_prompts,
    template_variables,
)
from langchain_throw.policies.requests import Request
from langchain_throw.policies.vocabularies import PieceVocabulary
from langchain_throw.remote.client import Server
from langchain_throw.search.protocols import Capabilities, Question

# No token is longer, so a text of more characters than this many a token cannot fit.
_LONGEST_TOKEN = 128
_PREPARED_PROMPTS = 256
_SLOT_POLL_SECONDS, _SLOT_WAIT_SECONDS = 0.02, 5


def dialect_of(server: Server, plan: Plan, cache: ModelCache) -> Dialect:
    """Ask the server what it is. One that lists no models is taken for vLLM."""
    listing = _page(server, "/v1/models", plan)
    models = [each for each in listing.get("data") or () if isinstance(each, dict)]
    owners, names = {each.get("owned_by") for each in models}, [str(m.get("id")) for m in models]
    if "library" in owners:
        raise InputError(
            "base_url names an Ollama server, which cannot continue a raw prompt. Pass "
            f"llm=ChatOllama(model={names[0]!r}) instead, or --llm ollama:{names[0]}."
        )
    if "llamacpp" in owners:
        return LlamaCpp(server, _served_name(plan, names) if len(names) > 1 else names[0], plan)
    if not models or "vllm" in owners:
        return TokenIds(remote_prompts(plan.model, cache), plan.model)
    name, prompts = _served_name(plan, names), remote_prompts(plan.model, cache)
    return TokenIds(prompts, name) if "sglang" in owners else RawText(prompts, name)


def _page(server: Server, path: str, plan: Plan) -> dict[str, Any]:
    return server.start(partial(server.get_if_served, path, dict), plan.deadline()).result()


def _served_name(plan: Plan, names: list[str]) -> str:
    """Another model's template or tokenizer would garble the prompt, and no error would show it."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.rstrip("/").rpartition("/")[2].lower())

    alike = [name for name in names if letters(plan.model) in letters(name)]
    if plan.model in names:
        return plan.model
    if len(alike) == 1 or (len(names) == 1 and plan.options.model):
        return (alike or names)[0]
    raise InputError(
        f"The server runs {', '.join(map(repr, names[:8]))}, and the model is {plan.model!r}. Set "
        "model to the Hub name of the one to use, for its chat template. Or pass the server as a "
        "chat model: llm=ChatOpenAI(base_url=..., model=...)."
    )


class Dialect(ABC):
    name: str
    """The model's, as the server knows it."""
    context: int
    capabilities = Capabilities(gives_ids=False)

    @abstractmethod
    def token_ids(self, text: str) -> list[int]: ...

    @abstractmethod
    def count_prompt(self, question: Question) -> int: ...

    @abstractmethod
    def prepare(self, question: Question) -> Prompt:
        """Refuses a question that cannot run."""

    def body(self, request: Request) -> dict[str, Any]:
        sampling = request.sampling
        del sampling["stop_token_ids"]
        return sampling | {
            "prompt": request.continuation.vocabulary.decode(request.prompt),
            "seed": sampling["seed"] % 2**31,
            "repeat_penalty": 1.0,  # llama.cpp's and LM Studio's name for repetition_penalty
        }

    async def wait_for_stop(self, seeds: Collection[int]) -> None:  # noqa: B027
        """Before a request, wait for the server to drop these closed ones, if that helps it."""

    def read(self, request: Request, choice: Any, sent: int | None) -> None:
        """`sent` is the server's own count of the request's tokens so far, if it gives one."""
        features = chunk_features(choice.get("logprobs"))
        for index, token in enumerate(request.continuation.vocabulary.encode(choice["text"] or "")):
            request.add(token, None if index else features)
        # Its tokens may be fewer pieces than were asked for. The next request gets the rest.
        if choice.get("finish_reason") == "length" and request.received:
            request.is_complete = True


class _OurTemplate(Dialect):
    def __init__(self, prompts: PromptEncoder, name: str) -> None:
        self.prompts, self.name, self.context = prompts, name, prompts.context

    def token_ids(self, text: str) -> list[int]:
        return self.prompts.token_ids(text)

    def count_prompt(self, question: Question) -> int:
        return len(self.prompts.encode_unchecked(question))


class TokenIds(_OurTemplate):
    """vLLM and SGLang, which take ids and give them back, so that no text is encoded twice."""

    capabilities = Capabilities()

    def prepare(self, question: Question) -> Prompt:
        check_vllm_temperature(question)
        return self.prompts.prepare(question)

    def body(self, request: Request) -> dict[str, Any]:
        return request.sampling | {
            "prompt": request.prompt,
            "top_k": -1,  # SGLang refuses 0.
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
        }

    def read(self, request: Request, choice: Any, sent: int | None) -> None:
        if (tokens := choice.get("token_ids")) is None and choice.get("text"):
            raise ValueError("it has no token_ids, and lists no models under /v1/models")
        if (
            tokens
            and sent
            and sent > len(request.received) + len(tokens)
            and not request.is_complete
        ):
            raise ServerError("a message of its stream was lost")
        for index, token in enumerate(tokens or ()):
            features = None
            if request.continuation.feature_layers is not None:
                logprobs = choice["logprobs"]
                one = {key: [logprobs[key][index]] for key in ("token_logprobs", "top_logprobs")}
                features = chunk_features(one)
            request.add(token, features)


class RawText(_OurTemplate):
    """Any other server with OpenAI's /v1/completions, such as LM Studio."""

    def prepare(self, question: Question) -> Prompt:
        length = len(self.prompts.encode(question))
        # The server adds the token that begins a text.
        bos = self.prompts.files.tokenizer.bos_token if self.prompts.adds_bos else ""
        return _text_prompt(self.prompts.render(question).removeprefix(bos), length, self.context)


class LlamaCpp(Dialect):
    """It has the GGUF file's own template and tokenizer, so the client needs no model's files."""

    def __init__(self, server: Server, name: str, plan: Plan) -> None:
        self._server, self.name = server, name
        self._query = urlencode({"model": name})
        properties = _page(server, f"/props?{self._query}", plan)
        self.context = (properties.get("default_generation_settings") or {}).get("n_ctx") or 4096
        slots = properties.get("total_slots") or math.inf
        self.capabilities = Capabilities(gives_ids=False, slots=slots)
        # The engine asks first, on its caller's thread, so the decode loop never waits for this.
        self._rendered = lru_cache(_PREPARED_PROMPTS)(self._render)

    def token_ids(self, text: str) -> list[int]:
        return self._post("/tokenize", {"content": text}, "tokens")

    def count_prompt(self, question: Question) -> int:
        return self._rendered(question.messages, json.dumps(template_variables(question)))[1]

    def prepare(self, question: Question) -> Prompt:
        room = room_for_prompt(self.context, question)
        if (characters := sum(len(text) for _, text in question.messages)) > room * _LONGEST_TOKEN:
            raise too_long(f"{characters:,} characters", self.name, room)
        text, length = self._rendered(question.messages, json.dumps(template_variables(question)))
        if length > room:
            raise too_long(f"{length:,} tokens", self.name, room)
        return _text_prompt(closed_unless_wanted(text, question), length, self.context)

    async def wait_for_stop(self, seeds: Collection[int]) -> None:
        """A closed request keeps its slot for two more tokens. Another slot would read it anew."""
        give_up = time.monotonic() + _SLOT_WAIT_SECONDS
        with suppress(ServerError):  # A proxy may refuse the page.
            while seeds and time.monotonic() < give_up and await self._is_running(seeds):
                await asyncio.sleep(_SLOT_POLL_SECONDS)

    async def _is_running(self, seeds: Collection[int]) -> bool:
        slots = await self._server.get_if_served(f"/slots?{self._query}", list)
        return any(
            s.get("is_processing") and s.get("params", {}).get("seed") in seeds for s in slots
        )

    def _render(self, turns: tuple[tuple[str, str], ...], variables: str) -> tuple[str, int]:
        messages = [{"role": role, "content": as_plain_text(text)} for role, text in turns]
        body = {"messages": messages, "chat_template_kwargs": json.loads(variables)}
        text = self._post("/apply-template", body, "prompt")
        return text, len(self.token_ids(text))

    def _post(self, path: str, body: dict[str, Any], field: str) -> Any:
        async def attempt() -> Any:
            return (await self._server.post(path, body | {"model": self.name}))[field]

        return self._server.start(attempt, math.inf).result()


def _text_prompt(text: str, length: int, context: int) -> Prompt:
    return Prompt(
        [PieceVocabulary.PROMPT],
        PieceVocabulary(text),
        length,
        context,
        ends_in_thinking(text),
        text,
    )
