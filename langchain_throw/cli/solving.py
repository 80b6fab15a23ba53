"""`throw solve`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.live import Live

from langchain_throw.assembly.expressions import ExpressionEngine, engine_for
from langchain_throw.cli.flags import ALL, with_options
from langchain_throw.cli.output import AsJson, plain, stderr, stdout
from langchain_throw.cli.stages import StageView
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.display.picture import PICTURE_FILE, draw
from langchain_throw.errors import NO_ANSWER_EXISTS, ThrowError


@with_options(ALL)
def solve(
    context: typer.Context,
    question: Annotated[str, typer.Argument(help="A math problem, in quotes.")],
    html: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Save a picture of the search in this file.")
    ] = None,
    as_json: AsJson = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Solve one problem, and show the stages of the search."""
    # Unknown options are let through, so that a question may begin with a minus sign.
    for word in (question, *context.args):
        if re.fullmatch(r"--[a-z][\w-]*(=.*)?|-[a-z]", word):
            raise typer.BadParameter(f"No such option: {word}")
    if context.args:
        raise typer.BadParameter("Put the whole question in quotes.")
    plan = Plan.of(Options(**settings))
    prepared = plan.question([("user", question)])
    if html:
        PICTURE_FILE.check_output(html)
    engine, view = engine_for(prepared, plan), StageView(stderr)
    if not isinstance(engine, ExpressionEngine):
        stderr.print(plain(f"Loading {engine.backend.model_name}"))
    job = engine.job(prepared, reports_progress=True)
    with Live(view, console=stderr, redirect_stdout=False):
        outcome = engine.scheduler.solve(job, view.update)
    result = engine.describe(job, outcome)
    if html:
        draw(prepared.text, engine.plan, outcome, view.history, result["model"]).save(html)
        stderr.print(plain(f"Saved {html}"))
    if as_json:
        print(json.dumps(result))
        return
    stderr.print(f"\n{result['policy_tokens']:,} tokens in {result['seconds']:.1f} s\n")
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
