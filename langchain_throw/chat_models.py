"""THROW as a LangChain chat model."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Sequence
from contextlib import aclosing, closing
from functools import cached_property, partial
from typing import Any, Literal, NoReturn, Self, cast

from langchain_core.callbacks import (
    AsyncCallbackManagerForLLMRun,
    BaseRunManager,
    CallbackManagerForLLMRun,
)
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.language_models.model_profile import ModelProfile
from langchain_core.load import dumps
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from pydantic import ConfigDict, Field, SecretStr

from langchain_throw.assembly.engine import Engine
from langchain_throw.assembly.expressions import ExpressionEngine, engine_for
from langchain_throw.callbacks import EventSender, child_config
from langchain_throw.calls import abandoned, astream_call, batch_calls, stream_call
from langchain_throw.chunks import Chunks, LastChunk
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import ChatModel
from langchain_throw.display.picture import SearchPicture, draw
from langchain_throw.errors import InputError
from langchain_throw.messages import as_turns, langchain_errors
from langchain_throw.models.cache import ModelCache
from langchain_throw.policies.chat_calls import secrets_in
from langchain_throw.scheduling.jobs import Job
from langchain_throw.search.events import Event
from langchain_throw.structured import SchemaFiller


class ThrowReasoner(Options, BaseChatModel):
    """Solves a math problem by searching over a local model's solutions.

    The reply's text is the winning solution, and `response_metadata["throw"]` holds the answer
    and what the search did. Models load on the first call, and `close` frees them.
    """

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    # On LangChain's streaming path a model gets no run manager, and its events would vanish.
    disable_streaming: bool | Literal["tool_calling"] = True
    streaming: bool = False
    """Accepted as by other chat models. Every call reports its chunks to callbacks."""
    # A field, because `configurable_fields` rebuilds the model from its fields for each call.
    loaded_models: ModelCache = Field(default_factory=ModelCache, exclude=True, repr=False)

    def load(self) -> Engine:
        """Load the models now, and not on the first call."""
        with langchain_errors():
            engine = Engine(Plan.of(self), self.loaded_models)
            engine.job(engine.plan.question([("user", "?")]))
        return engine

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
        with closing(self._search(messages, self._plan(stop, kwargs), run)) as chunks:
            for chunk in chunks:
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
        async with aclosing(self._asearch(messages, self._plan(stop, kwargs), run)) as chunks:
            async for chunk in chunks:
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
        return self._search(messages, self._plan(stop, kwargs), run)

    def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        run = run_manager or AsyncCallbackManagerForLLMRun.get_noop_manager()
        return self._asearch(messages, self._plan(stop, kwargs), run)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        return stream_call(partial(self.invoke, input, **kwargs), config)

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        return astream_call(partial(self.ainvoke, input, **kwargs), config)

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
        return batch_calls(partial(self.invoke, **kwargs), inputs, config, return_exceptions)

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Fill a schema whose fields are among answer, solution, confidence and trust."""
        if others := sorted(kwargs.keys() - {"method", "strict"}):  # Neither makes a difference.
            raise InputError(f"with_structured_output takes no {others[0]!r}.")
        filler = SchemaFiller.of(schema)
        return self | RunnableLambda(filler.fill_beside_raw if include_raw else filler.fill)

    def bind(self, **kwargs: Any) -> Any:
        if isinstance(api_key := kwargs.get("api_key"), str):  # A binding's repr shows its values.
            kwargs["api_key"] = SecretStr(api_key)
        if "llm" in kwargs:
            kwargs["llm"] = ChatModel.of(kwargs["llm"])
        return super().bind(**kwargs)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "ThrowReasoner cannot call tools, so it cannot be the model of an agent that has any. "
            "Give the agent another model, and this one as a tool: create_math_tool(reasoner)."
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

    def _search(
        self, messages: list[BaseMessage], plan: Plan, run: BaseRunManager
    ) -> Generator[ChatGenerationChunk]:
        """The one iterator behind every call that blocks or streams."""
        with langchain_errors():
            engine, job = self._prepare(messages, plan, child_config(run))
            chunks, sender = self._chunks(engine, job, run), EventSender(run)
            has_left = abandoned.get(threading.Event()).is_set
            with closing(engine.scheduler.stream(job, has_left)) as reports:
                for report in reports:
                    sender.send(report)
                    if chunk := chunks.of(report):
                        yield chunk

    async def _asearch(
        self, messages: list[BaseMessage], plan: Plan, run: BaseRunManager
    ) -> AsyncGenerator[ChatGenerationChunk]:
        with langchain_errors():
            engine, job = await asyncio.to_thread(self._prepare, messages, plan, child_config(run))
            chunks, sender = self._chunks(engine, job, run), EventSender(run)
            async with aclosing(engine.scheduler.astream(job)) as reports:
                async for report in reports:
                    await sender.asend(report)
                    if chunk := chunks.of(report):
                        yield chunk

    def _prepare(
        self, messages: list[BaseMessage], plan: Plan, config: RunnableConfig | None = None
    ) -> tuple[Engine | ExpressionEngine, Job]:
        question = plan.question(as_turns(messages))
        engine = engine_for(question, plan, self.loaded_models)
        return engine, engine.job(question, streams=True, config=config)

    def _chunks(self, engine: Engine | ExpressionEngine, job: Job, run: BaseRunManager) -> Chunks:
        return Chunks(partial(engine.describe, job), run, has_blocks=self.output_version == "v1")

    def _plan(self, stop: list[str] | None, overrides: dict[str, Any]) -> Plan:
        settings = {name: value for name, value in overrides.items() if name != "stream"}
        return Plan.of(self.overridden(**settings, **{} if stop is None else {"stop": stop}))

    @classmethod
    def is_lc_serializable(cls) -> bool:
        return True

    @property
    def lc_secrets(self) -> dict[str, str]:
        return {"api_key": "VLLM_API_KEY"}

    @property
    def lc_attributes(self) -> dict[str, Any]:
        """An inner model that cannot be dumped stays wrapped, which makes loading fail."""
        return {"llm": _dumpable(self.llm)} if self.llm else {}

    @cached_property
    def _serialized(self) -> dict[str, Any]:
        """What callbacks get. They need nothing of an inner model but its name."""
        return {**self.to_json_not_implemented(), "name": self.get_name()}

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


def _dumpable(llm: ChatModel) -> Any:
    if isinstance(llm.model, str):
        return llm.model
    # LangChain hides a model's key, but not one in its headers or its URL.
    dumped, inner = dumps(llm.model), getattr(llm.model, "bound", llm.model)
    secrets = secrets_in([vars(inner), getattr(llm.model, "kwargs", {})])
    is_safe = "not_implemented" not in dumped and not any(each in dumped for each in secrets)
    return llm.model if is_safe else llm


def _as_result(last: ChatGenerationChunk) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=cast(LastChunk, last).reply)])
