"""Sum records up into the paper's comparisons, as plain JSON."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import StatisticsError, correlation, fmean
from typing import Any

import numpy as np

from langchain_throw.config.strategies import STRATEGIES
from langchain_throw.evaluation.intervals import accuracy_interval, difference_interval
from langchain_throw.evaluation.records import FORMAT_VERSION, Record
from langchain_throw.evaluation.variants import Variant

Row = dict[str, Any]

_COUNTS = ("policy_tokens", "prm_tokens", "prm_calls", "depth")
_TIMES = ("seconds", "policy_seconds", "prm_seconds")
_MEASURES = ("is_right", "pass_at_1", "indicator", "is_hard", *_COUNTS, *_TIMES)
_UNFORKED = (
    "A recording has no continuations for a fork, so a hard question keeps k_hard x "
    "branch_factor branches unforked."
)


class Tally:
    """Keeps a few numbers for each problem and variant, and none of their text."""

    def __init__(self, variants: Sequence[Variant], *, is_replay: bool = False) -> None:
        self._variants, self._is_replay = variants, is_replay
        # By variant and problem: the sums of the measures over seeds, and last the count of seeds.
        self._sums: dict[str, dict[int, np.ndarray]] = defaultdict(dict)

    def add(self, record: Record) -> None:
        values = record | {"is_hard": record["difficulty"] == "hard"}
        row = np.array([*(values[name] for name in _MEASURES), 1], dtype=float)
        sums = self._sums[record["variant"]]
        sums[record["index"]] = sums.get(record["index"], 0) + row

    def report(self, notes: Sequence[str] = ()) -> Row:
        """The first variant's figures stand at the top level."""
        rows = {variant.name: self._row(variant) for variant in self._variants}
        lead = self._variants[0].options.strategy
        comparisons = [
            self._compare(rows[ours.name], rows[other.name])
            for ours in self._variants
            for other in self._variants
            if ours.options.strategy == lead and other.n == ours.n and _is_rival(ours, other)
        ]
        pool = next((v for v in self._variants if self._has(v.name, "pass_at_1")), None)
        throws = [v for v in self._variants if v.plan.traits is STRATEGIES["throw"]]
        return {
            "format_version": FORMAT_VERSION,
            **rows[self._variants[0].name],
            "variants": list(rows.values()),
            "comparisons": comparisons,
            "one_sample": pool and self._one_sample(pool, rows[pool.name]),
            "indicator": self._indicator(throws[0], pool) if throws and pool else None,
            "cost_model": [line for throw in throws for line in _cost_model(throw, rows)],
            "notes": [*notes, *[_UNFORKED] * bool(self._is_replay and throws)],
        }

    def _column(self, variant: str, measure: str) -> list[float]:
        position = _MEASURES.index(measure)
        return [float(row[position] / row[-1]) for _, row in sorted(self._sums[variant].items())]

    def _has(self, variant: str, measure: str) -> bool:
        return not np.isnan(self._column(variant, measure)).any()

    def _row(self, variant: Variant) -> Row:
        name, grades = variant.name, self._column(variant.name, "is_right")
        truncates = variant.is_throw
        return {
            "variant": name,
            "strategy": variant.options.strategy,
            "n": variant.n,
            "stage1_tokens": variant.plan.search.stage1_tokens if truncates else None,
            "problems": len(grades),
            "accuracy": fmean(grades),
            "accuracy_interval": accuracy_interval(grades),
            "hard_share": fmean(self._column(name, "is_hard"))
            if self._has(name, "indicator")
            else None,
            **{measure: fmean(self._column(name, measure)) for measure in _COUNTS},
            **{t: None if self._is_replay else fmean(self._column(name, t)) for t in _TIMES},
        }

    def _compare(self, ours: Row, other: Row) -> Row:
        grades = (self._column(row["variant"], "is_right") for row in (ours, other))
        differences = [a - b for a, b in zip(*grades, strict=True)]
        ratios = {m: _ratio(other[m], ours[m]) for m in ("policy_tokens", "depth", "seconds")}
        return {
            "variant": ours["variant"],
            "baseline": other["variant"],
            "accuracy_difference": fmean(differences),
            "difference_interval": difference_interval(differences),
            "tokens_saved": ratios["policy_tokens"] and 1 - 1 / ratios["policy_tokens"],
            "depth_ratio": ratios["depth"],
            "speed_up": ratios["seconds"],
        }

    def _one_sample(self, pool: Variant, row: Row) -> Row:
        grades = self._column(pool.name, "pass_at_1")
        return {
            "accuracy": fmean(grades),
            "accuracy_interval": accuracy_interval(grades),
            "policy_tokens": row["policy_tokens"] / pool.n,
        }

    def _indicator(self, throw: Variant, pool: Variant) -> Row:
        indicators = self._column(throw.name, "indicator")
        passes = self._column(pool.name, "pass_at_1")
        try:
            r = correlation(indicators, passes)
        except StatisticsError:  # One problem, or a constant.
            r = None
        groups = defaultdict(list)
        for indicator, passed in zip(indicators, passes, strict=True):
            groups[round(indicator * throw.n) / throw.n].append(passed)
        levels = [
            {"indicator": level, "problems": len(group), "pass_at_1": fmean(group)}
            for level, group in sorted(groups.items())
        ]
        return {"variant": throw.name, "correlation": r, "levels": levels}


def _is_rival(ours: Variant, other: Variant) -> bool:
    if other.is_throw and ours.is_throw:
        same_length = other.options.stage1_tokens == ours.options.stage1_tokens
        return same_length and other.options.strategy != ours.options.strategy
    return other is not ours


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _cost_model(throw: Variant, rows: dict[str, Row]) -> list[Row]:
    """Equations 4 to 9, in tokens sampled plus tokens that the PRM read.

    C_policy and C_PRM, the costs of one solution, are taken from plain Best-of-N.
    """
    settings, ours, n = throw.plan.search, rows[throw.name], throw.n
    if (best := rows.get(f"best_of_n n={n}")) is None:
        return []
    beam = rows.get(f"beam_search n={n}") or rows.get(f"beam_search+bound n={n}")
    policy, prm = best["policy_tokens"] / n, best["prm_tokens"] / n
    hard_kept = settings.k_hard * settings.branch_factor
    kept = (1 - ours["hard_share"]) * settings.k_easy + ours["hard_share"] * hard_kept
    stage2 = max(0.0, policy - settings.stage1_tokens)
    saving, floor = stage2 * (n - kept), stage2 * n / 2

    def cost(row: Row) -> float:
        return row["policy_tokens"] + row["prm_tokens"]

    lines = [
        (4, "Best-of-N", n * (policy + prm), cost(best)),
        (7, "Saved against Best-of-N", saving, cost(best) - cost(ours)),
        (9, "Its lower bound", floor, cost(best) - cost(ours)),
    ]
    if beam:
        rescoring = (beam["prm_calls"] - 1) * prm * n
        lines += [
            (5, "Beam search", n * (policy + prm) + rescoring, cost(beam)),
            (6, "Saved against beam search", rescoring + saving, cost(beam) - cost(ours)),
            (8, "Its lower bound", rescoring + floor, cost(beam) - cost(ours)),
        ]
    keys = "equation", "quantity", "predicted", "measured"
    return [{"variant": throw.name, **dict(zip(keys, line, strict=True))} for line in lines]
