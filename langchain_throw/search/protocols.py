"""The two things that a search needs: a policy to sample tokens, and a scorer to judge steps.

Both know a branch by its identity, and one call may mix the branches of many questions.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from langchain_throw.search.branches import Branch


@dataclass(frozen=True)
class Question:
    messages: tuple[tuple[str, str], ...]
    """The conversation, as (role, text)."""
    temperature: float
    max_tokens: int
    seed: int


@dataclass(frozen=True)
class Token:
    text: str
    end: str | None = None
    """On a branch's last token: "stop" if the model ended it, "length" if a limit did."""
    features: Any = None
    """What the policy knew when it sampled the token. Only scorers look inside."""


@dataclass(frozen=True)
class StepScore:
    value: float
    """In [0, 1]. Later steps never change it."""
    tokens_read: int = 0
    """Tokens that a separate model read to give this score."""


class Policy(Protocol):
    def start(self, question: Question, branches: Sequence[Branch]) -> int:
        """Begin empty solutions to a question; return the prompt's length in tokens."""

    def advance(self, limits: Mapping[Branch, float]) -> Iterable[tuple[Branch, Token]]:
        """Do one round of work, taking no branch past its limit in tokens.

        A branch may get several tokens (accepted drafts, a server's chunk) or none yet.
        """

    def fork(self, parent: Branch, child: Branch) -> None:
        """Let `child` continue from the exact tokens of `parent`."""

    def release(self, branch: Branch) -> None:
        """Cancel the branch's work and free what it alone holds."""


class Scorer(Protocol):
    """The defaults suit a scorer that keeps nothing between steps."""

    @property
    def separator(self) -> str:
        """The text that ends a step."""

    def score(self, steps: Sequence[tuple[Branch, Sequence[Token]]]) -> Sequence[StepScore]:
        """Score new steps. Those of one branch come in order, each once."""

    def start(self, question: Question, branches: Sequence[Branch]) -> None:
        return None

    def fork(self, parent: Branch, child: Branch) -> None:
        return None

    def release(self, branch: Branch) -> None:
        return None
