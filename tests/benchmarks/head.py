"""Sample solutions for a head for `smol3`, and compare ways to fit one.

    python -m tests.benchmarks.head sample long-gsm8k-train.jsonl
    python -m tests.benchmarks.head pack long-gsm8k-train.jsonl short-math-train.jsonl
    python -m tests.benchmarks.head compare long-gsm8k-train.jsonl short-math-train.jsonl

The files hold GSM8K train problems of at least 250 characters, which divide the solutions more
often, and MATH train problems of at most 160, which are cheaper. A file's stem names its recording,
as in `accuracy`. `sample` resumes, and leaves the hidden states in a local folder. `pack` adds them
to the recordings, where `compare` reads them.
"""

import argparse
import math
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import logsigmoid

from langchain_throw.answers.assumptions import answer_to
from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.records import is_right
from langchain_throw.scorers.confidence import digit_tokens
from langchain_throw.scorers.head import STATISTICS, step_features
from langchain_throw.training.fitting import Loss, Siblings, fit_weights
from langchain_throw.training.samples import SampleStore, sample_into
from langchain_throw.training.validation import auc, aucs_within, cross_validate
from tests.benchmarks import packed_features
from tests.benchmarks.accuracy import BRANCHES, as_sample, read_recording, recording_path, save
from tests.benchmarks.calibration import rows_of
from tests.benchmarks.prm_quality import estimate

LAYERS = (24, 30)
STATES = [(tokens, layer) for tokens in ("digits", "all") for layer in LAYERS]
PLAN = Plan.of(Options(seed=0, n=6))
STORE = SampleStore(Path(".cache/smol3-head.samples"), PLAN.model, LAYERS, PLAN.search.n)


def question_of(row):
    return PLAN.question([("user", row["problem"])])


def features_with_digits(tokens):
    """A head's features, after the mean states of the step's digits alone."""
    usual, digits = step_features(tokens), digit_tokens(tokens)
    own = step_features(digits) if digits else torch.zeros_like(usual)
    return torch.cat([own[:-STATISTICS], usual])


def sample(paths):
    STORE.folder.mkdir(parents=True, exist_ok=True)
    engine = Engine(PLAN)
    engine.backend.max_branches = BRANCHES
    for path in paths:
        recorded = read_recording(recording := recording_path(path.stem, "default"))
        ids = {question_of(row): row["id"] for row in rows_of(path) if row["id"] not in recorded}
        for question, branches in sample_into(STORE, engine, [*ids], features_with_digits):
            save(recording, ids[question], [*map(as_sample, branches)])


def pack(paths):
    questions = {row["id"]: question_of(row) for path in paths for row in rows_of(path)}
    features = {
        key: torch.cat([solution.features for solution in STORE.read(question)])
        for key, question in questions.items()
        if question in STORE
    }
    packed_features.add(features, len(STATES))


def recorded_problems(paths):
    """Each problem's solutions, and their scores from `confidence`. One cut off never wins."""
    features = packed_features.read()
    for path in paths:
        recorded = read_recording(recording_path(path.stem, "default"))
        for row in (row for row in rows_of(path) if row["id"] in features):
            problem, samples = Problem(row["problem"], row["answer"]), recorded[row["id"]]
            own = features[row["id"]].split([len(each["steps"]) for each in samples])
            solutions = [
                (steps, answer_to(problem.text, "".join(each["steps"])), math.prod(each["scores"]))
                for steps, each in zip(own, samples, strict=True)
                if each["finish_reason"] == "stop"
            ]
            if solutions:
                steps, answers, scores = zip(*solutions, strict=True)
                grades = torch.tensor([is_right(answer, problem) for answer in answers])
                yield Siblings([*steps], grades), torch.tensor(scores)


def with_states(problems, *names):
    def select(steps):
        states = steps[:, :-STATISTICS].chunk(len(STATES), dim=1)
        return torch.cat([*(states[STATES.index(n)] for n in names), steps[:, -STATISTICS:]], 1)

    return [Siblings([*map(select, each.features)], each.is_right) for each in problems]


class RankingLoss(Loss):
    """It adds the log loss of putting each right solution before each wrong sibling."""

    def __init__(self, problems):
        super().__init__(problems)
        sizes = [len(each.is_right) for each in problems]
        pairs = [
            torch.cartesian_prod(own[each.is_right], own[~each.is_right])
            for own, each in zip(torch.arange(sum(sizes)).split(sizes), problems, strict=True)
        ]
        self._pairs = torch.cat(pairs)
        # A problem counts as ten solutions, however many pairs it has.
        self._weights = 10 * torch.cat([torch.ones(len(each)) / len(each) for each in pairs])

    def __call__(self, step_logits):
        right, wrong = torch.sub(*self.log_chances(step_logits))[self._pairs].unbind(1)
        return super().__call__(step_logits) - self._weights @ logsigmoid(right - wrong)


def fit_mlp(problems):
    torch.manual_seed(0)
    features, loss = torch.cat([s for each in problems for s in each.features]), Loss(problems)
    spread, mean = torch.std_mean(features, dim=0)
    mlp = nn.Sequential(nn.Linear(len(mean), 32), nn.GELU(), nn.Dropout(), nn.Linear(32, 1))
    nn.init.constant_(mlp[-1].bias, 3)

    def logits_of(steps):
        return mlp((steps - mean) / spread)[:, 0]

    optimizer = torch.optim.AdamW(mlp.parameters(), 3e-4, weight_decay=1)
    for _ in range(40):
        optimizer.zero_grad()
        loss(logits_of(features)).backward()
        optimizer.step()
    mlp.eval().requires_grad_(False)
    return logits_of


def compare(paths):
    problems, confidences = zip(*recorded_problems(paths), strict=True)
    grades, usual = [each.is_right for each in problems], with_states(problems, ("all", 24))
    print(f"{sum(map(len, grades))} solutions to {len(grades)} problems")
    fit_ranking = partial(fit_weights, loss_kind=RankingLoss)
    ways = {
        "confidence": lambda: confidences,
        "No states": lambda: cross_validate(with_states(problems)),
        "Layer 24": lambda: cross_validate(usual),
        "Layers 24 and 30": lambda: cross_validate(with_states(problems, *STATES[2:])),
        "Layer 24, digits": lambda: cross_validate(with_states(problems, ("digits", 24))),
        "Layer 24, ranking": lambda: cross_validate(usual, fit_ranking),
        "Layer 24, an MLP": lambda: cross_validate(usual, fit_mlp),
    }
    for name, way in ways.items():
        show_aucs(name, way(), grades)


def show_aucs(name, scores, grades):
    within = np.array(aucs_within(scores, grades))
    interval = estimate(lambda rows: within[rows].mean(), len(within))
    overall = auc(torch.cat([*scores]), torch.cat(grades))
    print(f"{name}: AUC {overall:.3f}; within a problem {interval}", flush=True)


def main():
    commands = {"sample": sample, "pack": pack, "compare": compare}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("files", type=Path, nargs="+")
    flags = parser.parse_args()
    commands[flags.command](flags.files)


if __name__ == "__main__":
    main()
