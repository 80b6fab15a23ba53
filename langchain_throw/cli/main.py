"""The commands. Those that need torch import it as they run, so that `--help` is quick."""

from __future__ import annotations

import io
import sys
from typing import TYPE_CHECKING

import typer
from pydantic import ValidationError

from langchain_throw.cli import experiments, prms, solving
from langchain_throw.cli.output import plain, stderr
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
app.command("eval")(experiments.evaluate)
app.command("replay")(experiments.replay)
app.command("tune")(experiments.tune)
app.command("fit-prm")(prms.fit_prm)
app.command("check-prm")(prms.check_prm)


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
        stderr.print(plain(f"Error: {message}", "red"), soft_wrap=True)
    sys.exit(1)
