"""Read the value that follows a mark such as "The answer is": all of it, or nothing."""

import re

from langchain_throw.answers.notation import (
    parts_of,
    plain_number,
    split_units,
    tidy,
    time_of_day,
)

_SENTENCE_END = re.compile(r"(?<=[.!])[*_]*\s+(?=[A-Z])|\n")
_EXPLANATION = re.compile(r",? \(?(?:which|since|because|as shown|for all|where)\b.*")
_HEDGE = re.compile(r"^(?:approximately|about|exactly|indeed|therefore|thus|option|choice|≈) ")
_VERDICT = re.compile(r"(yes|no|true|false)(?:[,:!].*)?", re.IGNORECASE)
_CHOICE = re.compile(r"\(?([A-E])[).:](?: .*)?")
_PROPERTIES = ("odd", "even", "prime", "composite", "undefined", "none", "infinity")
_WORD = re.compile(r"(?<![\\A-Za-z])(?!sqrt|sin|cos|tan|log|ln\b|pi\b|or\b|and\b)[A-Za-z]{2,}")
_BRACED = re.compile(r"\{[^{}]*\}")
_WORKED_SUM = re.compile(r"[-+*/x\u00d7÷\d\s.,()]*\d[\s)]*=([^=]+)")
# "The park has 190 bears": a subject with no number, a verb of having, and the amount.
_SIMPLE_SENTENCE = re.compile(
    r"""(?!.*\b(?:not|no|never|if|than|either)\b)[A-Za-z' ]+\ (?:has|have|had|costs?|needs?|earns?
      |earned|pays?|paid|spends?|spent|makes?|made|takes?|took|is|are|was|were)
      (?:\ a\ total\ of)?\ (\$?\d.*?)(?:\ (?:left|in\ total|in\ all|altogether))?""",
    re.VERBOSE,
)


def stated_value(rest: str) -> str | None:
    rest = re.sub(r"^(\\\[|\$\$)\s+", r"\1", rest)
    first, *later = _SENTENCE_END.split(rest)
    is_list = later and re.match(r"\s*(?:[-*•]|\(?[a-z1-9][.)]) ", later[0]) and rest != first
    is_steps = re.match(r"1\. .*\s2\. ", rest, re.DOTALL)
    if is_list or is_steps or re.search(r"\?|\b(?:and|or),?$|,$", first):
        return None
    statement = _HEDGE.sub("", re.sub(r"\*\*+|`", "", _EXPLANATION.sub("", first)).strip(" _"))
    statement = statement.removesuffix(".").strip("\"'“”")
    if verdict := _VERDICT.fullmatch(statement) or _CHOICE.fullmatch(statement):
        return verdict[1]
    if sentence := _SIMPLE_SENTENCE.fullmatch(statement):
        return sentence[1] if _is_amount(tidy(sentence[1])) else None
    if worked := _WORKED_SUM.fullmatch(tidy(statement)):
        statement = worked[1]
    if re.search(r"[A-Za-z]{2}!$", statement):
        statement = statement.removesuffix("!")
    return statement if _is_value(tidy(statement)) else None


def _is_amount(text: str) -> bool:
    return plain_number(split_units(text)[0]) is not None


def _is_value(text: str) -> bool:
    if text.isalpha() and len(text) > 1:
        return text[0].isupper() or text in _PROPERTIES
    if time_of_day(text) or _is_amount(text):
        return True
    values = [split_units(part)[0] for part in parts_of(text)]
    has_prose = any(_WORD.search(_BRACED.sub("", value)) for value in values)
    is_whole = sum(map(text.count, "([{")) == sum(map(text.count, ")]}"))
    is_whole &= not re.search(r"[-+*/=^\\]$", text)
    return is_whole and not has_prose and any(map(str.isalnum, text))
