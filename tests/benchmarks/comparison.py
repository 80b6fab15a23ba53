"""The paper's comparison, on `smol3`: THROW as printed, Best-of-N, random selection, beam search.

    python -m tests.benchmarks.comparison record math500.jsonl
    python -m tests.benchmarks.comparison record-beam math500.jsonl
    python -m tests.benchmarks.comparison report math500.jsonl
    python -m tests.benchmarks.comparison report amc23.jsonl --row 3b-amc-aime

`record` fills the pools of `accuracy` up to eight. Beam search forks, so it runs live. Both resume.
A report ends at the first problem that is not recorded, since the short ones finish first.
"""

import argparse
from itertools import takewhile
from pathlib import Path
from statistics import correlation, fmean
from typing import NamedTuple, get_args

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.plan import Plan
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.intervals import difference_interval
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.scheduling.jobs import Result
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.selection import HighestScore, Vote
from langchain_throw.search.settings import PaperRow, paper_settings
from langchain_throw.search.strategies import Throw
from tests.benchmarks.accuracy import (
    BRANCHES,
    FurtherSamples,
    pool_of,
    read_recording,
    record,
    recording_path,
    save,
    show,
)
from tests.benchmarks.calibration import rows_of
from tests.benchmarks.vote import DEFAULT, N, branches_of

AS_PRINTED = "THROW as printed"


class Outcome(NamedTuple):
    answer: str | None
    tokens: int
    depth: int

    @classmethod
    def of(cls, result):
        return cls(result.answer, result.usage.policy_tokens, result.usage.depth)


def until_full(row, samples):
    return FurtherSamples(len(samples), N) if len(samples) < N else None


def record_beam(path, rows):
    plan = Plan.of(DEFAULT.overridden(strategy="beam_search", early_stop=False))
    engine, done, ids = Engine(plan), read_recording(path), {}
    engine.backend.max_branches = BRANCHES
    for row in rows:
        if row["id"] not in done:
            ids[plan.question([("user", row["problem"])])] = row["id"]
    for job, result in run_searches(map(engine.job, ids)):
        if isinstance(result, Result):
            save(path, ids[job.question], Outcome.of(result))


def strategies(settings):
    return {
        AS_PRINTED: Throw(settings, HighestScore(), early_stop=False),
        "Random selection": Throw(settings, HighestScore(), early_stop=False, keeps_at_random=True),
        "Best-of-8": SampleAndSelect(N, HighestScore(), early_stop=False),
        "Majority of 8": SampleAndSelect(N, Vote(False), early_stop=False),
        "smol3, widening=False": Plan.of(DEFAULT.overridden(widening=False)).strategy(),
        "smol3": Plan.of(DEFAULT).strategy(),
    }


def grades_of(rows, outcomes):
    pairs = zip(rows, outcomes, strict=True)
    return [is_right(each.answer, Problem(row["problem"], row["answer"])) for row, each in pairs]


def show_sides(rows, sides):
    grades = {name: grades_of(rows, outcomes) for name, outcomes in sides.items()}
    for name, outcomes in sides.items():
        _, tokens, depths = zip(*outcomes, strict=True)
        label = f"{name}, {fmean(tokens):.0f} tokens, depth {fmean(depths):.0f}"
        show(label, grades[name])
        for lead in (each for each in (AS_PRINTED, "smol3") if each != name):
            gains = [a - b for a, b in zip(grades[lead], grades[name], strict=True)]
            show(f"  {lead} minus this", gains, difference_interval)


def report(name, rows, settings):
    recorded = read_recording(recording_path(name, "default"))
    rows = [*takewhile(lambda row: len(recorded.get(row["id"], [])) >= N, rows)]
    pools = [pool_of(row, recorded[row["id"]]) for row in rows]
    results = {
        side: [replay_pool(pool, strategy) for pool in pools]
        for side, strategy in strategies(settings).items()
    }
    sides = {side: [*map(Outcome.of, own)] for side, own in results.items()}
    show_sides(rows, sides)

    passes = [
        fmean(grades_of([row] * N, branches_of(row, recorded[row["id"]][:N]))) for row in rows
    ]
    show("One sample", passes)
    show("Called hard", [result.difficulty == "hard" for result in results[AS_PRINTED]])
    indicators = [result.indicator for result in results[AS_PRINTED]]
    if len({*indicators}) > 1:
        print(f"The indicator against pass@1: r = {correlation(indicators, passes):.2f}")

    beams = read_recording(recording_path(name, "beam"))
    if rows := [*takewhile(lambda row: row["id"] in beams, rows)]:
        print("On the problems that beam search ran on")
        first = {side: own[: len(rows)] for side, own in sides.items()}
        show_sides(rows, first | {"Beam search": [Outcome(*beams[row["id"]]) for row in rows]})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "record-beam", "report"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--row", choices=get_args(PaperRow), default="3b-math500")
    flags = parser.parse_args()
    name, rows = flags.file.stem, rows_of(flags.file)
    if flags.command == "record":
        record(recording_path(name, "default"), rows, DEFAULT, until_full)
    elif flags.command == "record-beam":
        record_beam(recording_path(name, "beam"), rows)
    else:
        report(name, rows, paper_settings(N, flags.row))


if __name__ == "__main__":
    main()
