"""The commands. Those that need torch import it as they run, so that `--help` is quick."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic import ValidationError
from rich.console import Console
from rich.live import Live
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from langchain_throw.cli.flags import with_options
from langchain_throw.cli.stages import StageView, plain
from langchain_throw.errors import ThrowError
from langchain_throw.evaluation.problems import read_problems
from langchain_throw.options import Options

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

    from langchain_throw.engine import Engine

app = typer.Typer(
    help="Solve math problems with a local model and a process reward model (PRM).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_stdout = Console(soft_wrap=True)
_stderr = Console(stderr=True)

_Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
_SAMPLING = ["preset", "model", "device", "dtype", "system_prompt", "temperature", "max_tokens"]


@app.command()
@with_options(Options.model_fields)
def solve(
    question: Annotated[str, typer.Argument(help="A math problem, in quotes.")],
    as_json: _Json = False,
    *,
    options: Options,
) -> None:
    """Solve one problem, and show the stages of the search."""
    prepared = options.build_question([("user", question)])
    engine = _open_engine(options)
    engine.prepare(prepared, options)
    view = StageView(_stderr)
    with Live(view, console=_stderr, redirect_stdout=False):
        result = engine.solve(prepared, options, view.update)
    if as_json:
        print(json.dumps(result))
        return
    _stderr.print(f"\n{result['policy_tokens']:,} tokens in {result['seconds']:.1f} s\n")
    _stdout.print(plain(result["solution"]), end="\n\n")
    if result["answer"] is None:
        raise ThrowError("No branch reached an answer. If they were cut off, raise --max-tokens.")
    _stdout.print(plain(f"Answer: {result['answer']}", "bold"))


@app.command()
@with_options([*_SAMPLING, "n", "seed"])
def fit_prm(
    file: Annotated[Path, typer.Argument(help="Problems and answers: JSONL, JSON or CSV.")],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The head's file.")] = Path(
        "head.safetensors"
    ),
    limit: Annotated[int | None, typer.Option(min=1, help="Use the first problems only.")] = None,
    as_json: _Json = False,
    *,
    options: Options,
) -> None:
    """Fit a PRM head for a policy. Run it again to resume."""
    problems = read_problems(file)[:limit]
    engine = _open_engine(options)

    from langchain_throw.evaluation.head_training import HeadTraining

    training = HeadTraining(engine, options, problems, out)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=_stderr, redirect_stdout=False) as progress:
        task = progress.add_task("Sampling", total=len(training.questions))
        for stored in training.sample():
            progress.update(task, completed=stored)
    with _stderr.status("Fitting"):
        report = asdict(training.fit())
    if as_json:
        print(json.dumps(report))
        return
    table = Table("Cross-validated by problem", "", box=None)
    for name, value in report.items():
        table.add_row(name.replace("_", " "), "-" if value is None else str(round(value, 3)))
    _stdout.print(table, plain(f"\nSaved {out}. Pass it as --prm."))


def _open_engine(options: Options) -> Engine:
    _stderr.print(plain(f"Loading {options.resolve().model}"))

    from langchain_throw.engine import engine_for

    return engine_for(options)


def main() -> None:
    try:
        app()
    except ValidationError as invalid:
        _fail(*map(_describe, invalid.errors()))
    except (ThrowError, OSError) as error:
        _fail(str(error))


def _describe(error: ErrorDetails) -> str:
    flags = "".join(f"--{str(name).replace('_', '-')}: " for name in error["loc"])
    return flags + error["msg"].removeprefix("Value error, ")


def _fail(*messages: str) -> None:
    for message in messages:
        _stderr.print(plain(f"Error: {message}", "red"), soft_wrap=True)
    sys.exit(1)
