"""Arithmetic on fractions, bounded in size so that no input can take long."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import mpmath

from langchain_throw.calculator import units

_MAX_BITS = 4096
_MAX_MAGNITUDE = 10**400
_MAX_FACTORIAL = 200
_MAX_ROOT = 12
_REALS = mpmath.MPContext()
_REALS.dps = 80


class DeclinedError(Exception):
    """The text is not certainly a calculation, or its value is undefined or too large."""


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    is_exact: bool = True
    """If not, the value is right to about 80 digits."""
    is_percentage: bool = False
    units: Counter[str] = field(default_factory=Counter)
    """The power of each unit."""

    def __post_init__(self) -> None:
        if abs(self.value) > _MAX_MAGNITUDE or _bits(self.value) > 8 * _MAX_BITS:
            raise DeclinedError


def add(a: Quantity, b: Quantity) -> Quantity:
    # "80 + 20%" may be 96 or 80.2. After a 1, the two readings agree.
    is_ambiguous = a.is_percentage != b.is_percentage and (a.is_percentage or a.value != 1)
    if is_ambiguous or not units.can_add(a.units, b.units):
        raise DeclinedError
    return Quantity(
        a.value + b.value, a.is_exact and b.is_exact, a.is_percentage, a.units or b.units
    )


def negate(a: Quantity) -> Quantity:
    return replace(a, value=-a.value)


def multiply(a: Quantity, b: Quantity) -> Quantity:
    # "20% * 50" is 10, but "0.2 * 100%" is 20%.
    is_percentage = b.is_percentage and (a.is_percentage or b.value == 1)
    product = units.product(a.units, b.units)
    return Quantity(a.value * b.value, a.is_exact and b.is_exact, is_percentage, product)


def divide(a: Quantity, b: Quantity) -> Quantity:
    if is_zero(b):
        raise DeclinedError
    is_percentage = a.is_percentage and not b.is_percentage
    quotient = units.product(a.units, b.units, -1)
    return Quantity(a.value / b.value, a.is_exact and b.is_exact, is_percentage, quotient)


def power(base: Quantity, exponent: Quantity) -> Quantity:
    x, n = base.value, exponent.value
    if (is_zero(base) and n <= 0) or (x < 0 and n.denominator > 1):
        raise DeclinedError
    powers = units.product(Counter(), base.units, n)
    if base.is_exact and exponent.is_exact and _bits(x) * abs(n.numerator) <= _MAX_BITS:
        root = x if n.denominator == 1 else _exact_root(x, n.denominator)
        if root is not None:
            return Quantity(root**n.numerator, units=powers)
    if x and abs(_real(n) * _REALS.ln(abs(_real(x)))) > math.log(_MAX_MAGNITUDE):
        raise DeclinedError
    return replace(_rounded(_real(x) ** _real(n)), units=powers)


def factorial(a: Quantity) -> Quantity:
    return Quantity(Fraction(math.factorial(_whole(a, _MAX_FACTORIAL))))


def binomial(n: Quantity, k: Quantity) -> Quantity:
    return Quantity(Fraction(math.comb(_whole(n, 10**6), _whole(k, _MAX_FACTORIAL))))


def of_integers(function: Callable[..., int], *arguments: Quantity) -> Quantity:
    return Quantity(Fraction(function(*(_whole(each, _MAX_MAGNITUDE) for each in arguments))))


def logarithm(a: Quantity, base: Quantity) -> Quantity:
    if min(a.value, base.value) <= 0 or is_zero(a) or base.value == 1:
        raise DeclinedError
    return _rounded(_REALS.ln(_real(a.value)) / _REALS.ln(_real(base.value)))


def trigonometric(name: str, angle: Quantity) -> Quantity:
    """Of an angle in degrees. A bare number might be degrees or radians."""
    if angle.units != Counter([units.DEGREE]) or abs(angle.value) > 10**6:
        raise DeclinedError
    radians = _real(angle.value * PI.value / 180)
    sine, cosine = _rounded(_REALS.sin(radians)), _rounded(_REALS.cos(radians))
    return divide(sine, cosine) if name == "tan" else sine if name == "sin" else cosine


def is_zero(a: Quantity) -> bool:
    """A tiny inexact value may be the rounding error of a zero."""
    return abs(a.value) <= (0 if a.is_exact else Fraction(1, 10**40))


def _whole(a: Quantity, limit: int) -> int:
    if not (a.is_exact and a.value.denominator == 1 and 0 <= a.value <= limit) or a.units:
        raise DeclinedError
    return a.value.numerator


def _exact_root(x: Fraction, degree: int) -> Fraction | None:
    if degree > _MAX_ROOT:
        return None
    top, bottom = (_REALS.mpf(n) ** (_REALS.mpf(1) / degree) for n in x.as_integer_ratio())
    root = Fraction(int(top + 0.5), int(bottom + 0.5))
    return root if root**degree == x else None


def _bits(x: Fraction) -> int:
    return max(x.numerator.bit_length(), x.denominator.bit_length())


def _real(x: Fraction) -> Any:
    return _REALS.mpf(x.numerator) / x.denominator


def _rounded(real: Any) -> Quantity:
    return Quantity(Fraction(str(real)), is_exact=False)


PI, E = _rounded(+_REALS.pi), _rounded(+_REALS.e)
