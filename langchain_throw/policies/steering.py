"""Decide what we write into a branch: exact values, the end of thinking, a request for the answer.

It depends only on the branch's own text, so drafts, forks and engines cannot change it.
"""

import re
from dataclasses import dataclass

from langchain_throw.answers.extraction import ANSWER_REQUEST, box_end, marked_answer
from langchain_throw.answers.thinking import CLOSE_THINKING, is_thinking
from langchain_throw.calculator import Calculator
from langchain_throw.search.branches import Calculation

# The share of a branch's tokens that thinking must leave for the reply.
_REPLY_SHARE = 0.25
# An answer that we ask for is a value, not more working.
_MAX_ANSWER_CHARACTERS = 200
# What would make a true value false: more digits, or an operator, as when the model had meant to
# work out only the first term. Zeros after the point change nothing.
_OPERATOR = r" ?(?:[-+^\u00d7÷·π√]|\*(?!\*)|/ ?[\d(]|\\(?:times|cdot|div|sqrt|frac|pi))|\(| /"
_CHANGES_DECIMAL = re.compile(rf"0*(?:[1-9]|{_OPERATOR})")
_CHANGES_OTHERS = re.compile(rf"\d|[.,]0*[1-9]|,000|{_OPERATOR}")
# After a digit, a lone point may be a decimal point.
_ENDS_A_LINE = re.compile(r"([)\]]*)(?:\.? *\n|(?<=[)\]])\.\Z)")
_SENTENCE_END = re.compile(r"(?<!\d)\.|\n")


@dataclass(frozen=True)
class Insertion:
    text: str
    calculation: Calculation | None = None


@dataclass
class Steering:
    calculator: Calculator | None
    text: str = ""
    """The branch so far."""
    _value: str = ""
    _value_end: int = 0
    _asked_at: int | None = None

    def instead_of(self, piece: str | None) -> Insertion | None:
        """What to write in place of a sampled piece of text, or (None) of the end token."""
        if piece is None:
            if self._asked_at is not None or marked_answer(self.text):
                return None
            request = ANSWER_REQUEST
            if is_thinking(self.text):
                request = CLOSE_THINKING + request.lstrip()
            self._asked_at = len(self.text) + len(request)
            return Insertion(request)
        changes = _CHANGES_DECIMAL if re.search("[.,]", self._value) else _CHANGES_OTHERS
        since = self.text[self._value_end :]
        # Once the line has been ended, the value is safe.
        if self._value and "\n" not in since and changes.match(since + piece):
            return Insertion("\n")
        if self.calculator and self._asked_at is None and (end := _ENDS_A_LINE.match(piece)):
            return self._value_of(self.calculator.unfinished(self.text + end[1]), f"{end[1]} = ")
        return None

    def after(self, room_share: float) -> Insertion | None:
        """What to write next, given the share of the branch's tokens that is left."""
        if self._asked_at is not None:
            return None
        if room_share <= _REPLY_SHARE and is_thinking(self.text):
            return Insertion(CLOSE_THINKING)
        found = self.calculator.complete(self.text) if self.calculator else None
        return self._value_of(found, " " * (not self.text.endswith(" ")))

    def _value_of(self, found: tuple[str, str] | None, lead: str) -> Insertion | None:
        if found is None:
            return None
        calculation = Calculation(*found)
        text = lead + calculation.value
        self._value, self._value_end = calculation.value, len(self.text) + len(text)
        return Insertion(text, calculation)

    @property
    def has_answered(self) -> bool:
        """The model has ended the sentence that we began, or has had its chance to.

        Closing our box is not enough: a second root or part often gets a box of its own.
        """
        if self._asked_at is None:
            return False
        answer = self.text[self._asked_at :]
        rest = answer[box_end("{" + answer) or len(answer) :]
        has_ended = rest.count("{") == rest.count("}") and _SENTENCE_END.search(rest)
        return bool(has_ended) or len(answer) > _MAX_ANSWER_CHARACTERS
