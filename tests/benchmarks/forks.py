"""THROW's expansion on hard problems: forks of the best starts, beside fresh solutions.

    python -m tests.benchmarks.forks discrete-math-train.jsonl long-gsm8k-train.jsonl

`head_samples sample-forks` recorded them. Where the first two solutions disagreed, four more were
started, and each of those was forked in two. A side finishes four of the eight forks, and chooses
among them and the first two solutions. Files with no forks only serve to fit the head.
"""

import argparse
from dataclasses import replace
from itertools import chain, combinations, product
from pathlib import Path
from statistics import fmean

from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.intervals import difference_interval
from langchain_throw.evaluation.records import is_right
from langchain_throw.search.selection import HighestScore, Vote
from tests.benchmarks.accuracy import show
from tests.benchmarks.head import read_recorded, scored_by_head
from tests.benchmarks.head_samples import START_TOKENS
from tests.benchmarks.vote import branches_of

FIRST, KEPT = 2, 2
SELECTIONS = {"a majority": Vote(weighted=False), "the highest score": HighestScore()}


def starts_of(problem):
    """Each start's solutions: two forks, or one solution if it was not forked."""
    rows, starts = [dict(each) for each in problem.samples], []
    are_further = [row.pop("is_further_fork", False) for row in rows]
    for branch, is_further in zip(branches_of(problem.row, rows), are_further, strict=True):
        if not is_further:
            starts.append([])
        # A vote looks for an answer's first spelling, which a side may have left out.
        starts[-1].append(replace(branch, answer=branch.answer and branch.vote))
    return starts


def sides_of(starts):
    """For each side, the equally likely sets of solutions that it finishes."""
    ranked = sorted(starts, key=lambda forks: -(forks[0].score_within(START_TOKENS) or 0))
    return {
        "Fresh solutions": [*product(*starts)],
        "Forks of the best starts": [[*chain(*ranked[:KEPT])]],
        "Forks of random starts": [[*chain(*kept)] for kept in combinations(starts, KEPT)],
    }


def outcomes(problem, selection):
    """For each side: its chance of being right, and its tokens after the first two solutions."""
    starts, asked = starts_of(problem), Problem(problem.row["problem"], problem.row["answer"])
    first, starts = [*chain(*starts[:FIRST])], starts[FIRST:]
    started = sum(min(forks[0].length, START_TOKENS) for forks in starts)

    def outcome(finished):
        choice = selection.choose([*first, *finished])
        tokens = started + sum(max(0, branch.length - START_TOKENS) for branch in finished)
        return is_right(choice and choice[0].answer, asked), tokens

    return {
        side: [*map(fmean, zip(*map(outcome, sets), strict=True))]
        for side, sets in sides_of(starts).items()
    }


def report(problems, selection):
    rows = [outcomes(problem, selection) for problem in problems]
    fresh = [row["Fresh solutions"][0] for row in rows]
    for side in rows[0]:
        grades, tokens = zip(*(row[side] for row in rows), strict=True)
        show(f"  {side}, on {fmean(tokens):.0f} tokens", grades)
        if side != "Fresh solutions":
            gains = [own - other for own, other in zip(grades, fresh, strict=True)]
            show("    Minus fresh ones", gains, difference_interval)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    recorded = read_recorded(parser.parse_args().files)
    scorers = {"confidence": recorded, "a head": scored_by_head(recorded)}
    for (scorer, problems), (name, selection) in product(scorers.items(), SELECTIONS.items()):
        print(f"Scored by {scorer}, chosen by {name}")
        forked = [p for p in problems if any("is_further_fork" in each for each in p.samples)]
        report(forked, selection)


if __name__ == "__main__":
    main()
