"""A question that is only an expression needs no model: the calculator writes its one branch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_throw.assembly.engine import Engine
from langchain_throw.calculator import Calculator
from langchain_throw.config.plan import Plan
from langchain_throw.models.cache import ModelCache
from langchain_throw.scheduling.jobs import Job, Result
from langchain_throw.scheduling.scheduler import Scheduler
from langchain_throw.scorers.confidence import EqualScorer
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.branches import Branch, Calculation
from langchain_throw.search.confidence import CERTAIN
from langchain_throw.search.protocols import Question, Token
from langchain_throw.search.selection import Vote

CALCULATOR = "calculator"


def engine_for(
    question: Question, plan: Plan, cache: ModelCache | None = None
) -> Engine | ExpressionEngine:
    # Earlier turns, or the caller's own instructions, may change what the expression means.
    last_turn = question.messages[-1]
    stands_alone = question.messages == plan.with_instruction([last_turn])
    if stands_alone and question.calculator and plan.options.strategy == "throw":
        calculator = Calculator.for_question(last_turn[1])
        if found := calculator.answer(last_turn[1]):
            return ExpressionEngine(plan, Calculation(*found))
    return Engine(plan, cache)


@dataclass(frozen=True)
class ExpressionEngine:
    """It runs as a search, so that events, metadata and the picture need no special case."""

    plan: Plan
    calculation: Calculation

    @property
    def scheduler(self) -> Scheduler:
        return Scheduler()  # The shared one may be in the middle of a long pass.

    def job(self, question: Question, **ignored: object) -> Job:
        strategy = SampleAndSelect(1, Vote(weighted=False, calibration=CERTAIN))
        return Job(question, strategy, _ExpressionPolicy(self.calculation), EqualScorer())

    def describe(self, job: Job, result: Result) -> dict[str, Any]:
        unused = dict.fromkeys(("prm", "device", "dtype"))
        return (
            result.summary() | dict.fromkeys(("strategy", "model", "backend"), CALCULATOR) | unused
        )


@dataclass(frozen=True)
class _ExpressionPolicy:
    calculation: Calculation

    def advance(self, limits: Mapping[Branch, float]) -> list[tuple[Branch, Token]]:
        expression, value = self.calculation.expression, self.calculation.value
        text = f"{expression} = {value}\n\\boxed{{{value}}}"
        token = Token(text, "stop", is_inserted=True, calculation=self.calculation)
        return [(branch, token) for branch in limits]

    def start(self, *arguments: object, **keywords: object) -> None:
        """It keeps no state, so it has nothing to start, fork or release."""

    fork = release = start
