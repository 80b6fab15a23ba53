"""Fit the shipped calibrations, and check the default's on problems that it was not fitted on.

    python -m tests.benchmarks.calibration fit gsm8k-train.jsonl math-train.jsonl
    python -m tests.benchmarks.calibration check gsm8k.jsonl math500.jsonl --plot reliability.png
    python -m tests.benchmarks.calibration paper qwen.jsonl

A problem file's stem names its recording, as in `accuracy`.
"""

import argparse
import json
from itertools import chain
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from langchain_throw.config.presets import PAPER, SMOL
from langchain_throw.evaluation.calibration import (
    calibration_error,
    fit_calibration,
    outcomes_of,
    reliability,
)
from langchain_throw.evaluation.intervals import accuracy_interval
from langchain_throw.evaluation.recordings import Recording
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.search.confidence import trust_of
from langchain_throw.search.selection import HighestScore, Vote
from langchain_throw.search.strategies import Throw
from tests.benchmarks.accuracy import (
    VARIANTS,
    pool_of,
    read_recording,
    recording_path,
    replayed,
    show,
)

FOLDS = 5


def rows_of(path):
    return [*map(json.loads, path.read_text("utf-8").splitlines())]


def fit(paths):
    pools = [
        pool_of(row, recorded[row["id"]])
        for path in paths
        for recorded in [read_recording(recording_path(path.stem, "default"))]
        for row in rows_of(path)
        if row["id"] in recorded
    ]
    show_fitted(pools)


def show_fitted(pools):
    outcomes = chain.from_iterable(outcomes_of(pool, Vote(False)) for pool in pools)
    print(f"On {len(pools)} problems: {fit_calibration(outcomes)}")


def confidences(results):
    """The calculator's own answers are left out, since no calibration is involved in them."""
    return [
        (result.confidence, is_right(result.answer, problem))
        for problem, result in results.values()
        if result.answer is not None and result.confidence < 1
    ]


def check(paths):
    everything = []
    for path in paths:
        recorded = read_recording(recording_path(path.stem, "default"))
        answers = confidences(replayed(recorded, rows_of(path), VARIANTS["default"]))
        describe(path.stem, answers)
        everything += answers
    describe("All", everything)
    return everything


def paper(path):
    pools = [*Recording(path, SMOL.model).pools(8)]
    outcomes = [[*outcomes_of(pool, HighestScore())] for pool in pools]
    print(f"On {len(pools)} problems: {fit_calibration(chain(*outcomes))}")
    answers = []
    for fold in range(FOLDS):
        train = (each for index, each in enumerate(outcomes) if index % FOLDS != fold)
        strategy = Throw(PAPER.search, HighestScore(fit_calibration(chain(*train))))
        results = ((replay_pool(pool, strategy), pool.problem) for pool in pools[fold::FOLDS])
        answers += [(r.confidence, is_right(r.answer, p)) for r, p in results if r.answer]
    describe("Cross-validated", answers)


def describe(name, answers):
    print(f"{name}: calibration error {calibration_error(answers):.3f} on {len(answers)} answers")
    for level in ("high", "medium", "low"):
        if grades := [grade for confidence, grade in answers if trust_of(confidence) == level]:
            show(f"  {level}, {len(grades) / len(answers):.0%} of them", grades)


def plot(answers, path):
    figure = Figure(figsize=(5, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for each in reliability(answers):
        point = each.confidence, fmean(each.grades)
        axes.vlines(each.confidence, *accuracy_interval(each.grades), alpha=0.35)
        axes.plot(*point, "o", color="C0")
        axes.annotate(str(len(each.grades)), point, (6, -10), textcoords="offset points")
    axes.set(xlabel="Confidence (labels count answers)", ylabel="Share right (95% interval)")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["fit", "check", "paper"])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--plot", type=Path)
    flags = parser.parse_args()
    if flags.command == "fit":
        fit(flags.files)
    elif flags.command == "paper":
        paper(flags.files[0])
    elif (answers := check(flags.files)) and flags.plot:
        plot(answers, flags.plot)


if __name__ == "__main__":
    main()
