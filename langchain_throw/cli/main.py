"""The commands. Those that need torch import it as they run, so that `--help` is quick."""

import io
import sys
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import ValidationError

from langchain_throw.cli import experiments, prms, serving, solving
from langchain_throw.cli.output import print_error
from langchain_throw.errors import ThrowError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

app = typer.Typer(
    help="Solve math problems with a local model and a process reward model (PRM).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_ANY_ARGUMENTS = {"ignore_unknown_options": True, "allow_extra_args": True}
app.command("solve", context_settings=_ANY_ARGUMENTS)(solving.solve)
app.command("serve")(serving.serve)
app.command("mcp")(serving.mcp)
app.command("eval")(experiments.evaluate)
app.command("replay")(experiments.replay)
app.command("tune")(experiments.tune)
app.command("fit-prm")(prms.fit_prm)
app.command("check-prm")(prms.check_prm)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"langchain-throw {version('langchain-throw')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None: ...


def main() -> None:
    # On Windows, redirected output has an encoding that lacks most of mathematics.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except ValidationError as invalid:
        _fail(*map(_describe, invalid.errors()))
    except (ThrowError, OSError) as error:
        _fail(str(error))


def _describe(error: ErrorDetails) -> str:
    flags = "".join(f"--{str(name).replace('_', '-')}: " for name in error["loc"][:1])
    return flags + error["msg"].removeprefix("Value error, ")


def _fail(*messages: str) -> None:
    for message in messages:
        print_error(message)
    sys.exit(1)
