"""Cut plain or LaTeX arithmetic into the tokens of one notation."""

import re
from typing import NamedTuple

from langchain_throw.calculator.arithmetic import DeclinedError

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-z])|\\!|(?<=\d)\\,(?=\d{3}\b)", ""),
        (r"\\[,;: ]|[~\xa0]", " "),
        (r"\{,\}", ","),
        (r"\\([$%])", r"\1"),
        (r"\\(?:text|mathrm)\s?\{([^{}]*)\}", r" \1"),
        (r"\^\s?(?:\\circ|\{\\circ\})", "°"),
        (r"°\s?([CF])\b", r"°\1"),
        (r"\\(?:times|cdot)(?![a-z])|[\u00d7\u00b7\u22c5]|(?<=[\d)%]) x (?=[\d$])", "*"),
        (r"\\div(?![a-z])", "÷"),
        (r"(?<=[\d)])\*\*(?=[-\d(])", "^"),
        ("\u2212", "-"),
        ("²", "^2"),
        ("³", "^3"),
        ("π", " pi"),
        ("√", " sqrt "),
        # Only of a lone number: "the square root of 9 + 16" has two readings.
        (r"^(?:[Tt]he )?[Ss]quare root of (\d[\d,.]*)$", r"sqrt(\1)"),
        (r"\\[dt]?(frac|binom)(?![a-z])", r"\\\1"),
        (r"\\(pi|sqrt|ln|log|exp|sin|cos|tan|gcd)(?![a-z])", r" \1"),
    )
]
_TOKEN = re.compile(
    r"""(?P<space>\s*)(?:
        (?P<number>(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|0|[1-9]\d*|(?=\.\d))
                   (?:\.\d+)?(?:[eE][-+]?\d{1,2}(?!\d))?)
      | (?P<word>[A-Za-z]+|°[CF]?)
      | (?P<symbol>\\frac|\\binom|[-+*/÷^%!()\[\]{},_$€£¥₹])
    )""",
    re.VERBOSE | re.ASCII,
)


class Token(NamedTuple):
    kind: str
    text: str
    is_spaced: bool
    """White space comes before it."""


END = Token("end", "", is_spaced=True)


def tokenize(text: str) -> list[Token]:
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    tokens, text, at = [], text.strip(), 0
    while at < len(text):
        if not ((match := _TOKEN.match(text, at)) and (kind := match.lastgroup)):
            raise DeclinedError
        tokens.append(Token(kind, match[kind], bool(match["space"])))
        at = match.end()
    return tokens
