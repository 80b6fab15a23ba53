"""Compare LaTeX answers with math-verify, held to a stricter standard. Runs in the helper process.

math-verify grades a guess against a known answer, and is lenient: it takes tiny numbers for
zero, and equations that it cannot solve for equal. In a vote that would merge rival answers.
"""

import re
from dataclasses import replace
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

_LATEX = LatexExtractionConfig(
    boxed_match_priority=0,
    # Its units include single letters, which would turn 2x + 3h into 2x + 3.
    normalization_config=replace(LatexExtractionConfig().normalization_config, units=False),
)
_MAX_EXPONENT = 10**5
_ROUNDING_TOLERANCE = 1e-5
_REWRITES = (
    (r"(?<![\d.])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
    (r"√\s*(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"π|(?<![\\A-Za-z])pi\b", r"\\pi "),
    (r"(?<![\\A-Za-z])sqrt\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt{\1}"),
    (r"(\\sqrt\[\w+\]) ?(\w)", r"\1{\2}"),
    (r"\*\*", "^"),
    ("²", "^2"),
    ("³", "^3"),
    # A name for the answer that is not one symbol: (a, b) = ..., or \frac{AD}{DB} = ...
    (r"^(?:\(\s*[a-z](?:\s*,\s*[a-z])+\s*\)|\\frac(?:\{[A-Z]+\}){2})\s*=(?=[^=]*$)", ""),
    (r"(?<![\d.])\.(?=\d)", "0."),
)


def same_expression(first: str, second: str) -> bool:
    a, b = _parse(first), _parse(second)
    if a is None or b is None:
        return first.replace(" ", "") == second.replace(" ", "")
    if _is_too_large(a) or _is_too_large(b):
        return bool(sympy.srepr(a) == sympy.srepr(b))
    return _same(a, b)


def _parse(answer: str) -> Any:
    for pattern, replacement in _REWRITES:
        answer = re.sub(pattern, replacement, answer)
    # The parser would read "2 3" as a sum, and stop at a stray brace.
    if re.search(r"(?<![\^_])\d \d", answer) or answer.count("{") != answer.count("}"):
        return None
    parsed = parse(
        rf"\boxed{{{answer}}}",
        [_LATEX],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=0,
    )
    return parsed[0] if parsed and not parsed[0].has(sympy.zoo, sympy.nan) else None


def _is_too_large(expression: Any) -> bool:
    """Innermost parts come first, so a tower is recognised before any of it is computed."""
    for part in sympy.postorder_traversal(sympy.sympify(expression)):
        if isinstance(part, sympy.Pow | sympy.factorial):
            size = part.args[-1]
            if size.is_number and abs(size.evalf()) > _MAX_EXPONENT:
                return True
    return False


def _same(a: Any, b: Any) -> bool:
    (a_name, a), (b_name, b) = _name_and_value(a), _name_and_value(b)
    if None not in (a_name, b_name) and a_name != b_name:
        return _same_equation(a_name - a, b_name - b)
    if isinstance(a, sympy.Eq) or isinstance(b, sympy.Eq):
        return _same_equation(_as_zero(a_name, a), _as_zero(b_name, b))
    a, b = _as_set(a), _as_set(b)
    (a_kind, a_items), (b_kind, b_items) = _items(a), _items(b)
    if a_kind or b_kind:
        if a_kind != b_kind or len(a_items) != len(b_items):
            return False
        if a_kind in ("set", "union"):
            return _covers(a_items, b_items) and _covers(b_items, a_items)
        return all(map(_same, a_items, b_items, strict=True))
    # math-verify multiplies decimals as floats, and so can miss an exact match.
    if a.is_number and b.is_number and _exact(a) == _exact(b):
        return True
    accepted = verify(a, b, timeout_seconds=0) or verify(b, a, timeout_seconds=0)
    return bool(accepted) and not _differ(a, b)


def _name_and_value(answer: Any) -> tuple[Any, Any]:
    """Split "x = 3" into x and 3. A worked sum such as "2 + 3 = 5" stands for its result."""
    if isinstance(answer, sympy.Eq):
        is_name = isinstance(answer.lhs, sympy.Symbol | AppliedUndef)
        if is_name and not answer.rhs.has(answer.lhs):
            return answer.lhs, answer.rhs
        if not answer.free_symbols:
            return None, answer.rhs
    return None, answer


def _as_zero(name: Any, value: Any) -> Any:
    if isinstance(value, sympy.Eq):
        return value.lhs - value.rhs
    return sympy.nan if name is None else name - value


def _same_equation(a: Any, b: Any) -> bool:
    ratio = sympy.simplify(_exact(a) / _exact(b))
    return bool(ratio.is_number and ratio.is_finite and ratio != 0)


def _as_set(answer: Any) -> Any:
    if isinstance(answer, Relational | sympy.And | sympy.Or) and len(answer.free_symbols) == 1:
        return answer.as_set()
    return answer


def _items(answer: Any) -> tuple[object, list[Any]]:
    """The kind of a collection, and its members; no kind for a single value."""
    if isinstance(answer, sympy.Interval):
        is_pair = answer.left_open and answer.right_open  # (1, 2) is parsed as an interval
        return "tuple" if is_pair else answer.args[2:], [answer.start, answer.end]
    if isinstance(answer, sympy.MatrixBase):
        return "tuple" if answer.cols == 1 else answer.shape, list(answer)
    for kind, name in ((sympy.Tuple, "tuple"), (sympy.FiniteSet, "set"), (sympy.Union, "union")):
        if isinstance(answer, kind):
            return name, list(answer.args)
    return None, []


def _covers(items: list[Any], others: list[Any]) -> bool:
    return all(any(_same(item, other) for other in others) for item in items)


def _differ(a: Any, b: Any) -> bool:
    """Whether two values that math-verify accepts are, all the same, provably different."""
    if not (isinstance(a, sympy.Expr) and isinstance(b, sympy.Expr)) or a == b:
        return False
    # Its reading of percentages stands: 50% is 0.5, and 50 too.
    if a.has(sympy.UnevaluatedExpr) != b.has(sympy.UnevaluatedExpr):
        a, b = (value.doit() for value in (a, b))
        return all(_differ(a * scale, b) for scale in (1, 100, sympy.Rational(1, 100)))
    difference = sympy.simplify(_exact(a) - _exact(b))
    if a.is_number and b.is_number and a.has(sympy.Float) != b.has(sympy.Float):
        return bool(abs(difference) > _ROUNDING_TOLERANCE * abs(a.doit()))
    return difference.equals(0) is False


def _exact(value: Any) -> Any:
    decimals = {number: sympy.Rational(str(number)) for number in value.atoms(sympy.Float)}
    return value.xreplace(decimals).doit()
