"""The calculator alone. `test_steering.py` has it inside decoding."""

import math
import operator
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_throw.calculator import Calculator, arithmetic


def value_after(text, question=""):
    found = Calculator.for_question(question).complete(text)
    return found and found[1]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("7108*719 =", "5110652"),
        ("Total: $1,250.50 + $99.50 =", "1350"),
        ("She has 3 * 4 =", "12"),
        ("- 2 x 3 =", "6"),
        ("1. 2 + 3 =", "5"),
        ("**Sum:** 2 + 3 =", "5"),
        ("Divide by 13: 5298 / 13 ≈", "407.5384615"),
        ("-2^2 =", "-4"),
        ("2^3^2 =", "512"),
        ("2**-2 ≈", "0.25"),
        ("17.5% of 2,340 =", "409.5"),
        ("80 * (1 - 25%) =", "60"),
        ("3/4 * 100% =", "75%"),
        ("6% / 12 =", "0.5%"),
        ("1/2 + 1/3 =", "5/6"),
        ("6 ÷ 1/2 =", "12"),
        ("3/4 / 1/2 =", "3/2"),
        (r"\[ \frac{1}{2} - \dfrac{5}{6} =", r"-\frac{1}{3}"),
        (r"x &= 12 \times 1{,}000 \\" "\n&=", "12000"),
        (r"\(\left(1 + \frac{0.036}{12}\right)^{168} \approx", "1.654080902"),
        ("9400(1.003)^168 is approximately", "15548.36048"),
        ("π * (3.1 m)² =", "30.1907054"),
        ("4.2 m * 3.15 m =", "13.23"),
        ("$15/hour * 8 hours =", "120"),
        ("120 minutes / 60 minutes per hour =", "2"),
        ("3 pens * $2 + 4 pads * $3 =", "18"),
        ("x = 212.4 / 0.85\nx =", "249.8823529"),
        ("\\[ x = \\frac{212.4}{0.85} \\]\n\\[ x \\approx", "249.8823529"),
        ("sqrt(3^2 + 4^2) =", "5"),
        ("So, the square root of 7,921 is approximately", "89"),
        (r"\sqrt[3]{27} + \binom{5}{2} + 3! =", "19"),
        ("√2 ≈", "1.414213562"),
        ("log(2) / log(1.05) ≈", "14.20669908"),
        ("10.0 * sin(30°) =", "5"),
        ("Preis: 849 * 0,82 =", "696,18"),
        ("0.015 / 3 - 1 / 10^14 ≈", "0.00499999999999"),
        ("18 * 0.6666666667 =", "12"),
        ("426.6833333 hours * 60 minutes/hour =", "25601"),
        ("1.414213562^2 ≈", "2"),
        ("0.6666666667 * 5 =", "3.3333333335"),
        ("12345678.91 + 1.08 =", "12345679.99"),
    ],
)
def test_a_calculation_gets_its_value(text, value):
    assert value_after(text) == value


@pytest.mark.parametrize(
    "text",
    [
        *("12 =", "x + 3 * 4 =", "2x * 3 =", "f(3) + 2 =", "f(3 + 2) =", "a_1 + 2 =", "5k * 2 ="),
        *("101_2 + 1 =", "In base 8, we have 7 + 5 =", "17 mod 5 + 1 =", "17 % 5 ="),
        *("Find the remainder: 17 / 5 =", "3:4 + 1 =", "(3+2):(4+1) =", "9:30 + 45 ="),
        *("11 am + 3 hours =", "1 1/2 + 2 =", r"2\frac{1}{2} + 1 =", "80 + 20% =", "6/2(3) ="),
        *("2 hours + 30 minutes =", "3 m * 50 cm =", "60 km/h * 30 minutes =", "$2 + 50 cents ="),
        *("2 million + 5 =", "3 dozen * 2 =", "3 + 4 squared =", "Half of 10 + 4 =", "8^1/3 ="),
        *("1 + 2 +\n3 + 4 =", "1 + 2 + ... + 9 =", "2 * (3 + 4 =", "1 000 * 3 =", "2024-01-15 ="),
        *("1 + 2 <=", "1 + 2 !=", "1 + 2 ==", "|3 - 5| + 1 =", "[3.7] + 1 =", "sin(1) + 1.0 ="),
        "The square root of 9 + 16 is approximately",
        *("log(2) ≈", r"\sqrt{12} =", r"\frac{2}{5} =", "sqrt(-4) ≈", "0^0 =", "tan(90°) ≈"),
        *("x = 2 + 3\ny =", "$x$ - 3 + 4 =", "√2^2 - 2 ≈", '__import__("os") ='),
    ],
)
def test_it_stays_out_where_the_left_side_is_not_certain(text):
    assert value_after(text) is None


@pytest.mark.parametrize(
    ("question", "text", "value"),
    [
        ("Round to two places.", "68 * 5/9 =", "37.77777778"),
        ("Triple 0.3333333333.", "0.3333333333 * 3 =", "0.9999999999"),
        ("Define a * b = a + 2b.", "3 * 4 =", None),
        ("A recipe takes 480 g of flour.", "Each gets 480g / 6 people =", "80"),
        ("It's 4.2m by 3.15m.", "4.2m * 3.15m =", "13.23"),
        ("Ropes of 1.2 and 3.45 metres.", "1.2m + 3.45m =", "4.65"),
        ("A 1,850 W heater runs 6.5 hours.", "1850W * 6.5h =", "12025"),
        ("Double it.", "2m * 3 =", None),
        ("Simplify 6m / 3.", "6m / 3 =", None),
        ("If 6g = 18, what is half of that?", "6g / 2 =", None),
        ("He works 5 hours at h dollars.", "5h * 2 =", None),
        ("He works 8 hours.", "8h + 20 =", None),
        ("A rope of 8 m.", "Let m be its cost.\n8m / 2 =", None),
        ("500 people share $2.5m.", "$2.5m / 500 =", None),
        ("I read for 30m.", "15 pages/hour * 30m =", None),
        ("Add them in base 8.", "7 + 5 =", None),
        ("A triangle has base 8 cm.", "8 * 5 / 2 =", "20"),
        ("What is the remainder when 17 is divided by 5?", "17 / 5 =", None),
        ("Ein Liter kostet 1,84 Euro.", "1.250 * 2 =", None),
    ],
)
def test_the_question_can_change_what_arithmetic_means(question, text, value):
    assert value_after(text, question) == value


@pytest.mark.parametrize(
    "expression",
    [
        *(
            "9^9^9^9",
            "1/0",
            "1/(2 - 2)",
            "(" * 1000 + "1+1" + ")" * 1000,
            "(" * 99 + "1+1" + ")" * 99,
        ),
        *(
            "9" * 10_000 + " + 1",
            "9" * 100 + " + 1",
            "10^6!",
            "99999!",
            "0.1^99^99",
            "2^" * 900 + "2",
        ),
        *("-" * 1500 + "1 + 1", "C(999999, 500000)", "1e99^1e99", "exp(10^99)"),
    ],
    ids=lambda text: text[:12],
)
def test_what_is_too_large_or_undefined_is_declined_before_it_is_computed(expression, monkeypatch):
    sizes, bits = [0], arithmetic._bits
    monkeypatch.setattr(arithmetic, "_bits", lambda x: sizes.append(bits(x)) or sizes[-1])
    assert value_after(f"So far so good.\n{expression} =") is None
    assert Calculator().answer(expression) is None
    assert max(sizes) < 10_000


OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
NUMBERS = st.integers(0, 10**7).map(lambda n: (f"{n:,}", Fraction(n))) | st.decimals(
    0, 9999, places=2
).map(lambda number: (str(number), Fraction(number)))


@st.composite
def combined(draw, operands):
    (a, x), (b, y), sign = draw(operands), draw(operands), draw(st.sampled_from("+-*/"))
    sign = "+" if sign == "/" and not y else sign
    is_latex = sign == "/" and draw(st.booleans())
    return rf"\frac{{{a}}}{{{b}}}" if is_latex else f"({a} {sign} {b})", OPERATORS[sign](x, y)


@settings(max_examples=400)
@given(combined(st.recursive(NUMBERS, combined, max_leaves=3)))
def test_the_value_is_exact_or_rounds_to_the_same_cent(case):
    text, exact = case
    written = Fraction(value_after(f"{text} ≈"))
    assert abs(written - exact) <= min(abs(exact) / 10**9, Fraction(1, 10**4))
    cents = [math.floor(abs(value) * 100 + Fraction(1, 2)) for value in (written, exact)]
    assert cents[0] == cents[1]


@given(st.integers(1, 10**5), st.integers(2, 999))
def test_a_rounded_quotient_times_its_divisor_is_whole_again(dividend, divisor):
    quotient = value_after(f"{dividend} / {divisor} ≈")
    assert value_after(f"{quotient} * {divisor} =") == str(dividend)


@given(st.lists(st.tuples(st.sampled_from("+-*/"), st.integers(1, 99)), min_size=1, max_size=6))
def test_precedence_is_the_usual_one(tail):
    terms = [Fraction(7)]
    for sign, number in tail:
        if sign in "*/":
            terms[-1] = OPERATORS[sign](terms[-1], number)
        else:
            terms.append(Fraction(f"{sign}{number}"))
    text = "7" + "".join(f" {sign} {number}" for sign, number in tail)
    assert Fraction(value_after(f"{text} =")) == pytest.approx(sum(terms), rel=1e-9)


PIECES = [*"0123456789+-*/^!%()[]{}.,_ $=\n°πe√x:", r"\frac", r"\sqrt", "log", "sin", " m", " of "]


@settings(max_examples=2000)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join) | st.text(max_size=20))
def test_any_text_gives_a_number_or_nothing(text):
    calculator = Calculator.for_question(text)
    for found in (calculator.complete(f"{text} ≈"), calculator.answer(text)):
        assert found is None or Fraction(found[1].strip("\\%").replace(",", ".")) is not None
