"""`throw tune`: a grid search by replay, for the cheapest setting that keeps the accuracy."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from statistics import fmean
from typing import Any, get_args

import numpy as np

from langchain_throw.config.presets import Preset, SelectionName
from langchain_throw.config.strategies import SELECTIONS, STRATEGIES
from langchain_throw.errors import InputError
from langchain_throw.evaluation.intervals import difference_interval
from langchain_throw.evaluation.recordings import Pool
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.settings import ThrowSettings
from langchain_throw.search.strategies import Throw

Setting = tuple[ThrowSettings, SelectionName]

_BASELINES: dict[str, SelectionName] = {"best_of_n": "highest", "majority": "majority"}
_MIN_PROBLEMS = 10


@dataclass(frozen=True)
class Grid:
    """An empty axis takes appendix A's values, and those of the preset."""

    stage1_tokens: Sequence[int] = ()
    score_threshold: Sequence[float] = ()
    hard_threshold: Sequence[float] = ()
    k_easy: Sequence[int] = ()
    k_hard: Sequence[int] = ()
    branch_factor: Sequence[int] = ()
    selection: Sequence[SelectionName] = ()

    def settings(self, base: ThrowSettings) -> list[Setting]:
        shares = [max(1, base.n // parts) for parts in (2, 4, 8, base.n)]
        defaults: dict[str, Sequence[float]] = {
            # At the paper's 350, these are the lengths of its figure 4.
            "stage1_tokens": [max(1, base.stage1_tokens * n // 7) for n in (3, 5, 7, 9, 11)],
            "score_threshold": [0.7, 0.8, 0.9],
            "hard_threshold": [0.5, 0.75, 0.875, 1.0],
            "k_easy": shares,
            "k_hard": shares,
            "branch_factor": [1, 2, 4],
        }
        axes = {
            k: getattr(self, k) or {*values, getattr(base, k)} for k, values in defaults.items()
        }
        searches = {
            replace(base, **dict(zip(axes, values, strict=True))).unforked(): None
            for values in product(*map(sorted, axes.values()))
        }
        return list(product(searches, self.selection or get_args(SelectionName)))


def tune(
    pools: Iterable[Pool], base: Preset, grid: Grid, held_out_share: float, tolerance: float
) -> tuple[Preset, dict[str, Any]]:
    n = base.search.n
    # Keeping every branch is a baseline with its bound, so some setting always qualifies.
    keep_all = replace(base.search, k_easy=n, k_hard=n, branch_factor=1)
    settings = [*grid.settings(base.search), *product([keep_all], _BASELINES.values())]
    by_problem = defaultdict(list)
    for pool in pools:
        by_problem[pool.problem.text].append(np.array([*_outcomes(pool, n, settings)], np.float32))
    if len(by_problem) < _MIN_PROBLEMS:
        raise InputError(
            f"Tuning needs at least {_MIN_PROBLEMS} different problems, not {len(by_problem)}. "
            "A setting that is to hold on other problems needs a few hundred."
        )
    # (problems, the baselines and then the settings, grade and tokens)
    table = np.array([np.mean(rows, axis=0, dtype=float) for rows in by_problem.values()])
    order = random.Random(0).sample(range(len(table)), len(table))
    cut = min(max(1, round(held_out_share * len(table))), len(table) - 1)
    held_out, train = table[order[:cut]], table[order[cut:]]

    accuracy, tokens = train.mean(0).T
    baseline = int(accuracy[: len(_BASELINES)].argmax())
    columns = range(len(_BASELINES), len(accuracy))
    keeps = [c for c in columns if accuracy[c] >= accuracy[baseline] - tolerance - 1e-9]
    best = min(keeps, key=lambda column: (tokens[column], -accuracy[column]))
    search, selection = settings[best - len(_BASELINES)]
    return replace(base, search=search, selection=selection, widening=False), {
        "settings_tried": len(settings),
        "baseline": list(_BASELINES)[baseline],
        "train": _summary(train[:, best], train[:, baseline]),
        "held_out": _summary(held_out[:, best], held_out[:, baseline]),
    }


def _outcomes(pool: Pool, n: int, settings: Sequence[Setting]) -> Iterator[tuple[bool, int]]:
    """The grade and the tokens of each baseline, and then of each setting."""
    grade = cache(lambda answer: is_right(answer, pool.problem))
    for name, selection in _BASELINES.items():
        baseline = SampleAndSelect(n, SELECTIONS[selection], early_stop=False)
        result = replay_pool(pool, baseline, is_scored=STRATEGIES[name].is_scored)
        yield grade(result.answer), result.usage.policy_tokens

    # On one problem, t_th and the two Ks only choose how many are kept: most settings coincide.
    @cache
    def run(
        length: int, low: float, selection: SelectionName, kept: int
    ) -> tuple[float, bool, int]:
        search = ThrowSettings(n, 0, kept, kept, 1, length, low)
        result = replay_pool(pool, Throw(search, SELECTIONS[selection]))
        return result.indicator or 0, grade(result.answer), result.usage.policy_tokens

    for search, selection in settings:
        stage1 = search.stage1_tokens, search.score_threshold, selection
        is_hard = run(*stage1, search.k_easy)[0] >= search.hard_threshold
        yield run(*stage1, search.k_hard if is_hard else search.k_easy)[1:]


def _summary(ours: np.ndarray, baseline: np.ndarray) -> dict[str, Any]:
    differences = (ours[:, 0] - baseline[:, 0]).tolist()
    return {
        "problems": len(ours),
        "accuracy": fmean(ours[:, 0]),
        "baseline_accuracy": fmean(baseline[:, 0]),
        "accuracy_difference": fmean(differences),
        "difference_interval": difference_interval(differences),
        "policy_tokens": fmean(ours[:, 1]),
        "tokens_saved": 1 - fmean(ours[:, 1]) / fmean(baseline[:, 1]),
    }
