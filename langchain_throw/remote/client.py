"""Talk to a server: retries, deadlines, and errors that never show the API key."""

import asyncio
import json
import os
import re
import threading
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar, cast

import httpx
from httpx_sse import EventSource
from pydantic import SecretStr
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    stop_any,
    stop_before_delay,
    wait_exponential,
    wait_random,
)

from langchain_throw.config.options import Options
from langchain_throw.errors import InputError, ServerError, first_line
from langchain_throw.models.cache import ModelCache

_BACK_OFF = wait_exponential(multiplier=0.5, max=16) + wait_random(0, 0.25)
# A server that asks for a longer wait gives an error, since the call would seem to hang.
_MAX_WAIT_SECONDS = 120
_MAX_DETAIL = 400
_EVENT_LINE = re.compile(r'\r?$|data:|(?:event|id|retry)?:(?!.*"choices")')
_DAMAGED = "it sent a damaged or incomplete message"
_REMEDIES = {
    None: "Check that it is running at that address; request_timeout is how long it may be silent.",
    400: "If the request was too long, lower max_tokens or raise the server's --max-model-len.",
    401: "Set api_key or VLLM_API_KEY to the server's key.",
    403: "Set api_key or VLLM_API_KEY to the server's key.",
    404: "Check the URL, and that --served-model-name includes the name of the model or PRM. For "
    "a server that only chats, pass llm=ChatOpenAI(base_url=...) instead.",
}


class Server:
    """Requests run on one event loop, where cancelling one closes its connection at once."""

    def __init__(
        self, base_url: str, api_key: SecretStr | None, max_retries: int, timeout: float
    ) -> None:
        self._url = base_url.rstrip("/").removesuffix("/pooling").removesuffix("/v1")
        self._api_key, self._max_retries = api_key, max_retries
        # The HTTP library's own complaint would quote the header.
        if api_key and not re.fullmatch(r"[!-~]+", api_key.get_secret_value()):
            raise InputError("The API key holds a space, a line break or a non-ASCII character.")
        self._client = httpx.AsyncClient(
            base_url=self._url,
            headers={"Authorization": f"Bearer {api_key.get_secret_value()}"} if api_key else {},
            timeout=timeout,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
        )
        self._loop = asyncio.new_event_loop()
        arguments = self._loop, self._client
        threading.Thread(target=_run, args=arguments, name="throw-http", daemon=True).start()
        weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop).atexit = False

    def start[T](self, attempt: Callable[[], Awaitable[T]], deadline: float) -> Future[T]:
        """Run `attempt`, and again after connection errors, 429 and 5xx while there is time."""
        return asyncio.run_coroutine_threadsafe(self._retry(attempt, deadline), self._loop)

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        return _parse(_checked(await self._client.post(path, json=body)).text)

    async def get_if_served[T](self, path: str, kind: type[T]) -> T:
        """Empty if the server has no such page."""
        response = await self._client.get(path)
        if response.status_code in (401, 403, 429, 502, 503):  # It may have one all the same.
            _checked(response)
        with suppress(ValueError):
            if response.is_success and isinstance(page := response.json(), kind):
                return page
        return kind()

    async def stream(self, path: str, body: dict[str, Any], receive: Callable[[Any], None]) -> None:
        async with self._client.stream("POST", path, json=body) as response:
            if not response.is_success:
                await response.aread()
                _checked(response)
            async for event in EventSource(cast(httpx.Response, _Intact(response))).aiter_sse():
                if event.data and event.data != "[DONE]":
                    receive(_parse_event(event.data))

    async def _retry[T](self, attempt: Callable[[], Awaitable[T]], deadline: float) -> T:
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda e: isinstance(e, ServerError) and e.is_retryable),
            wait=_wait,
            stop=stop_after_attempt(self._max_retries + 1)
            | stop_before_delay(deadline - time.monotonic())
            | stop_any(cast(Any, lambda state: state.upcoming_sleep > _MAX_WAIT_SECONDS)),
            reraise=True,
        )
        try:
            return await retrying(_attempt, attempt)
        except ServerError as error:
            detail, status = str(error), error.status
        if self._api_key:
            detail = detail.replace(self._api_key.get_secret_value(), "***")
        # Raised out here, so that the unredacted error is not its context.
        raise ServerError(
            f"The server at {self._url} failed: {detail[:_MAX_DETAIL]}. "
            + _REMEDIES.get(status, "See the server's log."),
            status,
        )


def connect(url: str, options: Options, cache: ModelCache) -> Server:
    api_key = options.api_key or SecretStr(os.environ.get("VLLM_API_KEY", ""))
    arguments = url, api_key, options.max_retries, options.request_timeout
    return cache.get(Server, arguments, lambda: Server(*arguments))


class _Intact:
    """A response for `EventSource`, which by the standard would skip a damaged line.

    Here a line holds a token, and without it "42" could become "4".
    """

    headers: ClassVar = {"content-type": "text/event-stream"}

    def __init__(self, response: httpx.Response) -> None:
        self._response = response

    async def aiter_text(self) -> AsyncIterator[str]:
        # Not `aiter_lines`, which would also split at a line separator inside a token's text.
        rest = ""
        async for text in self._response.aiter_text():
            *lines, rest = (rest + text).split("\n")
            for line in lines:
                yield _checked_line(line) + "\n"
        yield _checked_line(rest) + "\n\n"


def _checked_line(line: str) -> str:
    if not _EVENT_LINE.match(line):
        _parse_event(line)  # An error may come as a plain JSON body.
        raise ServerError(_DAMAGED)
    return line


def _parse_event(data: str) -> Any:
    try:
        return _parse(data)
    except json.JSONDecodeError, AttributeError:
        raise ServerError(_DAMAGED) from None


def _wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_BACK_OFF(state), getattr(error, "retry_after", 0))


def _retry_after(response: httpx.Response) -> float:
    """The header holds seconds or a date."""
    value = response.headers.get("retry-after", "")
    with suppress(ValueError):
        is_seconds = value.replace(".", "", 1).isdecimal()
        return (
            float(value) if is_seconds else parsedate_to_datetime(value).timestamp() - time.time()
        )
    return 0


async def _attempt[T](attempt: Callable[[], Awaitable[T]]) -> T:
    try:
        return await attempt()
    except httpx.RequestError as error:
        raise ServerError(first_line(error)) from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ServerError(
            f"its answer is not that of a completions server ({first_line(error)})", 200
        ) from None


def _checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        status, wait = response.status_code, _retry_after(response)
        asked = f", asking for a wait of {wait:.0f} s" * (wait >= 1)
        raise ServerError(f"HTTP {status}{asked}, {response.text!r}", status, wait)
    return response


def _parse(text: str) -> Any:
    """Once a stream has begun, vLLM can only report an error under HTTP 200."""
    message = json.loads(text)
    if error := message.get("error"):
        code = error.get("code") if isinstance(error, dict) else None
        raise ServerError(f"it reported {error!r}", code if isinstance(code, int) else 500)
    return message


def _run(loop: asyncio.AbstractEventLoop, client: httpx.AsyncClient) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
        runner.run(client.aclose())
