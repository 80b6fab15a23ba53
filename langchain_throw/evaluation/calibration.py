"""Fit a calibration to recorded samples, and measure how true a set of confidences is."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from langchain_throw.evaluation.recordings import Pool
from langchain_throw.evaluation.records import is_right
from langchain_throw.evaluation.replay import replay_pool
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.confidence import CAUTIOUS, Calibration, Evidence
from langchain_throw.search.selection import Selection

Outcome = tuple[Evidence, bool]
"""What spoke for a leading answer, and whether it was right."""

# How hard the weights are pulled to the cautious ones, so that a few problems cannot flatter.
_PRIOR = 2.0
_NEWTON_STEPS = 30
_BINS = 10


def outcomes_of(pool: Pool, selection: Selection) -> Iterator[Outcome]:
    """After one sample, after two, and so on: every state in which a search might stop."""
    for count in range(1, len(pool.samples) + 1):
        result = replay_pool(pool, SampleAndSelect(count, selection, early_stop=False))
        if result.answer is not None and (choice := selection.choose(result.branches)):
            yield Evidence.of(choice[0], result.branches), is_right(result.answer, pool.problem)


def fit_calibration(outcomes: Iterable[Outcome]) -> Calibration:
    rows = np.array([(*evidence.terms, grade) for evidence, grade in outcomes])
    if not len(rows):
        return CAUTIOUS
    is_free = np.ones(len(CAUTIOUS.weights), dtype=bool)
    while True:
        weights = np.zeros(len(is_free))
        prior = np.array(CAUTIOUS.weights)[is_free]
        weights[is_free] = _logistic_regression(rows[:, :-1][:, is_free], rows[:, -1], prior)
        if weights[1:].min() >= 0:
            bias, agreeing, others, score = weights.round(3).tolist()
            return replace(CAUTIOUS, bias=bias, agreeing=agreeing, others=others, score=score)
        # A negative weight would let a stopped branch raise the confidence.
        is_free[1 + weights[1:].argmin()] = False


def _logistic_regression(terms: np.ndarray, grades: np.ndarray, prior: np.ndarray) -> np.ndarray:
    weights = np.zeros_like(prior)
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh(terms @ weights / 2)) / 2
        gradient = terms.T @ (chances - grades) + _PRIOR * (weights - prior)
        curvature = terms.T * chances * (1 - chances) @ terms + _PRIOR * np.eye(len(prior))
        weights -= np.linalg.solve(curvature, gradient)
    return weights


@dataclass(frozen=True)
class Bin:
    confidence: float
    grades: list[bool]


def reliability(answers: Sequence[tuple[float, bool]]) -> list[Bin]:
    """Answers, as (confidence, whether right), grouped in ten bins of equal width."""
    groups: dict[int, list[tuple[float, bool]]] = {}
    for answer in sorted(answers):
        groups.setdefault(min(int(answer[0] * _BINS), _BINS - 1), []).append(answer)
    return [Bin(fmean(c for c, _ in group), [g for _, g in group]) for group in groups.values()]


def calibration_error(answers: Sequence[tuple[float, bool]]) -> float:
    """The expected calibration error: the mean gap between a bin's confidence and its accuracy."""
    gaps = (abs(b.confidence * len(b.grades) - sum(b.grades)) for b in reliability(answers))
    return sum(gaps) / max(1, len(answers))
