"""The grammar. Whatever has two readings is declined: mixed numbers, 6/2(3), 80 + 20%, sin(1).

sum     = product {("+" | "-") product}
product = signed {("*" | "/" | "÷" | "of") signed | power}
signed  = ["-"] power
power   = operand ["!"] ["%"] [units] ["^" signed]
operand = [currency] number | "(" sum ")" | constant | function
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction

from langchain_throw.calculator import arithmetic, units
from langchain_throw.calculator.arithmetic import DeclinedError, Quantity
from langchain_throw.calculator.tokens import END, Token, tokenize

_MAX_DEPTH = 40
_MAX_DIGITS = 60
_MAX_UNIT_WORDS = 2
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_FUNCTIONS = ("sqrt", "ln", "log", "exp", "sin", "cos", "tan", "gcd", "lcm", "C")
# What may follow a factor with no sign between them.
_FACTOR_STARTS = ("(", "[", "pi", "e", *_FUNCTIONS)
_ONE, _HUNDRED = Quantity(Fraction(1)), Quantity(Fraction(100))


@dataclass
class Expression:
    """A value, and what its notation says about how to write it."""

    quantity: Quantity = _ONE
    operations: int = 0
    numbers: tuple[Fraction, ...] = ()
    has_decimal: bool = False
    has_fraction: bool = False
    r"""As in 2/3 or \frac{2}{3}, and unlike 2 / 3, which is a division."""
    has_remainder: bool = False
    """One whole number is divided by another that does not go into it."""


def evaluate(text: str) -> Expression:
    tokens = tokenize(text)
    expression = _Parser(tokens, log_base=Quantity(Fraction(10))).parse()
    if any(token.text == "log" for token in tokens):
        # A bare "log" may have either base. In a ratio of two, that makes no difference.
        other = _Parser(tokens, log_base=arithmetic.E).parse()
        gap = Quantity(expression.quantity.value - other.quantity.value, is_exact=False)
        _require(arithmetic.is_zero(gap))
    return expression


def _require(condition: object) -> None:
    if not condition:
        raise DeclinedError


class _Parser:
    def __init__(self, tokens: list[Token], log_base: Quantity) -> None:
        self._tokens, self._at, self._depth = [*tokens, END, END, END], 0, 0
        self._log_base, self._seen = log_base, Expression()

    def parse(self) -> Expression:
        quantity = self._sum()
        _require(self._next is END and not units.needs_conversion(quantity.units))
        return replace(self._seen, quantity=quantity)

    def _sum(self) -> Quantity:
        total = self._product()
        while sign := self._operator("+", "-"):
            term = self._product()
            total = arithmetic.add(total, term if sign == "+" else arithmetic.negate(term))
        return total

    def _product(self) -> Quantity:
        product, after_division = self._signed(), False
        while True:
            is_fraction = self._is_fraction_bar()
            if self._operator("/", "÷"):
                divisor = self._signed()
                # In "6 / 2/3", the spaces show that 2/3 is one number.
                if not is_fraction and self._is_fraction_bar() and self._operator("/"):
                    divisor = self._divide(divisor, self._signed(), is_fraction=True)
                product, after_division = self._divide(product, divisor, is_fraction), True
            elif self._operator("*"):
                product, after_division = arithmetic.multiply(product, self._signed()), False
            elif self._operator("of"):
                _require(product.is_percentage or (abs(product.value) < 1 and not product.units))
                product = arithmetic.multiply(product, self._signed())
            elif self._next.text in _FACTOR_STARTS:
                _require(not after_division and not self._names_unit(self._tokens[self._at - 1]))
                self._seen.operations += 1
                product = arithmetic.multiply(product, self._power())
            else:
                return product

    def _divide(self, a: Quantity, b: Quantity, is_fraction: bool) -> Quantity:
        quotient = arithmetic.divide(a, b)
        are_whole = a.value.denominator == b.value.denominator == 1
        self._seen.has_fraction |= is_fraction
        self._seen.has_remainder |= are_whole and quotient.value.denominator > 1
        return quotient

    def _signed(self) -> Quantity:
        return arithmetic.negate(self._power()) if self._take("-") else self._power()

    def _power(self) -> Quantity:
        self._depth += 1
        _require(self._depth <= _MAX_DEPTH)
        base = self._operand()
        if self._operator("!"):
            base = arithmetic.factorial(base)
        if self._take("%", "percent"):
            base = replace(arithmetic.divide(base, _HUNDRED), is_percentage=True)
        base = replace(base, units=units.product(base.units, self._units()))
        if self._operator("^"):
            is_root = self._next.text == "1" and self._tokens[self._at + 1].text == "/"
            _require(not is_root)  # 8^1/3
            base = arithmetic.power(base, self._group("{") if self._sees("{") else self._signed())
        self._depth -= 1
        return base

    def _operand(self) -> Quantity:
        if currency := self._take(*units.CURRENCIES):
            amount = self._number() if self._next.kind == "number" else self._group("(")
            return replace(amount, units=Counter([currency]))
        if self._next.kind == "number":
            return self._number()
        if self._take("pi"):
            return arithmetic.PI
        # Alone, e is as often a variable.
        if self._tokens[self._at + 1].text == "^" and self._take("e"):
            return arithmetic.E
        if self._operator("\\frac"):
            return self._divide(self._group("{"), self._group("{"), is_fraction=True)
        if self._operator("\\binom"):
            return arithmetic.binomial(self._group("{"), self._group("{"))
        if name := self._operator(*_FUNCTIONS):
            return self._function(name)
        # Square brackets may round a decimal down.
        is_floor = self._sees("[") and self._tokens[self._at + 2].text == "]"
        _require(not is_floor)
        return self._group("(", "[")

    def _function(self, name: str) -> Quantity:
        if name in ("gcd", "lcm", "C"):
            _require(self._take("("))
            arguments = [self._sum()]
            while self._take(","):
                arguments.append(self._sum())
            _require(self._take(")") and len(arguments) > 1)
            if name != "C":
                return arithmetic.of_integers(math.gcd if name == "gcd" else math.lcm, *arguments)
            _require(len(arguments) == 2)
            return arithmetic.binomial(*arguments)
        if name == "sqrt":
            degree = self._group("[") if self._sees("[") else Quantity(Fraction(2))
            return arithmetic.power(self._argument(), arithmetic.divide(_ONE, degree))
        if name == "exp":
            return arithmetic.power(arithmetic.E, self._group("("))
        if name in ("ln", "log"):
            base = arithmetic.E if name == "ln" else self._log_base
            if name == "log" and self._take("_"):
                base = self._group("{") if self._sees("{") else self._number()
            _require(self._next.is_spaced or self._next.kind != "number")  # log2(8)
            return arithmetic.logarithm(self._argument(), base)
        return arithmetic.trigonometric(name, self._argument())

    def _argument(self) -> Quantity:
        """Without brackets, how far an argument reaches is only certain if nothing clings to it."""
        if self._next.kind != "number":
            return self._group("(", "{")
        argument = replace(self._number(), units=Counter(filter(None, [self._take("°")])))
        _require(not self._sees("^", "!", "%", "(", "pi") and not self._is_fraction_bar())
        return argument

    def _group(self, *openers: str) -> Quantity:
        _require(opener := self._take(*openers))
        inside = self._sum()
        _require(self._take(_CLOSERS[opener]))
        return inside

    def _number(self) -> Quantity:
        token = self._next
        _require(token.kind == "number" and len(token.text) <= _MAX_DIGITS)
        self._at += 1
        value = Fraction(token.text.replace(",", ""))
        self._seen.numbers += (value,)
        self._seen.has_decimal |= "." in token.text or "e" in token.text.lower()
        return Quantity(value)

    def _units(self) -> Counter[str]:
        found: Counter[str] = Counter()
        for _ in range(_MAX_UNIT_WORDS):
            found = units.product(found, self._unit(self._next) or Counter())
        while self._sees("/", "per") and self._names_unit(self._tokens[self._at + 1]):
            self._at += 1
            found = units.product(found, self._unit(self._next) or Counter(), -1)
            _require(found)
        return found

    def _unit(self, token: Token) -> Counter[str] | None:
        is_coefficient = len(token.text) == 1 and self._tokens[self._at - 1].kind == "number"
        is_variable = is_coefficient and token.text.isalpha() and not token.is_spaced
        if is_variable or not self._names_unit(token):
            return None
        self._at += 1
        exponent = Fraction(1)
        if self._take("^"):
            _require(token.text != units.DEGREE)
            exponent = (self._group("{") if self._sees("{") else self._number()).value
        return units.product(Counter(), units.named(token.text) or Counter(), exponent)

    def _names_unit(self, token: Token) -> bool:
        is_reserved = token.text in ("per", *_FUNCTIONS)
        return token.kind == "word" and not is_reserved and bool(units.named(token.text))

    @property
    def _next(self) -> Token:
        return self._tokens[self._at]

    def _sees(self, *texts: str) -> bool:
        return self._next.text in texts

    def _is_fraction_bar(self) -> bool:
        return self._sees("/") and not self._next.is_spaced

    def _take(self, *texts: str) -> str:
        if not self._sees(*texts):
            return ""
        self._at += 1
        return self._tokens[self._at - 1].text

    def _operator(self, *texts: str) -> str:
        operator = self._take(*texts)
        self._seen.operations += bool(operator)
        return operator
