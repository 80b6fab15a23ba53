"""`throw fit-prm` and `throw check-prm`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from langchain_throw.cli.flags import ALL, Limit, ProblemFile, with_options
from langchain_throw.cli.output import AsJson, plain, progress_bar, stderr, stdout
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.errors import ThrowError
from langchain_throw.evaluation.problems import read_problems
from langchain_throw.policies.draft_tables import DRAFTS_FILE

_MODELS = ["preset", "model", "device", "dtype"]
_PROMPT = ["system_prompt", "calculator", "thinking", "chat_template_kwargs"]


@with_options([*_MODELS, *_PROMPT, "temperature", "max_tokens", "n", "seed", "kv_cache_gb"])
def fit_prm(
    file: ProblemFile,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The head's file.")] = Path(
        "head.safetensors"
    ),
    limit: Limit = None,
    as_json: AsJson = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Fit a PRM head and a table of drafts for a policy. Run it again to resume."""
    options, problems = Options(**settings), read_problems(file)[:limit]
    stderr.print(plain(f"Loading {Plan.of(options).model}"))

    from langchain_throw.scorers.head import HEAD_FILE
    from langchain_throw.training.heads import HeadTraining

    HEAD_FILE.check_output(out, [file])
    DRAFTS_FILE.check_output(drafts := out.with_name(f"{out.name}.drafts"), [file])
    training = HeadTraining(options, problems, out)
    with progress_bar() as progress:
        task = progress.add_task("Sampling", total=len(training.questions))
        for stored in training.sample():
            progress.update(task, completed=stored)
    with stderr.status("Fitting"):
        report = asdict(training.fit())
        training.count_drafts(drafts)
    if as_json:
        print(json.dumps(report))
        return
    table = Table("Cross-validated by problem", "", box=None)
    for name, value in report.items():
        table.add_row(name.replace("_", " "), "-" if value is None else str(round(value, 3)))
    stdout.print(table, plain(f"\nSaved {out} and {drafts}. Pass them as --prm and --drafts."))


@with_options([*_MODELS, *(name for name in ALL if name.startswith("prm"))])
def check_prm(
    name: Annotated[str | None, typer.Argument(help="The PRM; the same as --prm.")] = None,
    as_json: AsJson = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Check that a PRM loads, and scores wrong steps under right ones."""
    options = Options.model_validate(settings | {"prm": name or settings["prm"]})
    stderr.print(plain(f"Loading {Plan.of(options).prm}"))

    from langchain_throw.evaluation import prm_check

    check = prm_check.check_prm(options)
    if as_json:
        print(json.dumps(asdict(check)))
    else:
        table = Table("A wrong step", "Its score", "The right step's", "", box=None)
        for pair in check.pairs:
            verdict = "ok" if pair.wrong < pair.right else "MISSED"
            table.add_row(pair.wrong_step, f"{pair.wrong:.3f}", f"{pair.right:.3f}", verdict)
        stdout.print(table)
        if card := check.published:
            scope = f"must be within {prm_check.TOLERANCE}" if card.applies else "another model"
            stdout.print(f"\nPublished for {card.model} ({scope}):", *_scores(card.published))
            stdout.print("Measured here:", *_scores(card.measured))
    if not check.passed:
        raise ThrowError(
            f"{check.prm} failed the check. It may be weak, or not in the layout that it was "
            "trained on: check prm_format, prm_separator and prm_dtype."
        )
    stderr.print(plain(f"{check.prm} passed.", "bold"))


def _scores(scores: list[float]) -> list[str]:
    return [f"{score:.3f}" for score in scores]
