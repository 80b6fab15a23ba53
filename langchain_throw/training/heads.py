"""The whole of `throw fit-prm`: sample solutions, grade them, validate a head and save it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import torch

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.errors import InputError
from langchain_throw.evaluation.columns import Problem
from langchain_throw.policies.draft_tables import DraftTable
from langchain_throw.policies.local import LocalBackend
from langchain_throw.scorers.head import Head
from langchain_throw.training.fitting import Siblings, fit_weights
from langchain_throw.training.samples import SampleStore, Screening, sample_into
from langchain_throw.training.validation import FOLDS, Report, cross_validate

# On SmolLM2 this depth did best, and a second layer added nothing.
_LAYER_DEPTH = 2 / 3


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
        if len(self.questions) < FOLDS:
            raise InputError(
                f"Validation needs at least {FOLDS} different problems, not "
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
        for _ in sample_into(self._store, self._engine, missing, Screening(self._store.n)):
            stored += 1
            yield stored

    def count_drafts(self, out: Path) -> None:
        encode = self._engine.backend.token_ids
        solutions = map(self._store.read, self.questions)
        DraftTable.count([encode(each.text) for each in pool] for pool in solutions).save(out)

    def fit(self) -> Report:
        problems = [
            Siblings.graded(self._store.read(question), problem)
            for question, problem in self.questions.items()
        ]
        grades = torch.cat([each.is_right for each in problems]).tolist()
        if len(set(grades)) == 1:
            raise InputError(
                f"All {len(grades)} solutions are {'right' if grades[0] else 'wrong'}, and a head "
                "learns from both kinds. Check the answers in the file and --max-tokens, or use "
                "problems that the model sometimes solves. The samples are kept."
            )
        store, backbone = self._store, self._engine.plan.model
        Head(fit_weights(problems), store.layers, backbone, store.fingerprint).save(self._out)
        return Report.of(problems, cross_validate(problems))
