"""Put a problem and its answer together from a row, whatever a data set calls its columns."""

import re
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any
from unicodedata import normalize

from langchain_throw.answers.extraction import DECLINED, bare_answer, marked_answer
from langchain_throw.errors import InputError

# In order of preference, in lower case and with only their letters.
_QUESTIONS = ("problem", "question", "problemtext", "questiontext", "input", "prompt", "query")
_BODIES = ("body", "context", "passage", "instruction")
_OPTIONS = ("options", "choices", "answerchoices")
_ANSWERS = ("answer", "finalanswer", "correctanswer", "expectedanswer", "answers", "target")
_OTHER_ANSWERS = ("groundtruth", "gold", "correct", "expected", "solution", "output", "result")
_LETTERS = ("a", "b", "c", "d", "e")
_LABEL = re.compile(r"(?:[A-Za-z]*[ #._-]*\d+(?:\.\d+)?[a-z]?[.)]?)")
_NOT_A_VALUE = re.compile(r"nan|null|n/a|#[a-z/0]+[!?]?", re.IGNORECASE)
# A spreadsheet turns 3/4 into a date, and rounds a long number to six digits.
_SPOILED = re.compile(r"\d\d?-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d?|\d[.,]\d{4,5}E\+\d\d")


@dataclass(frozen=True)
class Problem:
    text: str
    answer: str
    place: str = field(default="", compare=False)


def is_header(place: str, cells: list[str]) -> bool:
    names = [name for name in map(_name, cells) if name]
    has_question = not set(names).isdisjoint(_QUESTIONS)
    has_answer = not set(names).isdisjoint(_ANSWERS + _OTHER_ANSWERS)
    if len(names) < 2 or not (has_question or "answer" in names):
        return False
    if not (has_question and has_answer):
        missing = "'problem' (or 'question')" if has_answer else "'answer'"
        raise InputError(f"{place}: the header has no column {missing}.")
    for name in {*_QUESTIONS, *_BODIES, *_OPTIONS, *_ANSWERS}.intersection(names):
        if names.count(name) > 1:
            raise InputError(f"{place}: the header has the column {name!r} twice. Rename one.")
    return True


def problem_from(place: str, row: Any) -> tuple[Problem, list[str]]:
    """The problem, and the names of the row's other columns that hold text."""
    cells = _Cells(place, row if isinstance(row, dict) else {})
    question = cells.question()
    options = cells.options()
    text = "\n".join([" ".join([*cells.take_all(_BODIES), question]), *options])
    if re.search(r"\bnumber0\b", text):
        raise InputError(
            f"{place}: the problem has placeholders such as number0, and the columns "
            f"{', '.join(map(repr, cells.left_out()))} are left out. Write the numbers into it."
        )
    answer = cells.answer()
    if len(options) > 1 and answer.isdecimal() and len(answer) < 3 and int(answer) <= len(options):
        raise InputError(
            f"{place}: the answer {answer} may be the index of a choice, or a value. Give the "
            "choice's letter."
        )
    return Problem(text, answer, place), cells.left_out()


class _Cells:
    def __init__(self, place: str, row: dict[str, Any]) -> None:
        self._place = place
        self._unused = {
            column: value
            for column, value in row.items()
            if value is not None and value == value and _text(value)  # NaN is an empty cell.
        }
        self._columns = set(map(_name, row))

    def take_all(self, names: tuple[str, ...]) -> list[str]:
        return [_text(self._unused.pop(column)) for column in self._having(names)]

    def left_out(self) -> list[str]:
        return [column for column, value in self._unused.items() if not _is_label(_text(value))]

    def question(self) -> str:
        columns = [c for c in self._having(_QUESTIONS) if not _is_label(_text(self._unused[c]))]
        if not columns:
            raise InputError(
                f"{self._place}: there is no 'problem' (or 'question') with text in it. Every row "
                "needs one."
            )
        texts = {_text(self._unused[c]) for c in columns if _name(c) in ("problem", "question")}
        if len(texts) > 1:
            raise InputError(
                f"{self._place}: both {columns[0]!r} and {columns[1]!r} hold text. Rename the one "
                "that is not the problem; a column 'body' is put before the question."
            )
        return _text(self._unused.pop(columns[0]))

    def options(self) -> list[str]:
        names = [prefix + letter for prefix in ("", "option", "choice") for letter in _LETTERS]
        if len(columns := self._having(tuple(names))) > 2:
            return [f"{_name(c)[-1].upper()}) {_text(self._unused.pop(c))}" for c in columns]
        if not (columns := self._having(_OPTIONS)):
            return []
        options = self._unused.pop(columns[0])
        if isinstance(options, dict) and {"label", "text"} <= options.keys():
            options = dict(zip(options["label"], options["text"], strict=False))
        if isinstance(options, dict):
            return [f"{label}) {_text(option)}" for label, option in options.items()]
        if not isinstance(options, list):
            return [_text(options)]
        texts = [
            _text(each.get("text", each) if isinstance(each, dict) else each) for each in options
        ]
        if re.match(r"\(?A[).:]", texts[0]):
            return texts
        return [f"{letter}) {text}" for letter, text in zip(ascii_uppercase, texts, strict=False)]

    def answer(self) -> str:
        # An empty cell in the answer's column is a slip, which no other column can make good.
        name = next((n for n in _ANSWERS + _OTHER_ANSWERS if n in self._columns), "answer")
        [text] = self.take_all((name,))[:1] or [""]
        if not text or _NOT_A_VALUE.fullmatch(text):
            raise InputError(f"{self._place}: there is no 'answer'. Every row needs one.")
        if _SPOILED.fullmatch(text):
            raise InputError(
                f"{self._place}: a spreadsheet seems to have changed the answer to {text!r}. "
                "Format the column as text, and type it again."
            )
        # An answer may come as a worked solution, as in GSM8K.
        if (marked := marked_answer(text)) and marked != DECLINED:
            return text if marked == text else bare_answer(marked)
        if "\n" in text or len(re.findall(r"(?<![\\\w])[A-Za-z]{3,}", text)) > 5:
            raise InputError(
                f"{self._place}: {name!r} holds working with no marked answer. Give the answer "
                r"alone, or put it in \boxed{}."
            )
        return text

    def _having(self, names: tuple[str, ...]) -> list[str]:
        return [column for name in names for column in self._unused if _name(column) == name]


def _name(column: str) -> str:
    return re.sub(r"[\W_]", "", column.lower())


def _text(value: Any) -> str:
    if isinstance(value, list):
        parts = [*map(_text, value)]
        return parts[0] if len(parts) == 1 else ", ".join(part.strip("$") for part in parts)
    return normalize("NFC", str(value)).replace("\N{NO-BREAK SPACE}", " ").strip()


def _is_label(text: str) -> bool:
    """Such as 7, "Q7" or "Problem 7"."""
    is_short = len(text) < 20
    is_named = is_short and not re.match(r"(?i)halve|double|square|factor|simplify|round", text)
    return bool(is_named and _LABEL.fullmatch(text))
