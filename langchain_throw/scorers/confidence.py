"""Scorers that need no fitting, and so work with any policy."""

import math
from collections.abc import Sequence

from langchain_throw.policies.backend import Backend
from langchain_throw.scorers.source import ScorerSource
from langchain_throw.search.protocols import (
    NewSteps,
    Question,
    Scorer,
    StepScore,
    Token,
    features_of,
    sampled,
)

# The summed entropy at which a score falls to 1/e. Set on SmolLM2's solutions to GSM8K train.
_ENTROPY_SCALE = 150.0
_DIGIT_ENTROPY_SCALE = 6.0
_FALSE_CALCULATION = math.log(10)


def digit_tokens(tokens: Sequence[Token]) -> list[Token]:
    """Doubt over a word is mostly a choice of phrasing; doubt over a digit is often a mistake."""
    return [token for token in sampled(tokens) if token.text.strip().isdigit()]


def total_entropy(tokens: Sequence[Token]) -> float:
    return sum(each.entropy for each in features_of(tokens))


class ConfidenceScorer(Scorer):
    """The less sure the policy was of a step's tokens, the lower the step scores.

    A false calculation leaves a tenth of the score. With no log-probabilities, only that counts.
    """

    separator = "\n"
    feature_layers = ()

    def score(self, steps: NewSteps) -> list[StepScore]:
        doubts = (
            total_entropy(tokens) / _ENTROPY_SCALE
            + total_entropy(digit_tokens(tokens)) / _DIGIT_ENTROPY_SCALE
            + _FALSE_CALCULATION * sum(token.is_false for token in tokens)
            for _, tokens in steps
        )
        return [StepScore(math.exp(-doubt)) for doubt in doubts]


class EqualScorer(Scorer):
    """For a plain majority vote, which uses no PRM."""

    separator = "\n"

    def score(self, steps: NewSteps) -> list[StepScore]:
        return [StepScore(1.0)] * len(steps)


class ConfidenceSource(ScorerSource):
    def load(self, question: Question, deadline: float) -> Scorer:
        return ConfidenceScorer()


class EqualSource(ScorerSource):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.name = None

    def load(self, question: Question, deadline: float) -> Scorer:
        return EqualScorer()
