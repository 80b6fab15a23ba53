"""Batches and streams, made of ordinary calls that stop when their caller leaves."""

import asyncio
import threading
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableConfig, ensure_config, get_config_list
from langchain_core.runnables.config import ContextThreadPoolExecutor, merge_configs

from langchain_throw.scheduling.driver import inline

abandoned: ContextVar[threading.Event] = ContextVar("throw_abandoned")
"""Set by a caller that has stopped waiting for the searches that it started on other threads."""

# LangChain's default is a few threads for each core, too few to fill a round. These only wait.
_BATCH_THREADS = 64


def batch_calls(
    invoke: Callable[[Any, RunnableConfig], AIMessage],
    inputs: Sequence[Any],
    config: RunnableConfig | Sequence[RunnableConfig] | None,
    return_exceptions: bool,
) -> Iterator[tuple[int, Any]]:
    """As LangChain's, except that Ctrl-C reaches the searches that other threads wait on."""
    if not inputs:
        return
    configs, has_left = get_config_list(config, len(inputs)), threading.Event()

    def call_one(index: int) -> AIMessage:
        abandoned.set(has_left)
        return invoke(inputs[index], configs[index])

    with ContextThreadPoolExecutor(configs[0].get("max_concurrency") or _BATCH_THREADS) as pool:
        try:
            calls = {pool.submit(call_one, index): index for index in range(len(inputs))}
            for call in as_completed(calls):
                yield calls[call], (return_exceptions and call.exception()) or call.result()
        except BaseException as error:
            if not isinstance(error, Exception):
                has_left.set()
            pool.shutdown(wait=False, cancel_futures=True)
            raise


# LangChain's own `stream` gives a model no run manager and skips the cache, so events would
# vanish. These two make an ordinary call instead, and pass on the chunks that it reports.
def stream_call(
    invoke: Callable[[RunnableConfig], AIMessage], config: RunnableConfig | None
) -> Iterator[AIMessageChunk]:
    queue: SimpleQueue[AIMessageChunk | None] = SimpleQueue()
    tap, has_left, context = _Tap(config, queue.put), threading.Event(), copy_context()
    context.run(abandoned.set, has_left)
    call = Future[AIMessage]()
    call.add_done_callback(lambda _: queue.put(None))
    arguments = inline, lambda: invoke(tap.config), call
    try:
        threading.Thread(target=context.run, args=arguments, name="throw-stream").start()
        yield from iter(queue.get, None)
        yield tap.last(call.result())
    finally:
        has_left.set()


async def astream_call(
    invoke: Callable[[RunnableConfig], Awaitable[AIMessage]], config: RunnableConfig | None
) -> AsyncIterator[AIMessageChunk]:
    queue: asyncio.Queue[AIMessageChunk | None] = asyncio.Queue()
    tap = _Tap(config, queue.put_nowait)
    call = asyncio.ensure_future(invoke(tap.config))
    call.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while chunk := await queue.get():
            yield chunk
        yield tap.last(call.result())
    finally:
        call.cancel()


class _Tap(BaseCallbackHandler):
    """Hands on one run's chunks, and holds the last back until the run has ended."""

    run_inline = True

    def __init__(
        self, config: RunnableConfig | None, put: Callable[[AIMessageChunk], None]
    ) -> None:
        config = ensure_config(config)
        self._run_id, self._put = config.get("run_id") or uuid.uuid4(), put
        self.config = merge_configs(config, {"callbacks": [self], "run_id": self._run_id})
        self._last: AIMessageChunk | None = None

    def on_llm_new_token(self, token: Any, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        if run_id == self._run_id:
            chunk = cast(AIMessageChunk, kwargs["chunk"].message)
            if chunk.chunk_position == "last":
                self._last = chunk
            else:
                self._put(chunk)

    def last(self, reply: AIMessage) -> AIMessageChunk:
        """A reply from the cache has had no chunks."""
        if self._last:
            return self._last
        return AIMessageChunk(**reply.model_dump(exclude={"type"}), chunk_position="last")
