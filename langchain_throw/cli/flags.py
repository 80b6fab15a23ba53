"""Give a command one flag for each field of `Options`, so that the two cannot drift apart."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

from langchain_throw.config.options import Options
from langchain_throw.errors import InputError

_Command = Callable[..., None]

# A key on a command line shows in the list of processes, so it comes from the environment alone.
ALL = [name for name in Options.model_fields if name != "api_key"]
# Typer cannot read these fields' own types.
_TYPES = dict.fromkeys(
    ("llm", "prm", "vllm_args", "chat_template_kwargs", "prm_separator"), str | None
) | {"stop": list[str] | None}

ProblemFile = Annotated[
    Path,
    typer.Argument(help="A JSONL, JSON or CSV file; or math500, amc23, aime24 or gsm8k."),
]
Limit = Annotated[int | None, typer.Option(min=1, help="Use the first problems only.")]


def several(description: str) -> Any:
    return typer.Option(help=description, metavar="A,B,...", rich_help_panel="Lists")


def values_of(name: str, texts: list[str] | None) -> list[Any]:
    """The values of a flag that may be repeated or hold commas, checked as that field is."""
    field = Options.model_fields[name]
    adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
    parts = [part.strip() for text in texts or () for part in text.split(",")]
    try:
        return list(dict.fromkeys(map(adapter.validate_python, parts)))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InputError(f"{error['input']!r} is no value for {name}: {error['msg']}.") from None


def with_options(names: Iterable[str]) -> Callable[[_Command], _Command]:
    """Replace the command's `settings` parameter, a dict, by flags for these fields."""
    flags = {name: _flag(name) for name in names}

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def run(**values: Any) -> None:
            settings = {name: values.pop(name) for name in flags}
            if separator := settings.get("prm_separator"):  # A shell passes \n as two characters.
                settings["prm_separator"] = separator.replace("\\n", "\n")
            command(settings=settings, **values)

        own = inspect.signature(command, eval_str=True).parameters
        parameters = [*(own[name] for name in own if name != "settings"), *flags.values()]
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
        annotation=Annotated[_TYPES.get(name, field.annotation), option],
    )
