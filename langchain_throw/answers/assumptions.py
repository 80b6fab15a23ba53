"""An answer that rests on a made-up value or problem is no answer to what was asked."""

import re

from langchain_throw.answers.extraction import DECLINED, marked_answer
from langchain_throw.answers.thinking import split_thinking

# Lengths are left out: geometry assumes them without loss of generality, and so are 1 and 100.
_ASSUMED = re.compile(
    r"""\b(?:assum\w+|suppos\w+|let's\ say|typical\w*)\b[^.\n]{0,40}?
        \b(?:speed|pace|prices?|costs?|rate|wage|salary)\b[^.\n\d=]{0,25}
        (?P<number>\d+(?:[.,]\d+)*)(?![\da-z]|[.,]\d|\ [-+*/])""",
    re.IGNORECASE | re.VERBOSE,
)
# Shown worked examples, a model may reply to a greeting with one more, and solve it.
_PLEASANTRY = re.compile(
    r"""(?:(?:hi|hello|hey|there|again|good|morning|afternoon|evening|night|how\ are\ you|today
      |what'?s\ up|thanks?|you|so|very|much|please|ok|okay|bye|goodbye|hola|gracias|bonjour|salut
      |merci|hallo|danke|guten|tag|ciao|grazie|olá|привет|你好|谢谢|こんにちは)\b\W*)+""",
    re.IGNORECASE | re.VERBOSE,
)
_MAX_PLEASANTRY = 60
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def answer_to(question: str, solution: str) -> str | None:
    """The solution's marked answer, or DECLINED if it made up a value or the whole problem."""
    if len(question) < _MAX_PLEASANTRY and _PLEASANTRY.fullmatch(question.lstrip("¡¿")):
        return DECLINED
    assumed = {each["number"] for each in _ASSUMED.finditer(split_thinking(solution)[1])}
    if assumed and assumed - {"0", "1", "100", *_NUMBER.findall(question)}:
        return DECLINED
    return marked_answer(solution)
