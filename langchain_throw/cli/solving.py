"""`throw solve`."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.live import Live

from langchain_throw.assembly.expressions import ExpressionEngine, engine_for
from langchain_throw.cli.flags import ALL, with_options
from langchain_throw.cli.output import AsJson, plain, print_error, stderr, stdout
from langchain_throw.cli.stages import StageView
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.display.picture import PICTURE_FILE, draw
from langchain_throw.errors import NO_ANSWER_EXISTS, InputError, ModelLoadError, ThrowError
from langchain_throw.models.cache import ModelCache
from langchain_throw.trust import explain_trust

_MAX_INPUT_BYTES = 2**22


@with_options(ALL)
def solve(
    context: typer.Context,
    question: Annotated[
        str | None,
        typer.Argument(help="In quotes, or - for standard input. With none, it asks for them."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Save a picture of the search in this file.")
    ] = None,
    as_json: AsJson = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Solve a problem, and show the stages of the search."""
    # Unknown options are let through, so that a question may begin with a minus sign.
    for word in (question or "", *context.args):
        if re.fullmatch(r"--[a-z][\w-]*(=.*)?|-[a-z]", word):
            raise typer.BadParameter(f"No such option: {word}")
    if context.args:
        raise typer.BadParameter("Put the whole question in quotes.")
    solver = _Solver(Plan.of(Options(**settings)), html, as_json)
    if html:
        PICTURE_FILE.check_output(html)
    if question is None and sys.stdin.isatty():
        solver.converse()
    else:
        solver.solve(_standard_input() if question in (None, "-") else question)


def _standard_input() -> str:
    if len(content := sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)) > _MAX_INPUT_BYTES:
        raise InputError(f"Standard input has over {_MAX_INPUT_BYTES:,} bytes. Pass one question.")
    return content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n").strip()


@dataclass
class _Solver:
    plan: Plan
    html: Path | None
    as_json: bool
    cache: ModelCache = field(default_factory=ModelCache)
    has_loaded: bool = False

    def converse(self) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401  Importing it gives `input` editing and a history.
        stderr.print("One question a line. Ctrl-C drops a question, and Ctrl-D or 'exit' ends.")
        with suppress(EOFError, KeyboardInterrupt):
            while (text := _ask()).lower() not in ("exit", "quit"):
                try:
                    if text:
                        self.solve(text)
                except KeyboardInterrupt:
                    stderr.print("Stopped.")
                except ModelLoadError:
                    raise
                except ThrowError as error:
                    print_error(str(error))

    def solve(self, text: str) -> None:
        question = self.plan.question([("user", text)])
        engine, view = engine_for(question, self.plan, self.cache), StageView(stderr)
        if not (isinstance(engine, ExpressionEngine) or self.has_loaded):
            stderr.print(plain(f"Loading {engine.backend.model_name}"))
            self.has_loaded = True
        job = engine.job(question, reports_progress=True)
        with Live(view, console=stderr, redirect_stdout=False):
            outcome = engine.scheduler.solve(job, view.update)
        if not stderr.is_terminal:
            stderr.line()  # rich ends the table's last line only at a terminal.
        result = engine.describe(job, outcome)
        if self.html:
            draw(question.text, engine.plan, outcome, view.history, result["model"]).save(self.html)
            stderr.print(plain(f"Saved {self.html}"))
        if self.as_json:
            print(json.dumps(result), flush=True)
        else:
            _show(result)


def _ask() -> str:
    """Results may be on their way to a file, which the prompt must stay out of."""
    return (input("> ") if sys.stdout.isatty() else stderr.input("> ")).strip()


def _show(result: dict[str, Any]) -> None:
    stderr.print(f"{result['policy_tokens']:,} tokens in {result['seconds']:.1f} s\n")
    if result["thinking"]:
        stderr.print(plain(result["thinking"], "dim"), end="\n\n")
    stdout.print(plain(result["solution"]), end="\n\n")
    if result["answer"] is None and result["declined"]:
        raise ThrowError(NO_ANSWER_EXISTS)
    if result["answer"] is None:
        is_limit = result["stop_reason"] in ("timeout", "token_budget")
        limit = result["stop_reason"].replace("_", "-") if is_limit else "max-tokens"
        raise ThrowError(f"No branch reached an answer. If they were cut off, raise --{limit}.")
    stdout.print(plain(f"Answer: {result['answer']}", "bold"))
    style = {"high": "green", "medium": "yellow", "low": "red"}[result["trust"]]
    stderr.print(plain(f"Trust: {explain_trust(result)}", style))
