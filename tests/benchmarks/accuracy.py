"""The default preset's accuracy: record its solutions once, and judge them by replay.

    python -m tests.benchmarks.accuracy record gsm8k.jsonl --limit 200
    python -m tests.benchmarks.accuracy report gsm8k.jsonl

A problem file has rows with `id`, `problem` and `answer`. A recording holds ids and our solutions,
and none of the problems' text. `record` resumes where it was stopped.
"""

import argparse
import gzip
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from statistics import fmean

from filelock import FileLock

from langchain_throw.assembly.expressions import ExpressionEngine, engine_for
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.errors import InputError
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.intervals import accuracy_interval, difference_interval
from langchain_throw.evaluation.recordings import Pool, Sample
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.files import write_whole
from langchain_throw.models.cache import ModelCache
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.scheduling.jobs import Result
from langchain_throw.search.commands import Stop
from langchain_throw.search.selection import Vote
from langchain_throw.search.stages import finish

RECORDINGS = Path(__file__).with_name("recordings")
BRANCHES = 12  # More is no faster on a core, and more is lost at a stop.
# With one seed, the lone sample differs from the default's first branch only by the calculator.
VARIANTS = {"default": Options(seed=0), "no-calculator": Options(seed=0, n=1, calculator=False)}


def recording_path(name, variant):
    return RECORDINGS / f"{name}-{variant}.jsonl.gz"


def read_recording(path):
    if not path.exists():
        return {}
    with gzip.open(path, "rt") as file:
        return {row["id"]: row["samples"] for row in map(json.loads, file)}


def as_sample(branch):
    return {
        "steps": [step.text for step in branch.steps],
        "scores": [round(step.score, 6) for step in branch.steps],
        "step_tokens": [step.tokens for step in branch.steps],
        "finish_reason": branch.finish_reason,
    } | ({"is_further_fork": True} if any(branch.path[1:]) else {})


def save(path, key, samples):
    with FileLock(path.with_suffix(".lock")):
        recorded = read_recording(path) | {key: samples}
        lines = (json.dumps({"id": k, "samples": v}) + "\n" for k, v in recorded.items())
        write_whole(path, gzip.compress("".join(lines).encode(), mtime=0))


@dataclass(frozen=True)
class FurtherSamples:
    """A seeded branch does not depend on its siblings, so a pool can grow at any later time."""

    recorded: int
    n: int
    width = 8

    def run(self, branches):
        yield Stop(branches[: self.recorded])
        yield from finish(1, branches, Vote(False), early_stop=False, bounded=False)


def record(path, rows, options, sampler):
    """Sample for each row until `sampler(row, samples)` gives no more strategies."""
    cache, plan, running = ModelCache(), Plan.of(options), {}

    def jobs(rows):
        for row in rows:
            samples = read_recording(path).get(row["id"], [])
            if strategy := sampler(row, samples):
                question = plan.question([("user", row["problem"])])
                job = engine_for(question, plan, cache).job(question)
                job = replace(job, strategy=strategy, max_branches=BRANCHES)
                running[job] = row, samples
                yield job

    while rows:
        searches, rows = run_searches(jobs(rows)), []
        for job, result in searches:
            if isinstance(result, Result):
                row, samples = running.pop(job)
                new = takewhile(lambda b: b.status == "finished", result.branches[len(samples) :])
                save(path, row["id"], [*samples, *map(as_sample, new)])
                rows.append(row)


def until_replayable(options, row, samples):
    plan = Plan.of(options)
    if not samples:
        return plan.strategy()
    if replay(row, samples, options):
        return None
    return FurtherSamples(len(samples), len(samples) + 1 if plan.widening else plan.search.n)


def pool_of(row, samples):
    """One fork of a start is a solution like any other, but a further one is not independent."""
    independent = [Sample(**each) for each in samples if "is_further_fork" not in each]
    return Pool(0, Problem(row["problem"], row["answer"]), independent)


def replay(row, samples, options):
    """The search's result, or None if it needs more samples than these."""
    plan, pool = Plan.of(options), pool_of(row, samples)
    question = plan.question([("user", row["problem"])])
    if isinstance(engine := engine_for(question, plan), ExpressionEngine):
        return engine.scheduler.solve(engine.job(question))
    with suppress(InputError):
        return replay_pool(pool, plan.strategy())


def replayed(recorded, rows, options):
    """By id: the problem, and the result of the search over its recorded solutions."""
    return {
        row["id"]: (Problem(row["problem"], row["answer"]), result)
        for row in rows
        if row["id"] in recorded and (result := replay(row, recorded[row["id"]], options))
    }


def report(name, rows):
    recorded = {variant: read_recording(recording_path(name, variant)) for variant in VARIANTS}
    ours, plain = (replayed(recorded[v], rows, options) for v, options in VARIANTS.items())
    # The searches that a recording lacks are the hard ones, so leaving them out would flatter.
    missing = [False] * (len(rows) - len(ours))
    print(f"Not recorded to the end, and counted as wrong: {len(missing)}")
    show("Accuracy", [is_right(r.answer, problem) for problem, r in ours.values()] + missing)
    alone = replayed(recorded["default"], rows, Options(seed=0, n=1))
    first = {key: is_right(r.answer, problem) for key, (problem, r) in alone.items()}
    show("Its first sample", [*first.values()] + [False] * (len(rows) - len(first)))
    results = [result for _, result in ours.values()]
    branches = [b for result in results for b in result.branches if b.status == "finished"]
    finished = [b for b in branches if b.finish_reason == "stop"]
    print(f"Tokens a problem: {fmean(r.usage.policy_tokens for r in results):.0f}")
    print(f"Branches a problem: {len(branches) / len(results):.2f}")
    print(f"Cut off: {len(branches) - len(finished)} of {len(branches)} solutions")
    show("Finished with no answer", [b.answer is None for b in finished])
    print(f"Of those, declined: {sum(not b.answer and bool(b.vote) for b in finished)}")
    if paired := [key for key in plain if key in first]:
        without = [is_right(plain[key][1].answer, plain[key][0]) for key in paired]
        show("One sample, with the calculator", [first[key] for key in paired])
        show("One sample, without it", without)
        gains = [first[key] - grade for key, grade in zip(paired, without, strict=True)]
        show("The calculator's gain", gains, difference_interval)


def show(label, grades, interval=accuracy_interval):
    low, high = interval(grades)
    print(f"{label}: {fmean(grades):.1%} ({low:.1%} to {high:.1%}) of {len(grades)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "report"])
    parser.add_argument("problems", type=Path)
    parser.add_argument("--name", help="Names the recording. By default, the file's stem.")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--variant", choices=VARIANTS, default="default")
    flags = parser.parse_args()
    lines = flags.problems.read_text("utf-8").splitlines()[: flags.limit]
    name, rows = flags.name or flags.problems.stem, [*map(json.loads, lines)]
    if flags.command == "record":
        path, options = recording_path(name, flags.variant), VARIANTS[flags.variant]
        record(path, rows, options, partial(until_replayable, options))
    report(name, rows)


if __name__ == "__main__":
    main()
