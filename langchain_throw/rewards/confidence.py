"""Scorers that need no fitting, and so work with any policy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Scorer, StepScore, Token

# The entropy, summed over a solution's tokens, at which its score falls to 1/e.
_ENTROPY_SCALE = 60.0


class ConfidenceScorer(Scorer):
    """The less sure the policy was of a step's tokens, the lower the step scores."""

    separator = "\n"

    def score(self, steps: Sequence[tuple[Branch, Sequence[Token]]]) -> list[StepScore]:
        entropies = (sum(token.features.entropy for token in tokens) for _, tokens in steps)
        return [StepScore(math.exp(-entropy / _ENTROPY_SCALE)) for entropy in entropies]


class EqualScorer(Scorer):
    """For a plain majority vote, which uses no PRM."""

    separator = "\n"

    def score(self, steps: Sequence[tuple[Branch, Sequence[Token]]]) -> list[StepScore]:
        return [StepScore(1.0)] * len(steps)
