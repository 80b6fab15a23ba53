"""The search with `smol3-head` on test problems, beside the default and a vote of 8.

    python -m tests.benchmarks.head_check record gsm8k.jsonl
    python -m tests.benchmarks.head_check report gsm8k.jsonl tests/benchmarks/everyday.jsonl

All sides replay the solutions that `vote` recorded. `record` has the head score those that its
search starts, and samples any that a pool lacks. It resumes.
"""

import argparse
import math
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import SMOL3_WITH_HEAD
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.records import is_right
from langchain_throw.policies.preambles import Preambles
from langchain_throw.scorers.backbone_head import BackboneHead
from langchain_throw.scorers.head import Head
from tests.benchmarks.accuracy import (
    read_recording,
    record,
    recording_path,
    replay,
    replayed,
    save,
    until_replayable,
)
from tests.benchmarks.calibration import confidences, describe, rows_of
from tests.benchmarks.head import show_aucs
from tests.benchmarks.rereading import reread
from tests.benchmarks.vote import (
    DEFAULT,
    branches_of,
    donors_of,
    full_vote,
    graded,
    report,
    search,
    shuffled,
)

WITH_HEAD = DEFAULT.overridden(prm=SMOL3_WITH_HEAD.prm)


def rescored(samples, scores):
    """The first few, which the head has scored."""
    return [sample | {"scores": own} for sample, own in zip(samples, scores, strict=False)]


def read_both(name):
    recorded = read_recording(recording_path(name, "default"))
    scores = read_recording(recording_path(name, "head"))
    return recorded, {key: rescored(recorded[key], own) for key, own in scores.items()}


def record_scores(name, rows):
    backend = Engine(plan := Plan.of(DEFAULT)).backend
    head, tokenizer = Head.load(WITH_HEAD.prm), backend.checkpoint.tokenizer
    reader = BackboneHead(head, backend.model, backend.prompts, Preambles())
    pools, path = recording_path(name, "default"), recording_path(name, "head")

    def until_enough(row, samples):
        scores = read_recording(path).get(row["id"], [])
        question = plan.question([("user", row["problem"])])
        with closing(reread(reader, tokenizer, question, samples[len(scores) :])) as unread:
            while not (scores and replay(row, rescored(samples, scores), WITH_HEAD)):
                if (further := next(unread, None)) is None:
                    return until_replayable(WITH_HEAD, row, rescored(samples, scores))
                save(path, row["id"], scores := [*scores, further])
        return None

    for row in rows:
        record(pools, [row], DEFAULT, until_enough)
    record(pools, rows, DEFAULT, partial(until_shuffled, donors_of(read_both(name)[1])))


def until_shuffled(donors, row, samples):
    return until_replayable(WITH_HEAD, row, shuffled(donors, row, samples))


def outcomes(rows, recorded, by_head):
    donors = donors_of(by_head)
    for row in rows:
        samples = recorded[row["id"]]
        sides = {
            "The search": search(row, by_head[row["id"]], WITH_HEAD),
            "The default": search(row, samples, DEFAULT),
            "A vote of 8": full_vote(row, samples),
            "Shuffled scores": search(row, shuffled(donors, row, samples), WITH_HEAD),
        }
        yield graded(row, sides)


def ranked(row, samples, by_head):
    """The grades and both scores of the whole solutions that the head's search starts."""
    problem = Problem(row["problem"], row["answer"])
    started = [b for b in replay(row, by_head, WITH_HEAD).branches if b.length]
    whole = [b for b in branches_of(row, by_head[: len(started)]) if b.finish_reason == "stop"]
    return (
        torch.tensor([is_right(branch.answer, problem) for branch in whole], dtype=torch.bool),
        torch.tensor([math.prod(samples[branch.path[0]]["scores"]) for branch in whole]),
        torch.tensor([branch.score for branch in whole]),
    )


def report_all(paths):
    problems, answers, rankings = [], [], []
    for path in paths:
        rows, (recorded, by_head) = rows_of(path), read_both(path.stem)
        if missing := {row["id"] for row in rows} - by_head.keys():
            raise SystemExit(f"{len(missing)} of {path}'s problems are not scored. Run `record`.")
        report(path.stem, own := [*outcomes(rows, recorded, by_head)])
        problems += own
        describe(path.stem, own := confidences(replayed(by_head, rows, WITH_HEAD)))
        answers += own
        rankings += [ranked(row, recorded[row["id"]], by_head[row["id"]]) for row in rows]
    report("All", problems)
    describe("All", answers)
    grades, plain, scored = zip(*rankings, strict=True)
    show_aucs("confidence", plain, grades)
    show_aucs("The head", scored, grades)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["record", "report"])
    parser.add_argument("files", type=Path, nargs="+")
    flags = parser.parse_args()
    if flags.command == "record":
        for path in flags.files:
            record_scores(path.stem, rows_of(path))
    else:
        report_all(flags.files)


if __name__ == "__main__":
    main()
