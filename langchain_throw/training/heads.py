"""The whole of `throw fit-prm`: sample solutions, grade them, validate a head and save it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from statistics import fmean
from typing import cast

import torch

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.errors import InputError
from langchain_throw.evaluation import records
from langchain_throw.evaluation.columns import Problem
from langchain_throw.policies.draft_tables import DraftTable
from langchain_throw.policies.local import LocalBackend
from langchain_throw.scorers.head import Head
from langchain_throw.training.fitting import auc, fit_weights, solution_scores
from langchain_throw.training.samples import SampleStore, sample_into

_FOLDS = 5
# On SmolLM2 this depth did best, and a second layer added nothing.
_LAYER_DEPTH = 2 / 3


@dataclass(frozen=True)
class Report:
    """Every solution is scored by a head that was fitted without its problem."""

    problems: int
    solutions: int
    one_sample_accuracy: float
    highest_score_accuracy: float
    auc: float | None
    auc_within_problem: float | None


class HeadTraining:
    def __init__(self, options: Options, problems: Sequence[Problem], out: Path) -> None:
        # Without a fixed seed, a second run would not find the first one's samples.
        # Only the tree-cache runtime hands over hidden states.
        plan = Plan.of(options)
        options = options.overridden(
            seed=options.seed or 0, backend="transformers", strategy="majority", n=plan.search.n
        )
        engine = Engine(Plan.of(options))
        backend = cast(LocalBackend, engine.backend)
        self.questions = {
            engine.plan.question([("user", problem.text)]): problem for problem in problems
        }
        if len(self.questions) < _FOLDS:
            raise InputError(
                f"Validation needs at least {_FOLDS} different problems, not "
                f"{len(self.questions)}. A useful head needs a few hundred."
            )
        for question in self.questions:
            backend.check(question)  # Refuses a long one now, not hours into the run.
        folder = out.with_name(f"{out.name}.samples")
        folder.mkdir(parents=True, exist_ok=True)
        depth = backend.checkpoint.config.num_hidden_layers
        layers = (round(depth * _LAYER_DEPTH),)
        self._engine, self._out = engine, out
        self._store = SampleStore(folder, backend.model.fingerprint, layers, plan.search.n)

    def sample(self) -> Iterator[int]:
        """Sample what is not stored yet; yield how many questions are, as that grows."""
        missing = [question for question in self.questions if question not in self._store]
        stored = len(self.questions) - len(missing)
        yield stored
        for _ in sample_into(self._store, self._engine, missing):
            stored += 1
            yield stored

    def count_drafts(self, out: Path) -> None:
        encode = self._engine.backend.token_ids
        solutions = map(self._store.read, self.questions)
        DraftTable.count([encode(each.text) for each in pool] for pool in solutions).save(out)

    def fit(self) -> Report:
        features, grades = [], []
        for question, problem in self.questions.items():
            for solution in self._store.read(question):
                features.append(solution.features)
                grades.append(records.is_right(solution.answer, problem))
        if len(set(grades)) == 1:
            raise InputError(
                f"All {len(grades)} solutions are {'right' if grades[0] else 'wrong'}, and a head "
                "learns from both kinds. Check the answers in the file and --max-tokens, or use "
                "problems that the model sometimes solves. The samples are kept."
            )
        is_right = torch.tensor(grades)
        store, backbone = self._store, self._engine.plan.model
        weight, bias = fit_weights(features, is_right)
        Head(weight, bias, store.layers, backbone, store.fingerprint).save(self._out)
        return _validate(features, is_right, store.n)


def _validate(features: Sequence[torch.Tensor], is_right: torch.Tensor, n: int) -> Report:
    scores = torch.empty(len(features))
    for fold in range(_FOLDS):
        held_out = torch.arange(len(features)) // n % _FOLDS == fold
        head = fit_weights([*compress(features, ~held_out)], is_right[~held_out])
        scores[held_out] = solution_scores([*compress(features, held_out)], *head)
    sibling_scores, sibling_grades = scores.view(-1, n), is_right.view(-1, n)
    within = [
        each for each in map(auc, sibling_scores, sibling_grades, strict=True) if each is not None
    ]
    winners = sibling_grades.gather(1, sibling_scores.argmax(1, keepdim=True))
    return Report(
        problems=len(sibling_scores),
        solutions=len(scores),
        one_sample_accuracy=is_right.float().mean().item(),
        highest_score_accuracy=winners.float().mean().item(),
        auc=auc(scores, is_right),
        auc_within_problem=fmean(within) if within else None,
    )
