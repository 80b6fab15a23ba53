"""`throw serve` and `throw mcp`."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from langchain_throw.cli.flags import ALL, with_options
from langchain_throw.cli.output import plain, stderr
from langchain_throw.errors import ThrowError, missing_extra


@with_options(ALL)
def serve(
    host: Annotated[str, typer.Option(help="Any but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8400,
    api_key: Annotated[
        str | None,
        typer.Option(envvar="THROW_API_KEY", help="Callers must send it. Prefer the variable."),
    ] = None,
    max_requests: Annotated[
        int, typer.Option(min=1, help="How many may run or wait. Further ones get 429.")
    ] = 64,
    *,
    settings: dict[str, Any],
) -> None:
    """Serve OpenAI's chat completions API."""
    with _serve_extra("throw serve"):
        import uvicorn

        from langchain_throw.chat_models import ThrowReasoner
        from langchain_throw.serving.access import check_address
        from langchain_throw.serving.http import create_app

    check_address(host, api_key)
    family, address = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    # The port is taken first, so that a busy one is reported before the model has loaded.
    with (
        ThrowReasoner(**settings) as reasoner,
        socket.create_server((host, port), family=family) as listener,
    ):
        stderr.print("Loading the model")
        app = create_app(reasoner, api_key=api_key, max_requests=max_requests)
        stderr.print(plain(f"Serving http://{address}:{listener.getsockname()[1]}/v1", "bold"))
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


@with_options(ALL)
def mcp(*, settings: dict[str, Any]) -> None:
    """Offer the math tool to an MCP host, over standard input and output."""
    with _serve_extra("throw mcp"):
        from langchain_throw.chat_models import ThrowReasoner
        from langchain_throw.serving.mcp import create_server

    # While it runs, the SDK sends anything else that is written to standard output to stderr.
    with ThrowReasoner(**settings) as reasoner:
        create_server(reasoner).run()


@contextmanager
def _serve_extra(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ThrowError(missing_extra(command, "serve")) from error
