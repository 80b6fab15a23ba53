"""What a search reports as it runs. Events are frozen and hold plain data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from langchain_throw.search.branches import Branch, Calculation, Path, Status

Difficulty = Literal["easy", "hard"]
Interruption = Literal["timeout", "token_budget"]
PruneReason = Literal["truncation", "bound", "unpromising", Interruption]
StopReason = Literal["completed", "bound", "no_answer", Interruption]


@dataclass(frozen=True)
class BranchState:
    path: Path
    status: Status
    tokens: int
    step_scores: tuple[float, ...]
    score: float | None
    answer: str | None
    calculations: tuple[Calculation, ...] = ()


def snapshot(branches: Iterable[Branch]) -> tuple[BranchState, ...]:
    return tuple(
        BranchState(
            path=branch.path,
            status=branch.status,
            tokens=branch.length,
            step_scores=tuple(step.score for step in branch.steps),
            score=branch.score if branch.steps else None,
            answer=branch.answer,
            calculations=branch.calculations,
        )
        for branch in branches
    )


@dataclass(frozen=True)
class StageStarted:
    stage: int
    branches: tuple[BranchState, ...]


@dataclass(frozen=True)
class Advanced:
    """Progress within a stage, for a live view. A job gets these only if it asks."""

    branches: tuple[BranchState, ...]


@dataclass(frozen=True)
class Wrote:
    """More of the reply, once only one branch can win. A job gets these only if it asks."""

    thinking: str
    text: str


@dataclass(frozen=True)
class Scored:
    """A stage has ended."""

    stage: int
    branches: tuple[BranchState, ...]


@dataclass(frozen=True)
class Classified:
    indicator: float
    difficulty: Difficulty
    by: Literal["scores", "agreement"] = "scores"
    """The indicator is the share of branches that score low, or that lack the leading answer."""


@dataclass(frozen=True)
class Widened:
    """These fresh branches join the search."""

    branches: tuple[BranchState, ...]
    width: int
    """How many it has now started."""


@dataclass(frozen=True)
class Pruned:
    branches: tuple[BranchState, ...]
    reason: PruneReason


@dataclass(frozen=True)
class Expanded:
    parent: BranchState
    children: tuple[BranchState, ...]


@dataclass(frozen=True)
class Selected:
    """The last event. Without an answer, `winner` is the best attempt."""

    winner: BranchState
    solution: str
    answer: str | None
    confidence: float
    stop_reason: StopReason


Event = (
    StageStarted | Advanced | Wrote | Scored | Classified | Widened | Pruned | Expanded | Selected
)
