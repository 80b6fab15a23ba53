"""What the driver is given, and what it gives back."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from langchain_throw.answers.assumptions import answer_to
from langchain_throw.search.branches import Branch, Calculation
from langchain_throw.search.confidence import Trust
from langchain_throw.search.events import Difficulty, Event, StopReason
from langchain_throw.search.protocols import Policy, Question, Scorer
from langchain_throw.search.strategies import Strategy


@dataclass(frozen=True, eq=False)
class Job:
    question: Question
    strategy: Strategy
    policy: Policy
    scorer: Scorer
    prompt_tokens: int = 0
    deadline: float = math.inf
    """On the clock of `time.monotonic`."""
    token_budget: float = math.inf
    token_bytes: float = 0
    """The KV memory that one token takes in this process, for policy and PRM together."""
    kv_budget: float = math.inf
    """The bytes that this search and those beside it may hold."""
    max_branches: int = 1
    """The search starts once fewer branches than this are open on its policy."""
    free_branches: int = 0
    """A round of fewer branches is hardly faster, so upcoming ones may fill it up."""
    reports_progress: bool = False
    """`Advanced` is reported at every pause."""
    reports_endings: bool = False
    """It is reported when a branch ends, which is far less often."""
    reports_text: bool = False
    read_answer: Callable[[str, str], str | None] = answer_to
    """From the question's text and a solution's."""

    def worst_bytes(self, branches: int) -> float:
        """The KV memory that it holds if this many run to their limit."""
        sampled = min(branches * self.question.max_tokens, self.token_budget)
        return (self.prompt_tokens + sampled) * self.token_bytes

    @property
    def most_branches(self) -> int:
        """How many can hold tokens at once, those that are sampled ahead included."""
        return max(self.strategy.width, min(self.strategy.n, self.free_branches))

    @property
    def samples_ahead(self) -> bool:
        """Not where a branch that is never used could take from a budget what another needs."""
        fits = self.worst_bytes(self.most_branches) <= self.kv_budget
        return self.free_branches > 0 and self.token_budget == math.inf and fits


@dataclass
class Usage:
    """A round that several searches share counts in full for each: these seconds are latency."""

    policy_tokens: int = 0
    prm_tokens: int = 0
    prm_calls: int = 0
    depth: int = 0
    """Tokens that had to be sampled one after another, which sets the latency on a GPU."""
    unscored_steps: int = 0
    policy_seconds: float = 0.0
    prm_seconds: float = 0.0


@dataclass(frozen=True)
class Result:
    solution: str
    thinking: str
    """What the winner thought before its solution."""
    calculations: tuple[Calculation, ...]
    """The values that the calculator wrote into the winner."""
    answer: str | None
    confidence: float
    trust: Trust
    votes: dict[str, int]
    """How many finished branches gave each answer, commonest first."""
    agreeing: int
    """How many of them gave the winner's."""
    declined: int
    """How many said that there is no answer."""
    difficulty: Difficulty | None
    indicator: float | None
    stop_reason: StopReason
    finish_reason: str
    """Whether the model ended the solution ("stop") or a limit did ("length")."""
    prompt_tokens: int
    solution_tokens: int
    seconds: float
    seed: int
    usage: Usage
    branches: list[Branch] = field(repr=False)
    errors: list[BaseException] = field(repr=False)
    """Those that ended a branch, but not the search."""

    def summary(self) -> dict[str, Any]:
        """All but the branches, as flat, plain JSON."""
        values = dict(vars(self))
        del values["branches"]
        values["failed"] = len(values.pop("errors"))
        usage = values.pop("usage")
        return values | vars(usage) | {"calculations": [*map(asdict, self.calculations)]}


Report = Event | Result | Exception
"""What a search tells its caller: events, and last of all a result or an error."""
