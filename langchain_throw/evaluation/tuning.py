"""`throw tune`: calibrate, then find by replay the cheapest setting that keeps the accuracy."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import product, starmap
from statistics import fmean
from typing import Any, get_args

import numpy as np

from langchain_throw.config.presets import Preset, SelectionName
from langchain_throw.config.strategies import SELECTIONS, STRATEGIES
from langchain_throw.errors import InputError
from langchain_throw.evaluation.calibration import calibration_error, fit_calibration, outcomes_of
from langchain_throw.evaluation.intervals import difference_interval
from langchain_throw.evaluation.recordings import Pool
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.confidence import CAUTIOUS
from langchain_throw.search.selection import Selection
from langchain_throw.search.settings import ThrowSettings, WideningSettings
from langchain_throw.search.strategies import Strategy, Throw
from langchain_throw.search.widening import Widening

Setting = tuple[ThrowSettings | WideningSettings, SelectionName]
_Problems = Sequence[Sequence[Pool]]
"""Each problem's pools, one for each seed."""
_Selections = dict[SelectionName, Selection]

_BASELINES: dict[str, SelectionName] = {"best_of_n": "highest", "majority": "majority"}
_MIN_PROBLEMS = 10
_WIDENINGS = [*starmap(WideningSettings, product((1, 2), (0.6, 0.7, 0.8, 0.9, 0.95), (2, 3)))]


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
    widening: bool | None = None

    def settings(self, base: Preset) -> list[Setting]:
        """Both kinds are tried for a preset that widens, unless one is asked for."""
        names_stages = any(getattr(self, each.name, None) for each in fields(ThrowSettings))
        searches: list[ThrowSettings | WideningSettings] = []
        if names_stages or not self.widening:
            searches += self._two_stages(base.search)
        if self.widening or (base.widening and not names_stages):
            searches += [w for w in _WIDENINGS if w.start_width <= base.search.n]
        return list(product(searches, self.selection or get_args(SelectionName)))

    def _two_stages(self, base: ThrowSettings) -> Iterable[ThrowSettings]:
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
        return {
            replace(base, **dict(zip(axes, values, strict=True))).unforked(): None
            for values in product(*map(sorted, axes.values()))
        }


def tune(
    pools: Iterable[Pool],
    base: Preset,
    grid: Grid,
    held_out_share: float,
    tolerance: float,
    track: Callable[[_Problems], Iterable[Sequence[Pool]]] = iter,
) -> tuple[Preset, dict[str, Any]]:
    held_out, train = _split(pools, held_out_share)
    rules = {*(grid.selection or get_args(SelectionName)), *_BASELINES.values()}
    selections = {name: _calibrated(name, train) for name in rules}
    # Keeping every branch is a baseline with its bound, so some setting always qualifies.
    n = base.search.n
    keep_all = replace(base.search, k_easy=n, k_hard=n, branch_factor=1)
    settings = [*grid.settings(base), *product([keep_all], _BASELINES.values())]

    table = _table(track(train), n, settings, selections)
    accuracy, tokens = table.mean(0).T
    baseline = int(accuracy[: len(_BASELINES)].argmax())
    columns = range(len(_BASELINES), len(accuracy))
    keeps = [c for c in columns if accuracy[c] >= accuracy[baseline] - tolerance - 1e-9]
    best = min(keeps, key=lambda column: (tokens[column], -accuracy[column]))
    search, rule = chosen = settings[best - len(_BASELINES)]
    check = _table(held_out, n, [chosen], selections)

    preset = replace(base, selection=rule, calibration=selections[rule].calibration)
    if isinstance(search, WideningSettings):
        preset = replace(preset, widening=True, widths=search)
    else:
        preset = replace(preset, widening=False, search=search)
    strategy = STRATEGIES["widening" if preset.widening else "throw"].build(
        preset, selections[rule], True
    )
    results = ((replay_pool(pool, strategy), pool) for pools in held_out for pool in pools)
    answers = [(r.confidence, is_right(r.answer, pool.problem)) for r, pool in results if r.answer]
    return preset, {
        "settings_tried": len(settings),
        "baseline": list(_BASELINES)[baseline],
        "train": _summary(table[:, best], table[:, baseline]),
        "held_out": _summary(check[:, -1], check[:, baseline]),
        "calibration_error": calibration_error(answers),
    }


def _split(pools: Iterable[Pool], held_out_share: float) -> tuple[_Problems, _Problems]:
    by_problem = defaultdict(list)
    for pool in pools:
        by_problem[pool.problem.text].append(pool)
    if (count := len(by_problem)) < _MIN_PROBLEMS:
        raise InputError(
            f"Tuning needs at least {_MIN_PROBLEMS} different problems, not {count}. "
            "A setting that is to hold on other problems needs a few hundred."
        )
    problems = random.Random(0).sample([*by_problem.values()], count)
    cut = min(max(1, round(held_out_share * count)), count - 1)
    return problems[:cut], problems[cut:]


def _calibrated(name: SelectionName, problems: _Problems) -> Selection:
    rule = SELECTIONS[name]
    outcomes = (
        o for pools in problems for pool in pools for o in outcomes_of(pool, rule(CAUTIOUS))
    )
    return rule(fit_calibration(outcomes))


def _table(
    problems: Iterable[Sequence[Pool]], n: int, settings: Sequence[Setting], selections: _Selections
) -> np.ndarray:
    """Its axes are the problems; the baselines and then the settings; and grade and tokens."""
    rows = ([[*_outcomes(pool, n, settings, selections)] for pool in pools] for pools in problems)
    return np.array([np.mean(each, axis=0) for each in rows])


def _outcomes(
    pool: Pool, n: int, settings: Sequence[Setting], selections: _Selections
) -> Iterator[tuple[bool, int]]:
    """The grade and the tokens of each baseline, and then of each setting."""
    grade = cache(lambda answer: is_right(answer, pool.problem))
    for name, rule in _BASELINES.items():
        baseline = SampleAndSelect(n, selections[rule], early_stop=False)
        result = replay_pool(pool, baseline, is_scored=STRATEGIES[name].is_scored)
        yield grade(result.answer), result.usage.policy_tokens

    def outcome(strategy: Strategy) -> tuple[float, bool, int]:
        result = replay_pool(pool, strategy)
        return result.indicator or 0, grade(result.answer), result.usage.policy_tokens

    # On one problem, t_th and the two Ks only choose how many are kept: most settings coincide.
    @cache
    def run(length: int, low: float, rule: SelectionName, kept: int) -> tuple[float, bool, int]:
        return outcome(Throw(ThrowSettings(n, 0, kept, kept, 1, length, low), selections[rule]))

    for search, rule in settings:
        if isinstance(search, WideningSettings):
            yield outcome(Widening(n, selections[rule], search))[1:]
        else:
            stage1 = search.stage1_tokens, search.score_threshold, rule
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
