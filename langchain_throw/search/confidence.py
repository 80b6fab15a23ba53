"""The chance that an answer is right, and the word for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from langchain_throw.errors import InputError
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import DEFAULT_TEMPERATURE

Trust = Literal["high", "medium", "low"]

HIGH, MEDIUM = 0.93, 0.7


def trust_of(confidence: float) -> Trust:
    return "high" if confidence >= HIGH else "medium" if confidence >= MEDIUM else "low"


def written(confidence: float) -> str:
    """Rounded down, so that it never shows a threshold or a certainty that it has not reached."""
    return f"{confidence:.12f}"[:4]


@dataclass(frozen=True)
class Evidence:
    """What speaks for an answer and against it. Forks of one start are one witness."""

    agreeing: int
    others: int
    """Entrants that gave another answer or none. One that was stopped might have disagreed."""
    score: float
    """The best among those that agree."""

    @classmethod
    def of(cls, winner: Branch, branches: Sequence[Branch]) -> Evidence:
        agreeing = [branch for branch in branches if branch.vote == winner.vote]
        others = (b for b in branches if b.is_entrant and b.vote != winner.vote)
        return cls(
            len({branch.path[0] for branch in agreeing}),
            len({branch.path[0] for branch in others}),
            max(branch.score for branch in agreeing),
        )

    @property
    def terms(self) -> tuple[float, ...]:
        """Each rises with the chance. They are in the order of a calibration's weights."""
        return 1.0, math.log(self.agreeing), -math.log1p(self.others), self.score


@dataclass(frozen=True)
class Calibration:
    """A logistic model of the evidence.

    No weight but the bias is negative, so a branch that is stopped can only lower the chance.
    """

    bias: float
    agreeing: float
    others: float
    score: float
    temperature: float = DEFAULT_TEMPERATURE
    """That of the samples on which it was fitted."""
    thinking: bool = False
    backend: str | None = None
    """The one on which it holds, if scores would differ on another."""

    def __post_init__(self) -> None:
        if math.isnan(self.bias) or not all(0 <= each < math.inf for each in self.weights[1:]):
            raise InputError("A calibration's weights must be numbers, and not negative.")

    @property
    def weights(self) -> tuple[float, ...]:
        return self.bias, self.agreeing, self.others, self.score

    def chance(self, evidence: Evidence) -> float:
        log_odds = sum(w * term for w, term in zip(self.weights, evidence.terms, strict=True))
        return (1 + math.tanh(log_odds / 2)) / 2

    def at(self, temperature: float) -> Calibration:
        """Cooler samples copy each other, and at 0 their agreement says nothing."""
        if temperature >= self.temperature:
            return self
        agreeing = self.agreeing * temperature / self.temperature
        return replace(self, agreeing=agreeing, temperature=temperature)


CAUTIOUS = Calibration(bias=-0.3, agreeing=1.8, others=1.1, score=0.5)
"""For models that nothing was fitted on. Two that agree get "medium", and "high" takes four."""
CERTAIN = Calibration(bias=math.inf, agreeing=0, others=0, score=0)
