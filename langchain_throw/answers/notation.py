"""The many ways to write one answer: decoration, plain numbers, units and times of day."""

from __future__ import annotations

import re
from fractions import Fraction

MAX_ANSWER_LENGTH = 1000

SCALES = {
    "hundred": 10**2,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}

_SYMBOLS = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{NO-BREAK SPACE}": " ", "~": " "}
)
_DECORATION = re.compile(r"\\?[$€£¥]|\\[()\[\]!]|\\displaystyle|^\*+|\*+(?=\.?$)")
_SPACING = re.compile(r"(?<!\\)\\[,;: ]|\\q?quad\b")
_TEXT = re.compile(r"\\(?:text(?:bf|rm|it|normal)?|math(?:bf|rm)|mbox)\s*\{([^{}]*)\}")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:[, ]\d{3})+(?:\.\d+)?(?=\s*(?:$|[A-Za-z%\\]))")

_DECIMAL = r"(?:\d+\.?\d*|\.\d+)"
_NUMBER = re.compile(
    rf"""(?P<sign>[-+]?)\s*(?:
        (?:(?P<whole>\d+)\s+)?(?P<top>\d+)\s*/\s*(?P<bottom>\d+)
      | (?P<tex_whole>\d+)?\s*\\[dt]?frac\{{(?P<tex_top>\d+)\}}\{{(?P<tex_bottom>\d+)\}}
      | (?P<head>\d*\.\d*)\\overline\{{(?P<period>\d+)\}}
      | (?P<decimal>{_DECIMAL}(?:[eE][-+]?\d{{1,3}})?)
    )(?:\s*(?P<scale>{"|".join(SCALES)})\b)?""",
    re.VERBOSE | re.ASCII,
)
_DEGREES = re.compile(r"(?:\^\s*\{?\\circ\}?|°)\s*[CF]?$")
_UNIT_WORD = r"(?:[A-Za-z]{3,}|[ckm]m|[km]g|m[Lli]|ft|in|yd|lb|oz|hr|sq|[mgL])\.?(?:\^\{?[23]\}?)?"
_UNITS = re.compile(rf"(?<=[\d}}a-z])\s+{_UNIT_WORD}(?:[ /]+(?:{_UNIT_WORD}|[ahs]|of))*$")
# Words that change the number before them, and so are not units.
_OPERATORS = re.compile(
    rf"\b(?:{'|'.join(SCALES)}|dozen|sqrt|sin|cos|tan|log|squared|cubed|factorial|percent|half"
    r"|halves|third|quarter|fourth|fifth|tenth|hundredth|thousandth|[xyz]{3})s?\b"
)
_TIME = re.compile(r"([01]?\d|2[0-4])(?::([0-5]\d))?\s*(?:([ap])\.?m\.?)?", re.IGNORECASE)


def tidy(answer: str) -> str:
    """Drop what is only decoration: delimiters, currency, emphasis and digit grouping."""
    text = _DECORATION.sub("", answer.strip().translate(_SYMBOLS).replace("{,}", ","))
    text = " ".join(_SPACING.sub(" ", text).split()).removesuffix(".").rstrip()
    if whole := _TEXT.fullmatch(text):
        text = whole[1].strip()
    if grouped := _GROUPED.match(text):
        text = re.sub("[, ]", "", grouped[0]) + text[grouped.end() :]
    return text


def without_units(text: str) -> str:
    text = " ".join(_TEXT.sub(r" \1", text).split())
    if not re.search(r"\d|\\pi", text):
        return text
    text = re.sub(r"\s*\bper ?cent$", "%", _DEGREES.sub("", text).rstrip())
    if units := _UNITS.search(text):
        operators = list(_OPERATORS.finditer(text, units.start()))
        return text[: operators[-1].end() if operators else units.start()]
    return text


def plain_number(text: str) -> Fraction | None:
    """The exact value of an integer, a decimal, a fraction or a mixed number."""
    if not (number := _NUMBER.fullmatch(text)):
        return None
    if number["decimal"]:
        value = Fraction(number["decimal"])
    elif period := number["period"]:
        places = len(number["head"].partition(".")[2])
        value = Fraction(f"0{number['head']}0")
        value += Fraction(int(period), 10**places * (10 ** len(period) - 1))
    elif bottom := int(number["bottom"] or number["tex_bottom"]):
        value = Fraction(int(number["top"] or number["tex_top"]), bottom)
        value += int(number["whole"] or number["tex_whole"] or 0)
    else:
        return None
    return value * SCALES.get(number["scale"], 1) * (-1 if number["sign"] == "-" else 1)


def time_of_day(text: str) -> tuple[int, int, bool] | None:
    """Hour, minute, and whether a.m. or p.m. was given (the hour is then out of 24)."""
    time = _TIME.fullmatch(text)
    if not time or not (time[2] or time[3]):
        return None
    hour, half = int(time[1]), (time[3] or "").lower()
    return (hour % 12 + 12 * (half == "p") if half else hour), int(time[2] or 0), bool(half)
