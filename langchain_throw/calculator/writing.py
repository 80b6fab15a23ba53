"""Write a value in the notation of its calculation."""

import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

from langchain_throw.calculator.arithmetic import DeclinedError, is_zero
from langchain_throw.calculator.grammar import Expression

# Enough that a rounded monthly rate, compounded for 30 years, still gives the right cent.
_SIGNIFICANT_DIGITS = 10
_MIN_PLACES = 4
_MAX_EXACT_PLACES = 12
_MAX_DIGITS = 60
# A longer fraction tells a reader less than its decimal does.
_MAX_NUMERATOR, _MAX_DENOMINATOR = 10**4, 10**7
_HALF = Fraction(1, 2)
# The most that our rounding changes a value, as a share of it, with room for two such factors.
_ROUNDING_ERROR = Fraction(1, 10 ** (_SIGNIFICANT_DIGITS - 1))
_SHORT_DIGITS = 7


def written(expression: Expression, is_latex: bool = False, wants_decimal: bool = False) -> str:
    """Fractions stay fractions, and so do quotients of small numbers with no exact decimal."""
    quantity = expression.quantity
    if not quantity.is_exact and is_zero(quantity):
        raise DeclinedError
    if quantity.is_percentage:
        return decimal(quantity.value * 100) + (r"\%" if is_latex else "%")
    value = quantity.value
    is_small = abs(value.numerator) < _MAX_NUMERATOR and 1 < value.denominator < _MAX_DENOMINATOR
    may_be_fraction = is_small and quantity.is_exact and not expression.has_decimal
    suits_fraction = expression.has_fraction or not _terminates(value)
    if wants_decimal or is_lowest_terms(expression) or not (may_be_fraction and suits_fraction):
        return decimal(value)
    if is_latex:
        return rf"{'-' * (value < 0)}\frac{{{abs(value.numerator)}}}{{{value.denominator}}}"
    return str(value)


def without_rounding_error(expression: Expression) -> Expression:
    """After 2 / 3 = 0.6666666667, 18 of those make 12. A model would round 12.0000000006 up."""
    value = expression.quantity.value
    if not any(map(_looks_rounded, expression.numbers)):
        return expression
    short = Fraction(f"{value:.{_SHORT_DIGITS}g}")
    if abs(short - value) > min(_ROUNDING_ERROR * abs(value), Fraction(5, 10**_MIN_PLACES)):
        return expression
    return replace(expression, quantity=replace(expression.quantity, value=short))


def _looks_rounded(number: Fraction) -> bool:
    is_long = Fraction(f"{number:.{_SHORT_DIGITS + 1}g}") != number
    return is_long and _round(number, _MIN_PLACES - 1) != number


def is_lowest_terms(expression: Expression) -> bool:
    """Whether it is just one fraction, which cannot be reduced."""
    ratio = abs(expression.quantity.value).as_integer_ratio()
    return (
        expression.operations == 1
        and expression.numbers == (*map(Fraction, ratio),)
        and ratio[1] > 1
    )


def decimal(value: Fraction) -> str:
    size = abs(value)
    if size and not Fraction(1, 10**_MAX_DIGITS) < size < 10**_MAX_DIGITS:
        raise DeclinedError
    places = _MAX_EXACT_PLACES
    if not _terminates(size):
        places = max(_MIN_PLACES, _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(size)))
        # 0.0049999999999 must not become 0.005, which would then round up.
        while _round(_round(size, places), 2) != _round(size, 2) and places < _MAX_DIGITS:
            places += 1
    digits = f"{Decimal(f'{_round(size, places) * 10**places}e-{places}'):f}"
    return "-" * (value < 0) + digits.rstrip("0").removesuffix(".")


def _terminates(value: Fraction) -> bool:
    return 10**_MAX_EXACT_PLACES % value.denominator == 0


def _round(size: Fraction, places: int) -> Fraction:
    return Fraction(math.floor(size * 10**places + _HALF), 10**places)
