"""THROW as a LangChain chat model."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import as_completed
from contextvars import ContextVar
from typing import Any, Literal, NoReturn, Self

from langchain_core.callbacks import (
    AsyncCallbackManagerForLLMRun,
    BaseRunManager,
    CallbackManagerForLLMRun,
)
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.language_models.model_profile import ModelProfile
from langchain_core.messages import (
    LC_ID_PREFIX,
    AIMessageChunk,
    BaseMessage,
    message_chunk_to_message,
)
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, get_config_list
from langchain_core.runnables.config import ContextThreadPoolExecutor
from pydantic import ConfigDict, Field, SecretStr

from langchain_throw.assembly.engine import Engine
from langchain_throw.assembly.expressions import ExpressionEngine, engine_for
from langchain_throw.callbacks import EventSender, child_config
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import ChatModel
from langchain_throw.display.picture import SearchPicture, draw
from langchain_throw.messages import as_chunk, as_turns, langchain_errors, reply_chunk
from langchain_throw.models.cache import ModelCache
from langchain_throw.scheduling.jobs import Job
from langchain_throw.search.events import Event

# LangChain's default is a few threads for each core, too few to fill a round. These only wait.
_BATCH_THREADS = 64
_batch_abandoned: ContextVar[threading.Event] = ContextVar("throw_batch_abandoned")


class ThrowReasoner(Options, BaseChatModel):
    """Solves a math problem by searching over a local model's solutions.

    The reply's text is the winning solution, and `response_metadata["throw"]` holds the answer
    and what the search did. Models load on the first call, and `close` frees them.
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    # On LangChain's streaming path a model gets no run manager, and its events would vanish.
    disable_streaming: bool | Literal["tool_calling"] = True
    streaming: bool = False
    """Accepted as by other chat models. There is no text to stream until a winner is chosen."""
    # A field, because `configurable_fields` rebuilds the model from its fields for each call.
    loaded_models: ModelCache = Field(default_factory=ModelCache, exclude=True, repr=False)

    def close(self) -> None:
        """Free the weights, unless another reasoner holds them. A later call loads them again."""
        self.loaded_models.release()

    def draw_search(self, input: LanguageModelInput, **settings: Any) -> SearchPicture:
        """Solve a problem, and picture the search. It calls no callbacks and uses no cache."""
        plan, messages = self._plan(None, settings), self._convert_input(input).to_messages()
        history: list[Event] = []
        with langchain_errors():
            engine, job = self._prepare(messages, plan)
            result = engine.scheduler.solve(job, history.append)
        return draw(
            job.question.text, engine.plan, result, history, engine.describe(job, result)["model"]
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self.close)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        run = run_manager or CallbackManagerForLLMRun.get_noop_manager()
        chunk = self._solve(messages, self._plan(stop, kwargs), run)
        run.on_llm_new_token(chunk.text, chunk=chunk)
        return _as_result(chunk)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        run = run_manager or AsyncCallbackManagerForLLMRun.get_noop_manager()
        chunk = await self._asolve(messages, self._plan(stop, kwargs), run)
        await run.on_llm_new_token(chunk.text, chunk=chunk)
        return _as_result(chunk)

    # Version 3 of `stream_events` calls these two, whatever `disable_streaming` says.
    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        run = run_manager or CallbackManagerForLLMRun.get_noop_manager()
        yield self._solve(messages, self._plan(stop, kwargs), run)

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        run = run_manager or AsyncCallbackManagerForLLMRun.get_noop_manager()
        yield await self._asolve(messages, self._plan(stop, kwargs), run)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        yield as_chunk(self.invoke(input, config, **kwargs))

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        yield as_chunk(await self.ainvoke(input, config, **kwargs))

    def batch(
        self,
        inputs: list[LanguageModelInput],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        **kwargs: Any,
    ) -> list[Any]:
        replies = dict(self.batch_as_completed(inputs, config, **kwargs))
        return [replies[index] for index in range(len(inputs))]

    def batch_as_completed(
        self,
        inputs: Sequence[LanguageModelInput],
        config: RunnableConfig | Sequence[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> Iterator[tuple[int, Any]]:
        """As LangChain's, except that Ctrl-C reaches the searches that other threads wait on."""
        if not inputs:
            return
        configs, abandoned = get_config_list(config, len(inputs)), threading.Event()

        def invoke(index: int) -> Any:
            _batch_abandoned.set(abandoned)
            return self.invoke(inputs[index], configs[index], **kwargs)

        with ContextThreadPoolExecutor(configs[0].get("max_concurrency") or _BATCH_THREADS) as pool:
            try:
                calls = {pool.submit(invoke, index): index for index in range(len(inputs))}
                for call in as_completed(calls):
                    yield calls[call], (return_exceptions and call.exception()) or call.result()
            except BaseException as error:
                if not isinstance(error, Exception):
                    abandoned.set()
                pool.shutdown(wait=False, cancel_futures=True)
                raise

    def bind(self, **kwargs: Any) -> Any:
        if isinstance(api_key := kwargs.get("api_key"), str):  # A binding's repr shows its values.
            kwargs["api_key"] = SecretStr(api_key)
        if "llm" in kwargs:
            kwargs["llm"] = ChatModel.of(kwargs["llm"])
        return super().bind(**kwargs)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "ThrowReasoner cannot call tools, so it cannot be the model of an agent that has any. "
            "Give the agent another model, and this one as a tool: create_math_tool(reasoner). "
            "In place of structured output, use MathAnswerParser."
        )

    def get_token_ids(self, text: str) -> list[int]:
        if self.custom_get_token_ids:
            return self.custom_get_token_ids(text)
        with langchain_errors():
            return Engine(Plan.of(self), self.loaded_models).backend.token_ids(text)

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None
    ) -> int:
        """The length of the prompt, with the chat template and the instruction."""
        with langchain_errors():
            engine = Engine(Plan.of(self), self.loaded_models)
            question = engine.plan.unchecked_question(as_turns(messages))
            return engine.backend.count_prompt(question) if messages else 0

    def _solve(
        self, messages: list[BaseMessage], plan: Plan, run: BaseRunManager
    ) -> ChatGenerationChunk:
        abandoned = _batch_abandoned.get(threading.Event())
        with langchain_errors():
            engine, job = self._prepare(messages, plan, child_config(run))
            result = engine.scheduler.solve(job, EventSender(run).send, abandoned.is_set)
        return _as_generation(engine.describe(job, result), run)

    async def _asolve(
        self, messages: list[BaseMessage], plan: Plan, run: BaseRunManager
    ) -> ChatGenerationChunk:
        with langchain_errors():
            engine, job = await asyncio.to_thread(self._prepare, messages, plan, child_config(run))
            result = await engine.scheduler.asolve(job, EventSender(run).asend)
        return _as_generation(engine.describe(job, result), run)

    def _prepare(
        self, messages: list[BaseMessage], plan: Plan, config: RunnableConfig | None = None
    ) -> tuple[Engine | ExpressionEngine, Job]:
        question = plan.question(as_turns(messages))
        engine = engine_for(question, plan, self.loaded_models)
        return engine, engine.job(question, config=config)

    def _plan(self, stop: list[str] | None, overrides: dict[str, Any]) -> Plan:
        settings = {name: value for name, value in overrides.items() if name != "stream"}
        return Plan.of(self.overridden(**settings, **{} if stop is None else {"stop": stop}))

    @property
    def _llm_type(self) -> str:
        return "throw"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return Plan.of(self).settings()

    # LangChain's versions of these two would copy a call's `api_key` to traces and cache keys.
    def _get_invocation_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        return self._plan(stop, kwargs).settings() | {"_type": self._llm_type}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        params = self._get_invocation_params(stop, **kwargs)
        return str([*sorted(params.items()), self.output_version])

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        plan = self._plan(stop, kwargs)
        params = super()._get_ls_params(plan.options.stop, **kwargs)
        params.update(
            {"ls_provider": "throw", "ls_model_name": plan.model, "ls_max_tokens": plan.max_tokens}
        )
        return params

    def _resolve_model_profile(self) -> ModelProfile:
        return {"text_inputs": True, "tool_calling": False, "structured_output": False}


def _as_generation(result: dict[str, Any], run: BaseRunManager) -> ChatGenerationChunk:
    # The chunk and the reply share an id, or LangGraph would stream the text twice.
    message = reply_chunk(result, f"{LC_ID_PREFIX}-{run.run_id}")
    return ChatGenerationChunk(message=message)


def _as_result(chunk: ChatGenerationChunk) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=message_chunk_to_message(chunk.message))])
