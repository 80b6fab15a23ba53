"""Find the calculation that a text has just asked for the value of."""

import re
from dataclasses import dataclass

from langchain_throw.calculator.arithmetic import DeclinedError
from langchain_throw.calculator.grammar import Expression, evaluate
from langchain_throw.calculator.units import CURRENCIES, set_apart, symbols, unit_letters
from langchain_throw.calculator.writing import is_lowest_terms, without_rounding_error, written

MAX_CHARACTERS = 2000

_SIGN = re.compile(
    r"""(?:(?<![<>!=:+*/\\-])(?P<equals>=)|≈|\\approx
      | \ (?:is\ (?:approximately|about|roughly)(?:\ equal\ to)?|(?P<words>equals|is\ equal\ to))
    )\Z""",
    re.VERBOSE,
)
# After any other word a calculation may be only a part: "half of 10 + 4", "twice 3 + 1".
_LEADS = """is are was were be been has have had get gets got gives give makes make made equals
    so then thus hence therefore since because if need needs cost costs earn earns earned spend
    spends spent pay pays paid take takes took use uses used buy buys bought sell sells sold eat
    eats ate leaves leaving giving calculate compute evaluate simplify becomes that us now still
    approximately""".split()  # noqa: SIM905
_START = re.compile(
    rf"""[=≈<>≤≥→⇒;\uff1a] | \\(?:approx|implies|[rR]ightarrow|[lg]eq?|quad)(?![a-z])
      | (?:(?<![\d ])|(?<!ratio)(?<!is)(?<=[A-Za-z])\ \$?[\d.,]+):(?:\*\*)?(?=\ )
      | (?<=[^\W\d])[,.]\  | \\\( | \\\[ | \$\$ | (?<!\S)\$(?=[\\(])
      | \b(?i:{"|".join(_LEADS)}|total\ of)\ """,
    re.VERBOSE,
)
_LIST_MARK = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)]) +")
_UNFINISHED = re.compile(r"(?:[-+/(\u00d7÷^]|[^*]\*|\\times|\\cdot)\s*(?:\\\\)?\s*\Z")
_LINE_DECORATION = re.compile(r"^(?:\s|[-*] |\\\[|\\\(|\$\$)+|(?:\s|\\\]|\\\)|\\\\|\$+|\.)+\Z")

_OTHER_BASE = re.compile(
    r"\bbase[- ]\$?(?:[2-9]|1[1-6]|two|three|four|five|six|seven|eight|nine|twelve|sixteen|[bn])\b"
    r"(?![.,]\d|\$? ?(?:[ckm]?m|in|inches|feet|ft|units|and height)\b)"
    r"|\b(?:binary|octal|hexadecimal)\b|\d_\{?\d",
    re.IGNORECASE,
)
_OWN_OPERATOR = re.compile(
    r"(?<![\w\\])([a-z]) ?(?:\*|\\times|\\cdot|\^) ?([a-z])\$? ?(?:=|is defined|as\b|to be)"
    r"(?=[^.]{0,60}?\1)(?=[^.]{0,60}?\2)"
)
_REMAINDERS = re.compile(
    r"\b(?:[bp]?mod|modulo|Euclidean|gcd|greatest common|(?:with a|find the|and) remainder)\b"
    r"|\bremainder(?: when| \d|[^.]{0,80}divi)|divi[^\n]{0,80}remainder",
    re.IGNORECASE,
)
_ASKS_FOR_DECIMALS = re.compile(r"\b(?:round|decimal|nearest)|\d\.\d", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"(?<![\d,(\[{])\d+,(?:\d\d?|\d{4,})(?![\d)\]}]|,\d)")
_LONG_DECIMAL = re.compile(r"[.,]\d{4}")
_THOUSANDS_OR_DECIMAL = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?!\d)")
_DATE = re.compile(r"\d{4}-\d\d?-\d\d?|\d\d?([-/])\d\d?\1\d{4}")
_FRACTION = re.compile(r" *-?\d+/\d+\D*")
_SMALL_FRACTION = 100


@dataclass(frozen=True)
class Calculator:
    """A question can change what arithmetic means, so each gets a calculator of its own."""

    is_ordinary: bool = True
    """False where numbers have another base, or the question defines an operator."""
    has_remainders: bool = False
    has_decimal_commas: bool = False
    has_long_decimals: bool = False
    """If not, any long decimal in a solution is a value that has been rounded."""
    wants_decimals: bool = False
    unit_letters: frozenset[str] = frozenset()
    """Those that are units even when joined to a number, as in "475g"."""

    @classmethod
    def for_question(cls, question: str) -> Calculator:
        return cls(
            is_ordinary=not (_OTHER_BASE.search(question) or _OWN_OPERATOR.search(question)),
            has_remainders=bool(_REMAINDERS.search(question)),
            has_decimal_commas=bool(_DECIMAL_COMMA.search(question)),
            has_long_decimals=bool(_LONG_DECIMAL.search(question)),
            wants_decimals=bool(_ASKS_FOR_DECIMALS.search(question)) and "fraction" not in question,
            unit_letters=unit_letters(question),
        )

    def complete(self, text: str) -> tuple[str, str] | None:
        """If the text ends in a calculation and a sign such as "=": that, and its value."""
        text = text[-MAX_CHARACTERS:].rstrip(" ")
        if not (sign := _SIGN.search(text, max(0, len(text) - 40))):
            return None
        earlier, has_start, line = text[: sign.start()].rpartition("\n")
        if not has_start and len(text) > MAX_CHARACTERS - 40:
            return None
        wants_decimal = self.wants_decimals or not (sign["equals"] or sign["words"])
        for source in filter(None, [_left_side(earlier, line), _value_above(earlier, line)]):
            try:
                expression = self._evaluate(source, text)
                if wants_decimal or _is_wanted_as_a_number(expression):
                    value = written(expression, "\\" in source, wants_decimal)
                    return source, self._with_decimal_mark(value, source)
            except DeclinedError:
                continue
        return None

    def unfinished(self, text: str) -> tuple[str, str] | None:
        """If a line is about to end as "x = 212.4 / 0.85": the calculation, and its value."""
        _, sign, right = text[-MAX_CHARACTERS:].rpartition("\n")[2].rpartition("=")
        is_open = sign and "\\" not in right and not _FRACTION.fullmatch(right)
        found = self.complete(f"{text} =") if is_open else None
        return found if found and found[0] == right.strip() else None

    def answer(self, question: str) -> tuple[str, str] | None:
        """If the question is only an expression: that, and its value."""
        source = question.strip().removesuffix("?").rstrip().removesuffix("=").rstrip()
        if len(source) > MAX_CHARACTERS or "\n" in source or source.endswith("\\"):
            return None
        try:
            expression = self._evaluate(source, source)
            has_words = expression.quantity.units.keys() - set(CURRENCIES)
            is_division = expression.operations == 1 or not expression.has_fraction
            value = written(expression, wants_decimal=is_division)
            return None if has_words else (source, self._with_decimal_mark(value, source))
        except DeclinedError:
            return None

    def _with_decimal_mark(self, value: str, source: str) -> str:
        return (
            value.replace(".", ",")
            if self._uses_decimal_commas(source) and "," in source
            else value
        )

    def _uses_decimal_commas(self, source: str) -> bool:
        return self.has_decimal_commas or bool(_DECIMAL_COMMA.search(source))

    def _evaluate(self, source: str, context: str) -> Expression:
        if not self.is_ordinary or _OTHER_BASE.search(context) or _DATE.search(source):
            raise DeclinedError
        if self._uses_decimal_commas(source):
            if _THOUSANDS_OR_DECIMAL.search(source) or re.search(r"\(\d+,\d+\)", source):
                raise DeclinedError
            source = re.sub(r"(?<=\d),(?=\d)", ".", source)
        expression = evaluate(set_apart(source, self.unit_letters - symbols(context)))
        has_remainders = self.has_remainders or _REMAINDERS.search(context)
        if not expression.operations or (has_remainders and expression.has_remainder):
            raise DeclinedError
        return expression if self.has_long_decimals else without_rounding_error(expression)


def _left_side(earlier: str, line: str) -> str:
    """What stands between the sign and the nearest place where a calculation certainly starts."""
    if starts := list(_START.finditer(line)):
        source = line[starts[-1].end() :]
    elif _UNFINISHED.search(earlier[-40:]):
        return ""
    else:
        source = line[mark.end() :] if (mark := _LIST_MARK.match(line)) else line
    return source.strip().removeprefix("**").removesuffix("&").strip()


def _value_above(earlier: str, line: str) -> str:
    """For "x = 212.4 / 0.85" on one line, and "x =" or a bare "=" on the next."""
    name = _LINE_DECORATION.sub("", line).removesuffix("&").strip()
    lines = (_LINE_DECORATION.sub("", each) for each in reversed(earlier.splitlines()[-4:]))
    *names, source = re.split(r"&? ?(?:=|≈|\\approx)", next(filter(None, lines), ""))
    is_same_name = len(names) == 1 and names[0].strip() == name
    return source.strip() if is_same_name or not name else ""


def _is_wanted_as_a_number(expression: Expression) -> bool:
    r"""After "=", \sqrt{12} is to become 2\sqrt{3}, and 2/5 is as often half of a proportion."""
    if expression.has_decimal:
        return True
    is_proportion = expression.has_fraction and is_lowest_terms(expression)
    is_small = max(expression.numbers, default=0) < _SMALL_FRACTION
    return expression.quantity.is_exact and not (is_proportion and is_small)
