"""Cut a branch's tokens into steps as they arrive."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from langchain_throw.search.protocols import Token

# Small models often write no blank line, so a step this long also ends at a line break.
LONG_STEP_TOKENS = 128


@dataclass(frozen=True)
class SampledStep:
    tokens: tuple[Token, ...]
    ends_at: int
    """The branch's length at the step's last token."""

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)


@dataclass
class StepSplitter:
    separator: str
    length: int = 0
    has_ended: bool = False
    complete: deque[SampledStep] = field(default_factory=deque)
    """Steps that the search has not seen yet."""
    _tokens: list[Token] = field(default_factory=list)
    _text: str = ""

    def add(self, token: Token) -> None:
        self.length += 1
        self.has_ended = token.end is not None
        self._tokens.append(token)
        # Leading white space joins the next step: alone, it has nothing to score.
        self._text = (self._text + token.text).lstrip()
        is_long = len(self._tokens) > LONG_STEP_TOKENS and "\n" in token.text
        if self.has_ended or self.separator in self._text or (is_long and self._text):
            self.complete.append(SampledStep(tuple(self._tokens), self.length))
            self._tokens, self._text = [], ""

    def fork(self) -> StepSplitter:
        return StepSplitter(
            self.separator, self.length, _tokens=list(self._tokens), _text=self._text
        )
