"""Tell whether two answers are the same: at once if they are plain, else in a helper process."""

import re
from fractions import Fraction

from langchain_throw.answers.helper_client import same_expression
from langchain_throw.answers.notation import (
    MAX_ANSWER_LENGTH,
    PERCENT,
    parts_of,
    plain_number,
    split_units,
    tidy,
    time_of_day,
)

_LONG_DECIMAL = re.compile(r"\.\d{6}")
_WORDS = re.compile(r"(?:[^\W\d_]{3,}|[Nn][Oo])(?: [^\W\d_]+)*")
_CURRENCY = re.compile(r"[€£¥₹]|\\\$|\$(?=\d[^$]*$)")
_LABEL = re.compile(r"^(?:\\text\{)?[A-Za-z][a-z]{2,}(?: [a-z]+)*(?:[ }]*[=:][ }]*)(?=\S)")
_CHOICE = re.compile(r"\(?([A-E])(?:\)|[.:](?= )|$) ?(.*)")
_RANGE = re.compile(r"(\d+(?:\.\d+)?)(?:-| to )(\d+(?:\.\d+)?)%?")
_IN_BASE = re.compile(r"(\d[\dA-F]*)(?:_\{?(\d+)\}?)?")
_AMOUNT = re.compile(r"[\d.]+ ?[A-Za-z]+")


def same_answer(first: str, second: str) -> bool:
    """Whether two answers have the same value. Symmetric, thread-safe and bounded.

    A unit may be left out, but two units must agree. Answers that cannot be shown equal within a
    few seconds count as different.
    """
    if max(len(first), len(second)) > MAX_ANSWER_LENGTH:
        return first.strip() == second.strip() != ""
    first_parts, second_parts = parts_of(tidy(first)), parts_of(tidy(second))
    is_list = len(first_parts) == len(second_parts) > 1
    if is_list and all(map(same_answer, first_parts, second_parts, strict=True)):
        return True
    (a, a_units), (b, b_units) = _value_and_units(first), _value_and_units(second)
    return (a_units <= b_units or b_units <= a_units) and _same_value(*sorted([a, b]))


def _value_and_units(answer: str) -> tuple[str, frozenset[str]]:
    value, units = split_units(_LABEL.sub("", tidy(answer)))
    return tidy(value), units | {sign[-1] for sign in _CURRENCY.findall(answer)}


def _same_value(a: str, b: str) -> bool:
    if not a or a == b:
        return bool(a)
    x, y = plain_number(a), plain_number(b)
    # A long decimal may be a rounded fraction.
    may_be_rounded = bool(_LONG_DECIMAL.search(a)) != bool(_LONG_DECIMAL.search(b))
    if x is not None and y is not None and (x == y or not may_be_rounded):
        return x == y
    if _is_percentage_of(a, y) or _is_percentage_of(b, x):
        return True
    # As LaTeX, a time would be a ratio, a range a difference, and a word a product of letters.
    for compare in (_same_time, _same_choice, _same_range, _same_in_base, _same_compound):
        if (verdict := compare(a, b)) is not None:
            return verdict
    if _WORDS.fullmatch(a) and _WORDS.fullmatch(b):
        return a.casefold() == b.casefold()
    return same_expression(_as_latex(a, x), _as_latex(b, y))


def _is_percentage_of(text: str, number: Fraction | None) -> bool:
    """The sign may be left out. math-verify allows that for whole percentages only."""
    return number is not None and plain_number(PERCENT.sub("", text)) == number


def _same_time(a: str, b: str) -> bool | None:
    start, end = time_of_day(a), time_of_day(b)
    if not (start and end):
        return False if start or end else None
    hours = 24 if start[2] == end[2] else 12
    return (start[0] - end[0]) % hours == 0 and start[1] == end[1]


def _same_choice(a: str, b: str) -> bool | None:
    """Of "C) 29", the letter and the value each stand for the whole."""
    x, y = _CHOICE.fullmatch(a), _CHOICE.fullmatch(b)
    if x and y:
        return x[1] == y[1] and (not (x[2] and y[2]) or same_answer(x[2], y[2]))
    choice, other = (x, b) if x else (y, a)
    return same_answer(choice[2], other) if choice and choice[2] else None


def _same_range(a: str, b: str) -> bool | None:
    ends = [m and [*map(Fraction, m.groups())] for m in map(_RANGE.fullmatch, (a, b))]
    return ends[0] == ends[1] if any(ends) else None


def _same_in_base(a: str, b: str) -> bool | None:
    """The base may be left out, since the question names it."""
    x, y = _IN_BASE.fullmatch(a), _IN_BASE.fullmatch(b)
    if not (x and y and (x[2] or y[2])):
        return None
    return x[1] == y[1] and (x[2] == y[2] or not (x[2] and y[2]))


def _same_compound(a: str, b: str) -> bool | None:
    """Such as "4 hours 30 minutes"."""
    amounts = [[*map(split_units, _AMOUNT.findall(text))] for text in (a, b)]
    if not any(len(each) > 1 and all(units for _, units in each) for each in amounts):
        return None
    leftovers = (re.sub(r"and|[ ,]", "", _AMOUNT.sub("", text)) for text in (a, b))
    return amounts[0] == amounts[1] and len(set(leftovers)) == 1


def _as_latex(text: str, value: Fraction | None) -> str:
    """math-verify reads neither 1e5 nor 2 million, and must see a decimal to allow for rounding."""
    if value is not None and not re.fullmatch(r"-?\d*\.\d+", text):
        return str(value)
    parts = parts_of(text)
    is_equations = len(parts) > 1 and all(re.match(r"[a-z] ?= ?", part) for part in parts)
    if is_equations and len({part[0] for part in parts}) == 1:  # x = 2 or x = 3
        return ", ".join(part.partition("=")[2] for part in parts)
    return text if re.search(r"[<>]|\\[lg]e", text) else ", ".join(parts)
