"""In a multiple-choice question, a letter and its value are one answer."""

import re
from string import ascii_uppercase

from langchain_throw.answers.notation import tidy

_LABEL = re.compile(
    r"""(?:\\(?:text|math)[a-z]*\ ?\{\ ?)?(?<![\w(])\(?([A-E])\)(?:\\?\ ?\})?
      | ^([A-E])[.:](?=\ )""",
    re.MULTILINE | re.VERBOSE,
)
_SPACING = re.compile(r"\\q?quad|\\[ ;]|\bor\ *\Z")


def choices_in(question: str) -> dict[str, str]:
    """The value of each letter, if the question lists A, B and so on in order."""
    labels = list(_LABEL.finditer(question))
    letters = "".join(label[1] or label[2] for label in labels)
    first = letters.rfind("AB")
    if first < 0:
        return {}
    starts, choices = [*(label.start() for label in labels), len(question)], {}
    for at, letter in enumerate(ascii_uppercase, start=first):
        if letters[at : at + 1] != letter:
            break
        line = question[labels[at].end() : starts[at + 1]].partition("\n")[0]
        choices[letter] = _SPACING.sub("", line).strip(" \r$,;?")
    return choices


def with_value(answer: str, choices: dict[str, str]) -> str:
    """A lone letter as in "C) 29", which equals both the letter and the value."""
    letter = tidy(answer).strip("()")
    return f"{letter}) {choices[letter]}" if choices.get(letter) else answer
