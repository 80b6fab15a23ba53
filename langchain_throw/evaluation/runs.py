"""`throw eval`: run variants over problems, recording each search as it ends."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.plan import Plan
from langchain_throw.errors import InputError
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.records import Record, RunFolder, make_record
from langchain_throw.evaluation.report import Tally
from langchain_throw.evaluation.variants import Variant
from langchain_throw.models.cache import ModelCache
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.scheduling.jobs import Job, Result

# These may change between a run and its resumption: no result depends on them.
_OPERATIONAL = (
    "base_url",
    "prm_base_url",
    "max_retries",
    "request_timeout",
    "kv_cache_gb",
    "llm",
    "drafts",
)

_Task = tuple[int, Variant, int]
"""A problem's index, a variant and a seed."""


def evaluate(
    problems: Sequence[Problem],
    variants: Sequence[Variant],
    seeds: Sequence[int],
    out: Path,
    *,
    is_batched: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Tally:
    cache, folder, tally = ModelCache(), RunFolder(out), Tally(variants)
    engine = Engine(variants[0].plan, cache)
    total = len(problems) * len(variants) * len(seeds)
    with folder.open(_settings(engine, variants, seeds, is_batched)):
        done = set()
        for record in folder.records():
            key = record["index"], record["variant"], record["seed"]
            if record["index"] < len(problems) and key not in done:
                _check_same_problem(record, problems[record["index"]], out)
                done.add(key)
                tally.add(record)
        on_progress(len(done), total)
        if len(done) < total:
            _check_lengths(engine, problems)
        # Variants take turns on each problem, so that a machine's drift falls on all alike.
        tasks = (
            (index, variant, seed)
            for index, seed, variant in product(range(len(problems)), seeds, variants)
            if (index, variant.name, seed) not in done
        )
        for count, record in enumerate(_run(tasks, problems, cache, is_batched), len(done) + 1):
            folder.append(record)
            tally.add(record)
            on_progress(count, total)
    return tally


def _run(
    tasks: Iterator[_Task], problems: Sequence[Problem], cache: ModelCache, is_batched: bool
) -> Iterator[Record]:
    running: dict[Job, _Task] = {}

    def start(task: _Task) -> Job:
        index, variant, seed = task
        plan = Plan.of(variant.options.overridden(seed=seed))
        job = Engine(plan, cache).job(plan.question([("user", problems[index].text)]))
        running[job] = task
        return job

    jobs = map(start, tasks)
    for batch in [jobs] if is_batched else (iter([job]) for job in jobs):
        for job, report in run_searches(batch):
            if isinstance(report, Result):
                if report.errors:  # A search that lost a branch would distort the figures.
                    raise report.errors[0]
                index, variant, _ = running.pop(job)
                yield make_record(index, problems[index], variant, report)


def _settings(
    engine: Engine, variants: Sequence[Variant], seeds: Sequence[int], is_batched: bool
) -> dict[str, Any]:
    settings = {k: v for k, v in engine.plan.settings().items() if k not in _OPERATIONAL}
    head = Path(engine.plan.prm).expanduser()
    return settings | {
        "backend": engine.backend.name,
        "dtype": weights.dtype if (weights := engine.backend.weights) else None,
        "prm_sha256": hashlib.sha256(head.read_bytes()).hexdigest() if head.is_file() else None,
        "variants": [variant.name for variant in variants],
        "seeds": list(seeds),
        "batch": is_batched,
    }


def _check_same_problem(record: Record, problem: Problem, out: Path) -> None:
    if Problem(record["problem"], record["expected"]) != problem:
        raise InputError(
            f"{problem.place} is not the problem that the run in {out} has in that position. "
            "Resume with the same problems, or name another folder with --out."
        )


def _check_lengths(engine: Engine, problems: Sequence[Problem]) -> None:
    """Refuse a problem that cannot run now, not hours into the run."""
    for problem in problems:
        try:
            engine.backend.check(engine.plan.question([("user", problem.text)]))
        except InputError as error:
            raise InputError(f"{problem.place}: {error}") from error
