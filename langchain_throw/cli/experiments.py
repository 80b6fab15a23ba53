"""`throw eval`, `throw replay` and `throw tune`."""

import json
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Group

from langchain_throw.cli import tables
from langchain_throw.cli.flags import ALL, Limit, ProblemFile, several, values_of, with_options
from langchain_throw.cli.output import AsJson, plain, progress_bar, stdout
from langchain_throw.cli.reports import check_folder, publish
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import PRESET_FILE, SMOL
from langchain_throw.evaluation.problems import read_problems
from langchain_throw.evaluation.records import RECORDS, SETTINGS, read_settings
from langchain_throw.evaluation.variants import Variant, make_variants

_Several = list[str] | None
_Strategies = Annotated[_Several, several("What to measure; the first leads the report.")]
_Baselines = Annotated[_Several, several("Strategies to compare with, run as in the paper.")]
_Sizes = Annotated[_Several, several("How many branches a search starts with.")]
_Lengths = Annotated[_Several, several("L1: the length of the partial solutions.")]
_Axis = Annotated[_Several, several("By default, appendix A's values and the preset's.")]
_Recording = Annotated[
    Path, typer.Argument(exists=True, help="A folder from `throw eval`, or JSON lines of samples.")
]
_Tokenizer = Annotated[str, typer.Option(help="Counts tokens for a recording that has no counts.")]

_VARIED = ("strategy", "n", "stage1_tokens", "seed")
_SEARCH = ["score_threshold", "hard_threshold", "k_easy", "k_hard", "branch_factor", "selection"]


@with_options(name for name in ALL if name not in _VARIED)
def evaluate(
    file: ProblemFile,
    out: Annotated[Path, typer.Option(file_okay=False, help="A folder for records and report.")],
    strategy: _Strategies = None,
    baseline: _Baselines = None,
    n: _Sizes = None,
    stage1_tokens: _Lengths = None,
    seed: Annotated[_Several, several("By default, 0.")] = None,
    limit: Limit = None,
    batch: Annotated[
        bool, typer.Option(help="Solve many at once: done sooner, but no measure of latency.")
    ] = False,
    as_json: AsJson = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Run a set of problems, and report accuracy, tokens and time. Run it again to resume."""
    problems, seeds = read_problems(file)[:limit], values_of("seed", seed) or [0]
    check_folder(out, file, is_replay=False)
    if settings["calculator"] is None and (out / RECORDS).exists() and (out / SETTINGS).exists():
        settings["calculator"] = read_settings(out)["calculator"]  # A run goes on as it began.
    variants = _variants(settings, strategy, baseline, n, stage1_tokens)

    from langchain_throw.evaluation import runs

    with progress_bar() as progress:
        task = progress.add_task("Searching")
        tally = runs.evaluate(
            problems,
            variants,
            seeds,
            out,
            is_batched=batch,
            on_progress=lambda done, total: progress.update(task, completed=done, total=total),
        )
    notes = ["Searches shared the device (--batch), so their times are no measure of latency."]
    publish(tally.report(notes * batch), out, as_json)


@with_options(["preset", "paper_settings", "early_stop", "optimize", "widening", *_SEARCH])
def replay(
    file: _Recording,
    strategy: _Strategies = None,
    baseline: _Baselines = None,
    n: _Sizes = None,
    stage1_tokens: _Lengths = None,
    tokenizer: _Tokenizer = SMOL.model,
    limit: Limit = None,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Save the report here.")] = None,
    as_json: AsJson = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Run the search over recorded samples, with no model."""
    from langchain_throw.evaluation.recordings import Recording
    from langchain_throw.evaluation.replay import replay

    recording = Recording(file, tokenizer)
    if out:
        check_folder(out, recording.path, is_replay=True)
    baseline = baseline or ["best_of_n", "majority", "random"]
    variants = _variants(recording.settings(settings), strategy, baseline, n, stage1_tokens)
    pools = recording.pools(max(variant.n for variant in variants))
    with progress_bar() as progress:
        total = min(recording.size, limit or recording.size)
        tally = replay(progress.track(islice(pools, limit), total, description="Replay"), variants)
    publish(tally.report(recording.notes), out, as_json)


@with_options(["preset", "n", "widening"])
def tune(
    file: _Recording,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The preset's file.")] = Path(
        "tuned.json"
    ),
    held_out: Annotated[
        float, typer.Option(min=0.05, max=0.95, help="The share of problems kept for the check.")
    ] = 0.3,
    tolerance: Annotated[
        float, typer.Option(min=0, max=1, help="Accuracy that may be given up; 0.01 is a point.")
    ] = 0.0,
    stage1_tokens: _Axis = None,
    score_threshold: _Axis = None,
    hard_threshold: _Axis = None,
    k_easy: _Axis = None,
    k_hard: _Axis = None,
    branch_factor: _Axis = None,
    selection: _Axis = None,
    tokenizer: _Tokenizer = SMOL.model,
    as_json: AsJson = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Calibrate on recorded samples, and find the cheapest setting that keeps the accuracy."""
    from langchain_throw.evaluation import tuning
    from langchain_throw.evaluation.recordings import Recording

    axes = stage1_tokens, score_threshold, hard_threshold, k_easy, k_hard, branch_factor, selection
    named = zip(["stage1_tokens", *_SEARCH], axes, strict=True)
    grid = tuning.Grid(widening=settings["widening"], **{k: values_of(k, v) for k, v in named})
    recording = Recording(file, tokenizer)
    base = Plan.of(Options(**recording.settings(settings))).preset
    PRESET_FILE.check_output(out, [recording.path, settings["preset"]])
    with progress_bar() as progress:
        pools, track = recording.pools(base.search.n), partial(progress.track, description="Tuning")
        preset, report = tuning.tune(pools, base, grid, held_out, tolerance, track)
    preset = replace(preset, calibration=recording.stamped(preset.calibration))
    preset.save(out, report)
    if as_json:
        print(json.dumps(report | {"preset": asdict(preset)}))
    else:
        stdout.print(Group(*tables.tuning(preset, report)), soft_wrap=False)
        stdout.print(plain(f"Saved {out}. Pass it as --preset."))


def _variants(
    settings: dict[str, Any], strategy: _Several, baseline: _Several, n: _Several, lengths: _Several
) -> list[Variant]:
    sizes = values_of("n", n)
    return make_variants(
        Options.model_validate(settings | {"n": max(sizes, default=settings.get("n"))}),
        values_of("strategy", strategy),
        values_of("strategy", baseline),
        sizes,
        values_of("stage1_tokens", lengths),
    )
