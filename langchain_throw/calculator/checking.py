"""Check text that is already written, for a policy that takes no inserted text."""

import re
from dataclasses import dataclass
from fractions import Fraction

from langchain_throw.calculator.arithmetic import DeclinedError, Quantity
from langchain_throw.calculator.grammar import evaluate
from langchain_throw.calculator.reading import Calculator

_SIGNS = re.compile(r"=|≈|\\approx|is (?:approximately|about|roughly|equal to)|equals")
_STATEMENT_END = re.compile(
    r"=|≈|\\approx|\\[)\]\\]|\\q?quad|[,.;:](?: |$)|\$(?![\d(])| \((?=[A-Za-z])"
)
_DECORATION = re.compile(r"\*\*|\.\.\.|…|\\[lc]?dots|\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_DECIMALS = re.compile(r"\.(\d+)")
# A factor that is rounded more than this spoils the cents of what it multiplies.
_FACTOR_TOLERANCE = Fraction(1, 10**7)
_REWRITING_TOLERANCE = Fraction(1, 10**5)
_PERCENT_SCALES = 1, 100, Fraction(1, 100)


@dataclass(frozen=True)
class Correction:
    keep: str
    """The checked text up to its sign."""
    expression: str
    value: str
    is_false: bool
    """If not, the stated value is only rounded too early."""


def first_correction(calculator: Calculator, before: str, line: str) -> Correction | None:
    for sign in _SIGNS.finditer(line):
        if found := calculator.complete(before + line[: sign.end()]):
            stated = _STATEMENT_END.split(_DECORATION.sub(r"\1", line[sign.end() :]).strip())[0]
            if calculator.has_decimal_commas or "," in found[1]:
                stated = re.sub(r"(?<=\d),(?=\d)", ".", stated)
            if (is_false := _is_false(stated, found[1].replace(",", "."))) is not None:
                return Correction(line[: sign.end()], *found, is_false)
    return None


def _is_false(stated: str, value: str) -> bool | None:
    """None if the statement needs no correction, or cannot be read."""
    try:
        theirs, ours = evaluate(stated), evaluate(value)
    except DeclinedError:
        return None
    # "0.32 * 100 = 32%" and "8 / 25 = 32%" are both meant rightly, so a percent sign is ignored.
    said, truth = _as_written(theirs.quantity), _as_written(ours.quantity)
    has_percent = theirs.quantity.is_percentage or ours.quantity.is_percentage
    error = min(abs(said - truth * scale) for scale in (_PERCENT_SCALES if has_percent else (1,)))
    if theirs.operations:
        is_rounded = theirs.has_decimal or ours.has_decimal or not theirs.quantity.is_exact
        return error > is_rounded * _REWRITING_TOLERANCE * abs(said) or None
    places = len(decimals[1]) if (decimals := _DECIMALS.search(stated)) else 0
    # Our own value is rounded too, to ten digits.
    if error > Fraction(1, 2 * 10**places) + ours.has_decimal * abs(said) / 10**9:
        return True
    return False if places > 2 and error > _FACTOR_TOLERANCE * abs(said) else None


def _as_written(quantity: Quantity) -> Fraction:
    return quantity.value * (100 if quantity.is_percentage else 1)
