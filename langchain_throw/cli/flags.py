"""Give a command one flag for each field of `Options`, so that the two cannot drift apart."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Annotated, Any

import typer

from langchain_throw.options import Options

_Command = Callable[..., None]


def with_options(names: Iterable[str]) -> Callable[[_Command], _Command]:
    """Replace the command's `options` parameter by flags for these fields."""
    flags = {name: _flag(name) for name in names}

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def run(**values: Any) -> None:
            options = Options(**{name: values.pop(name) for name in flags})
            command(options=options, **values)

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [*(own[name] for name in own if name != "options"), *flags.values()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flag(name: str) -> inspect.Parameter:
    field = Options.model_fields[name]
    option = typer.Option(help=field.description, rich_help_panel="Settings")
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=field.default,
        annotation=Annotated[field.annotation, option],
    )
