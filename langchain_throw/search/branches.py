"""A branch: one sampled solution, as far as the search has seen it."""

import math
import sys
from dataclasses import dataclass, field, replace
from itertools import accumulate
from statistics import fmean
from typing import Literal

Path = tuple[int, ...]
"""A branch's place in the tree: (2, 1) is the second fork of the third sample."""

Status = Literal["open", "finished", "pruned", "forked"]
Aggregate = Literal["product", "min", "mean"]
"""How a PRM's authors turn step scores into a solution's. The bound needs a score that never rises,
so "mean" is the lowest that the running mean has been."""


@dataclass(frozen=True)
class Calculation:
    """An expression as it was written, and the value that the calculator gave it."""

    expression: str
    value: str


@dataclass(frozen=True)
class Step:
    text: str
    score: float
    tokens: int
    is_unread: bool = False
    """The PRM could not read the step, which therefore scores 0."""
    calculations: tuple[Calculation, ...] = ()


@dataclass(eq=False)
class Branch:
    """The driver fills a branch in; strategies only read it."""

    path: Path
    status: Status = "open"
    steps: list[Step] = field(default_factory=list)
    log_score: float = 0.0
    aggregate: Aggregate = "product"
    length: int = 0
    """Tokens so far, those of an incomplete step included."""
    is_entrant: bool = False
    """It has been sampled, and was neither forked nor set aside by truncation."""
    tail: str = ""
    """The text after the last scored step, if a time or token limit interrupted the branch."""
    finish_reason: str | None = None
    """Whether the model ended the branch ("stop") or `max_tokens` did ("length"), or "error"."""
    answer: str | None = None
    """Set if the branch ended by itself and stated a final answer."""
    vote: str | None = None
    """The answer as spelt by the first branch that gave an equal one.

    A branch that says that there is no answer has none, and still votes for that.
    """

    @property
    def is_open(self) -> bool:
        return self.status == "open"

    @property
    def score(self) -> float:
        """The aggregate of the step scores."""
        return math.exp(self.log_score)

    @property
    def calculations(self) -> tuple[Calculation, ...]:
        return tuple(each for step in self.steps for each in step.calculations)

    @property
    def text(self) -> str:
        return "".join(step.text for step in self.steps) + self.tail

    def add_step(self, step: Step) -> None:
        self.steps.append(step)
        value = step.score
        if self.aggregate == "mean" and not step.is_unread:
            value = fmean(each.score for each in self.steps)
        log_value = math.log(max(value, sys.float_info.min))
        if self.aggregate == "product":
            self.log_score += log_value
        else:
            self.log_score = min(self.log_score, log_value)

    def score_within(self, tokens: int) -> float | None:
        """The score of the steps that are complete within this many tokens, if there are any."""
        start = Branch(self.path, aggregate=self.aggregate)
        for step, end in zip(self.steps, accumulate(s.tokens for s in self.steps), strict=True):
            if end <= tokens:
                start.add_step(step)
        return start.score if start.steps else None

    def fork(self, index: int) -> Branch:
        return replace(self, path=(*self.path, index), steps=list(self.steps))


def rank(branch: Branch) -> tuple[bool, float, bool, int, Path]:
    """Sort key, best first.

    A branch with no scored step ranks last. Ties go to the branch that finished first, which is
    what lets the bound stop a branch that could at best draw.
    """
    finished = branch.status == "finished"
    ended_at = branch.length if finished else 0
    return not branch.steps, -branch.log_score, not finished, ended_at, branch.path
