"""An answer as a Python number. It is never rounded to fit a type that cannot hold it."""

import re
from contextlib import suppress
from decimal import Context, Decimal, Inexact
from fractions import Fraction

from langchain_throw.answers.notation import (
    MAX_ANSWER_LENGTH,
    PERCENT,
    plain_number,
    split_units,
    tidy,
)
from langchain_throw.calculator.arithmetic import DeclinedError, Quantity
from langchain_throw.calculator.grammar import evaluate

Value = str | int | float | Fraction | Decimal
TYPES = (str, int, float, Fraction, Decimal)

_NAME = re.compile(r"^[A-Za-z]\w* ?= ?")
_SHORT_FRACTION = re.compile(r"\\[dt]?frac ?(\d) ?(\d)$")
# Such as 10-12 and 3:4, which arithmetic would turn into one number.
_RANGE = re.compile(r"[\d.]+ ?[-:] ?[\d.]+")


def as_value(answer: str, kind: type[Value]) -> Value:
    """Raises ValueError if the answer is not of that type."""
    if kind is str:
        return answer
    number = _number(answer)
    with suppress(OverflowError, Inexact):
        if kind is float and _fits_float(number):
            return float(number.value)
        if number.is_exact:
            top, bottom = number.value.as_integer_ratio()
            if kind is Fraction:
                return number.value
            if kind is int and bottom == 1:
                return top
            if kind is Decimal:
                return Context(prec=4 * MAX_ANSWER_LENGTH, traps=[Inexact]).divide(top, bottom)
    raise ValueError(f"{answer!r:.80} cannot be given as {kind.__name__} without rounding it")


def _number(answer: str) -> Quantity:
    """Without its unit. A percentage is its number of per cent, as when the sign is left out."""
    text, _ = split_units(_NAME.sub("", tidy(answer[: MAX_ANSWER_LENGTH + 1])))
    text = _SHORT_FRACTION.sub(r"\\frac{\1}{\2}", PERCENT.sub("", text))
    if len(answer) <= MAX_ANSWER_LENGTH and not _RANGE.fullmatch(text):
        with suppress(DeclinedError):
            if (value := plain_number(tidy(text))) is not None:
                return Quantity(value)
            if not (quantity := evaluate(text).quantity).units:
                return quantity
    raise ValueError(f"{answer!r:.80} is not one number")


def _fits_float(number: Quantity) -> bool:
    """A third or a root becomes the nearest float. A whole number must keep every digit."""
    nearest = float(number.value)
    if number.is_exact and number.value.denominator == 1:
        return number.value in (Fraction(nearest), Fraction(repr(nearest)))
    return nearest != 0 or number.value == 0
