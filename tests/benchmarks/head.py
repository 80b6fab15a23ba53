"""Compare ways to fit a head for `smol3`, on what `head_samples` recorded.

python -m tests.benchmarks.head long-gsm8k-train.jsonl short-math-train.jsonl [--out HEAD]

`--out` saves the usual head, fitted on all the solutions, and prints a calibration for it.
"""

import argparse
import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import logsigmoid

from langchain_throw.answers.assumptions import answer_to
from langchain_throw.assembly.engine import Engine
from langchain_throw.evaluation.columns import Problem
from langchain_throw.evaluation.records import is_right
from langchain_throw.scorers.head import STATISTICS, Head
from langchain_throw.training.fitting import Loss, Siblings, fit_weights
from langchain_throw.training.validation import auc, aucs_within, cross_validate, held_out_heads
from tests.benchmarks import packed_features
from tests.benchmarks.accuracy import pool_of, read_recording, recording_path
from tests.benchmarks.calibration import rows_of, show_fitted
from tests.benchmarks.head_samples import PLAN, STATES
from tests.benchmarks.prm_quality import estimate

USUAL = [("all", 24)]


class Recorded(NamedTuple):
    row: dict
    samples: list
    features: list
    """Each sample's, one row a step."""

    @property
    def whole(self):
        """The places of the samples that were not cut off. The others never win."""
        return [at for at, each in enumerate(self.samples) if each["finish_reason"] == "stop"]

    def graded(self):
        problem = Problem(self.row["problem"], self.row["answer"])
        texts = ("".join(self.samples[at]["steps"]) for at in self.whole)
        grades = [is_right(answer_to(problem.text, text), problem) for text in texts]
        return Siblings([self.features[at] for at in self.whole], torch.tensor(grades))

    def scores(self):
        return torch.tensor([math.prod(self.samples[at]["scores"]) for at in self.whole])

    def scored_by(self, head):
        scores = (head(select(steps, USUAL)).sigmoid().tolist() for steps in self.features)
        pairs = zip(self.samples, scores, strict=True)
        return self._replace(samples=[sample | {"scores": own} for sample, own in pairs])


def read_recorded(paths):
    features, problems = packed_features.read(), []
    for path in paths:
        recorded = read_recording(recording_path(path.stem, "default"))
        known = recorded.keys() & features.keys()
        for row in (row for row in rows_of(path) if row["id"] in known):
            samples = recorded[row["id"]]
            own = features[row["id"]].split([len(each["steps"]) for each in samples])
            problems.append(Recorded(row, samples, own))
    return [each for each in problems if each.whole]


def scored_by_head(recorded):
    """Each problem with the step scores of a head that was fitted without it."""
    heads = held_out_heads(with_states([each.graded() for each in recorded], USUAL))
    return [*map(Recorded.scored_by, recorded, heads, strict=True)]


def select(steps, names):
    states = steps[:, :-STATISTICS].chunk(len(STATES), dim=1)
    return torch.cat([*(states[STATES.index(name)] for name in names), steps[:, -STATISTICS:]], 1)


def with_states(problems, names):
    return [Siblings([select(s, names) for s in each.features], each.is_right) for each in problems]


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


def show_aucs(name, scores, grades):
    within = np.array(aucs_within(scores, grades))
    interval = estimate(lambda rows: within[rows].mean(), len(within))
    overall = auc(torch.cat([*scores]), torch.cat(grades))
    print(f"{name}: AUC {overall:.3f}; within a problem {interval}")


def show_scorer(name, scores, grades):
    show_aucs(name, scores, grades)
    # Where the first two agree, only a score can tell the search to go on.
    agreed = [
        (own.max(), each[0]) for own, each in zip(scores, grades, strict=True) if len(own) == 2
    ]
    best, is_right = map(torch.stack, zip(*agreed, strict=True))
    interval = estimate(lambda rows: auc(best[rows], is_right[rows]), len(best))
    print(f"  where two agree {interval}, {(~is_right).sum()} of them wrong", flush=True)


def compare(recorded):
    problems = [each.graded() for each in recorded]
    grades = [each.is_right for each in problems]
    show_scorer("confidence", [each.scores() for each in recorded], grades)
    ways = {
        "No states": ([], fit_weights),
        "Layer 24": (USUAL, fit_weights),
        "Layers 24 and 30": (STATES[2:], fit_weights),
        "Layer 24, digits": ([("digits", 24)], fit_weights),
        "Layer 24, ranking": (USUAL, partial(fit_weights, loss_kind=RankingLoss)),
        "Layer 24, an MLP": (USUAL, fit_mlp),
    }
    for name, (states, fit) in ways.items():
        show_scorer(name, cross_validate(with_states(problems, states), fit), grades)


def save_head(recorded, path):
    weights = fit_weights(with_states([each.graded() for each in recorded], USUAL))
    layers = tuple(layer for _, layer in USUAL)
    Head(weights, layers, PLAN.model, Engine(PLAN).backend.model.fingerprint).save(path)
    show_fitted([pool_of(each.row, each.samples) for each in scored_by_head(recorded)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--out", type=Path)
    flags = parser.parse_args()
    recorded = read_recorded(flags.files)
    print(f"{sum(len(each.whole) for each in recorded)} solutions to {len(recorded)} problems")
    if flags.out:
        save_head(recorded, flags.out)
    else:
        compare(recorded)


if __name__ == "__main__":
    main()
