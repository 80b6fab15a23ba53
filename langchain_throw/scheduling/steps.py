"""Cut a branch's tokens into steps as they arrive."""

from collections import deque
from dataclasses import dataclass, field, replace

from langchain_throw.search.protocols import Token, text_of

# Small models often write no blank line, so a step this long also ends at a line break.
LONG_STEP_TOKENS = 128


@dataclass(frozen=True)
class SampledStep:
    tokens: tuple[Token, ...]
    ends_at: int
    """The branch's length at the step's last token."""
    length: int


@dataclass
class StepSplitter:
    separator: str
    length: int = 0
    has_ended: bool = False
    complete: deque[SampledStep] = field(default_factory=deque)
    """Steps that the search has not seen yet."""
    _tokens: list[Token] = field(default_factory=list)
    _text: str = ""
    _step_start: int = 0

    @property
    def unseen_text(self) -> str:
        return "".join(text_of(step.tokens) for step in self.complete) + text_of(self._tokens)

    def add(self, token: Token) -> None:
        self.length += token.count
        self.has_ended = token.end is not None
        self._tokens.append(token)
        # Leading white space joins the next step: alone, it has nothing to score.
        self._text = (self._text + token.text).lstrip()
        step_length = self.length - self._step_start
        is_long = step_length > LONG_STEP_TOKENS and "\n" in token.text
        if self.has_ended or (self._text and (is_long or self.separator in self._text)):
            self.complete.append(SampledStep(tuple(self._tokens), self.length, step_length))
            self._tokens, self._text, self._step_start = [], "", self.length

    def fork(self, length: int) -> StepSplitter:
        """The state after `length` tokens: the present one, or that at the last step seen."""
        if length < self.length:
            return StepSplitter(self.separator, length, _step_start=length)
        return replace(self, complete=deque(), _tokens=list(self._tokens))
