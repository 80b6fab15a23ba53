"""The many ways to write one answer: decoration, plain numbers, units and times of day."""

import re
from fractions import Fraction
from unicodedata import normalize

from langchain_throw.calculator import units

MAX_ANSWER_LENGTH = 1000
PERCENT = re.compile(r" ?\\?%$")

SCALES = {
    "hundred": 10**2,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}

_SYMBOLS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "~": " "})
_SPACED_COMMA = re.compile(r"\{,\}|,\\! ?(?=\d{3})")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_DECORATION = re.compile(r"\\?[$€£¥₹]|\\[()\[\]!]|\\displaystyle|^\*+|\*+(?=\.?$)")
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
    re.VERBOSE | re.ASCII | re.IGNORECASE,
)
_DEGREES = re.compile(r"\^\s*\{?\\circ\}?\s*|°\s*")
_UNITS = re.compile(r"\(?((?:°?[A-Za-z]+\.?(?:\^\{?[23]\}?|[²³])?(?:[ /-]+|\)?$)|°$)+)")
_UNIT_START = re.compile(r"(?<=[\w}%)]) (?=[(A-Za-z°])|(?<=\d)(?=[a-z]{2}|°)")
_UNIT_WORD = re.compile(r"(°?[A-Za-z]+|°)\.?(?:\^\{?([23])\}?|([²³]))?")
_POWER_WORDS = {"square": "2", "sq": "2", "cubic": "3", "²": "2", "³": "3"}
_LINKS = ("per", "a", "an", "of", "each", "more")
_MAX_UNIT_LENGTH = 60
# After a number, these begin a statement about it.
_NOT_NOUNS = re.compile(
    r"the|are|was|were|has|have|does|can|will|but|for|from|with|sqrt|that|below|above"
)
_SEPARATOR = re.compile(r"[([{]|[)\]}]|,? (?:and|or) |[,;] ")
_TIME = re.compile(r"([01]?\d|2[0-4])(?::([0-5]\d))?\s*(?:([ap])\.?m\.?)?", re.IGNORECASE)


def tidy(answer: str) -> str:
    """Drop what is only decoration: delimiters, currency, emphasis and digit grouping."""
    text = _SPACED_COMMA.sub(",", answer.strip().translate(_SYMBOLS))
    text = _VULGAR_FRACTION.sub(lambda half: " " + normalize("NFKC", half[0]), text)
    text = _DECORATION.sub("", text.replace("\N{FRACTION SLASH}", "/"))
    text = re.sub(r"^(?:negative|minus) (?=\d)", "-", text.strip(), flags=re.IGNORECASE)
    text = " ".join(_SPACING.sub(" ", text).split()).removesuffix(".").rstrip()
    if whole := _TEXT.fullmatch(text):
        text = whole[1].strip()
    if grouped := _GROUPED.match(text):
        text = re.sub("[, ]", "", grouped[0]) + text[grouped.end() :]
    return text


def split_units(text: str) -> tuple[str, frozenset[str]]:
    """A tidy answer's value, and the units after it, each in one spelling."""
    text = " ".join(_TEXT.sub(r" \1", text).split())
    if not re.search(r"\d|\\pi|π", text):
        return text, frozenset()
    text = _DEGREES.sub("°", re.sub(r"\s*\bper ?cent\b", "%", text))
    text = re.sub(r" degrees? (?:(C)elsius|(F)ahrenheit|([CF])\b)", r"°\1\2\3", text)
    for start in _UNIT_START.finditer(text, max(0, len(text) - _MAX_UNIT_LENGTH)):
        value, phrase = text[: start.start()], _UNITS.fullmatch(text, start.end())
        if phrase and (found := _units(phrase[1])):
            # In "4 hours 30 minutes", the units are part of the value.
            is_compound = any(map(_units, re.findall(r"(?<=\d )[A-Za-z]+(?=,? )", value)))
            return (text, frozenset()) if is_compound else (value, found)
    return text, frozenset()


def _units(phrase: str) -> frozenset[str]:
    """Empty unless every word is a unit or a noun."""
    found: set[str] = set()
    power = ""
    for index, (word, digit, superscript) in enumerate(_UNIT_WORD.findall(phrase)):
        if word.lower() in _POWER_WORDS:
            power = _POWER_WORDS[word.lower()]
        elif not (index and word in _LINKS):
            is_letter = not index and word in ("h", "s")
            if is_letter or _NOT_NOUNS.fullmatch(word) or not (names := units.named(word)):
                return frozenset()
            found |= {name + (digit or _POWER_WORDS.get(superscript) or power) for name in names}
            power = ""
    return frozenset(found or ["square"] * bool(power))


def parts_of(text: str) -> list[str]:
    """The members of a list such as "4, -9" or "x = 2 or x = 3". A pair in brackets is one."""
    text = " ".join(_TEXT.sub(r" \1 ", text).split()).replace(" ^", "^")
    parts, start, depth = [], 0, 0
    for mark in _SEPARATOR.finditer(text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if not depth and mark[0].endswith(" "):
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()]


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
    scale = SCALES.get((number["scale"] or "").lower(), 1)
    return value * scale * (-1 if number["sign"] == "-" else 1)


def time_of_day(text: str) -> tuple[int, int, bool] | None:
    """Hour, minute, and whether a.m. or p.m. was given (the hour is then out of 24)."""
    time = _TIME.fullmatch(text)
    if not time or not (time[2] or time[3]):
        return None
    hour, half = int(time[1]), (time[3] or "").lower()
    return (hour % 12 + 12 * (half == "p") if half else hour), int(time[2] or 0), bool(half)
