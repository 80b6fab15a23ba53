"""An answer that rests on a made-up price or speed is no answer to the question that was asked."""

from __future__ import annotations

import re

from langchain_throw.answers.extraction import DECLINED, marked_answer
from langchain_throw.answers.thinking import split_thinking

# Lengths are left out: geometry assumes them without loss of generality, and so are 1 and 100.
_ASSUMED = re.compile(
    r"""\b(?:assum\w+|suppos\w+|let's\ say|typical\w*)\b[^.\n]{0,40}?
        \b(?:speed|pace|prices?|costs?|rate|wage|salary)\b[^.\n\d=]{0,25}
        (?P<number>\d+(?:[.,]\d+)*)(?![\da-z]|[.,]\d|\ [-+*/])""",
    re.IGNORECASE | re.VERBOSE,
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def answer_to(question: str, solution: str) -> str | None:
    """The solution's marked answer, or DECLINED if it says that it made up a value."""
    assumed = {each["number"] for each in _ASSUMED.finditer(split_thinking(solution)[1])}
    if assumed and assumed - {"0", "1", "100", *_NUMBER.findall(question)}:
        return DECLINED
    return marked_answer(solution)
