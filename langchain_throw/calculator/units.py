"""Units inside a calculation. They are never converted, only checked for needing no conversion."""

import re
from collections import Counter
from fractions import Fraction

DEGREE = "°"
CURRENCIES = "$€£¥₹"

# Units of one kind, each with its spellings. Plurals are formed with "s".
_KINDS = {
    "length": "mm millimeter millimetre, cm centimeter centimetre, m meter metre, "
    "km kilometer kilometre, in inch inche, ft foot feet, yd yard, mi mile",
    "time": "ms millisecond, s sec second, min minute, h hr hour, day, wk week, mo month, yr year",
    "mass": "mg milligram, g gram, kg kilogram kilo, oz ounce, lb pound, ton tonne",
    "volume": "ml milliliter millilitre, l liter litre, gal gallon, qt quart, pint, cup",
    "money": "$ dollar usd, € euro eur, £ gbp, ¥ yen, ₹ rupee, cent, dime, nickel, penny pennie",
    "power": "w watt, kw kilowatt",
    "energy": "wh, kwh",
    "data": "kb, mb, gb, tb",
    "temperature": "°c, °f",
}
_SPELLINGS = {
    spelling: unit.split()[0]
    for members in _KINDS.values()
    for unit in members.split(", ")
    for spelling in unit.split()
}
_KIND_OF = {u.split()[0]: kind for kind, members in _KINDS.items() for u in members.split(", ")}
_RATES = {"mph": ("mi", "h"), "kph": ("km", "h"), "kmh": ("km", "h"), "mpg": ("mi", "gal")}
# Words that change the number beside them.
_NOT_UNITS = re.compile(
    r"""(?:[bm]il|trill|mrd|mio|thousand|tausend|hundred|dozen|lakh|crore|half|halve|third|quarter
      |fourth|fifth|sixth|seventh|eighth|ninth|tenth|squared|cubed|factorial|doubled|tripled
      |percent|prozent|alpha|beta|gamma|theta|omega|arc|mod|rem|root|base|radian)\w*
      |and|plus|minus|times|less|more|over|off|than|not|sin|cos|tan|cot|log|exp|phi|xyz|abc|[b-df-hj-np-tv-xz]+""",
    re.VERBOSE,
)
_LETTERS = "ghmsLW"
_JOINED_LETTER = re.compile(rf"(?<=\d)[{_LETTERS}]\b")
_WORD_AFTER_NUMBER = re.compile(r"\d[ -]?([A-Za-z]+)")
_ALGEBRA = re.compile(r"[=^<>\\]|\d[a-z] ?[-+*/(]|[-+*/] ?\d+[a-z]\b")
_LONE_LETTER = re.compile(rf"(?<![\w'\u2019/])(?<!\d )[{_LETTERS}]\b")
# There "m" may be millions or minutes.
_MONEY_OR_HOURS = re.compile(rf"[{CURRENCIES}]|(?<![a-z])(?:[mk]ph|h|hrs?|hours?|days?)\b")
_BARE_NUMBER = re.compile(r"\d(?![\d.,]| ?[A-Za-z])")


def unit_letters(question: str) -> frozenset[str]:
    """The one-letter units in which a question gives its quantities, however it spells them."""
    words = [] if _ALGEBRA.search(question) else _WORD_AFTER_NUMBER.findall(question)
    used = {unit for word in words for unit in named(word) or ()}
    return frozenset(each for each in _LETTERS if each.lower() in used) - symbols(question)


def symbols(text: str) -> set[str]:
    """A letter that stands alone, as in "let h be", is no unit."""
    return set(_LONE_LETTER.findall(text))


def set_apart(source: str, letters: frozenset[str]) -> str:
    """Make "475g" read as "475 g". A sum like "8h + 20" is more often one side of an equation."""
    if re.search(r"[-+\u2212]", source) and _BARE_NUMBER.search(source):
        return source
    if _MONEY_OR_HOURS.search(source):
        letters -= {"m"}
    return _JOINED_LETTER.sub(lambda joined: " " * (joined[0] in letters) + joined[0], source)


def named(word: str) -> Counter[str] | None:
    """The unit that a word stands for. Any noun counts things; a lone letter may be a variable."""
    lower = word.lower()
    if word in ("M", "G", "S", "H", "l", "w"):
        return None
    if lower in _RATES:
        return Counter(dict(zip(_RATES[lower], (1, -1), strict=True)))
    if unit := _SPELLINGS.get(lower) or _SPELLINGS.get(lower.removesuffix("s")):
        return Counter([unit])
    if lower in (DEGREE, "degree", "degrees"):
        return Counter([DEGREE])
    is_noun = len(word) > 2 and word[1:].islower() and not _NOT_UNITS.fullmatch(lower)
    return Counter([lower.removesuffix("s")]) if is_noun else None


def product(a: Counter[str], b: Counter[str], exponent: int | Fraction = 1) -> Counter[str]:
    powers = {unit: a[unit] + int(b[unit] * exponent) for unit in a.keys() | b.keys()}
    return Counter({unit: power for unit, power in powers.items() if power})


def can_add(a: Counter[str], b: Counter[str]) -> bool:
    """Writers drop a measure from some terms, and mix the things that a price is paid for."""
    if needs_conversion(a) or needs_conversion(b):
        return False
    if not (a and b):
        return all(unit in _KIND_OF for unit in a or b)
    return a == b or (_measures(a) == _measures(b) and any(unit in CURRENCIES for unit in a))


def needs_conversion(units: Counter[str]) -> bool:
    """As metres times centimetres do, or kilometres an hour times minutes."""
    kinds = [_KIND_OF[unit] for unit in _measures(units)]
    return len(set(kinds)) < len(kinds)


def _measures(units: Counter[str]) -> dict[str, int]:
    return {unit: power for unit, power in units.items() if unit in _KIND_OF}
