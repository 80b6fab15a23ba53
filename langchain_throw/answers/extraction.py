"""Find the final answer that a solution states. It is never guessed from the working."""

from __future__ import annotations

import re

from langchain_throw.answers.notation import (
    MAX_ANSWER_LENGTH,
    SCALES,
    plain_number,
    tidy,
    without_units,
)

_BOX = re.compile(r"\\(?:boxed|fbox)(?![A-Za-z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_MARKER = re.compile(
    r"""\banswer(?:\ to\ [^\n.]{1,60}?)?\ (?:is|would\ be)\b
      | \banswer\*{0,2}\ ?[:=]
      | \bfinal\ answer\*{0,2}(?=\ *\n)
      | ^\#{4}(?=[ $*]*-?\d[\d,./]*[ *%]*$)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_CONCLUSION = re.compile(r"(?:Therefore|Thus|Hence|So),? (?P<statement>.+)[.!]")
_SENTENCE_END = re.compile(r"(?<=\.)\s+(?=[A-Z])|\n")
_HIGHLIGHT = re.compile(r"\*\*(.+?)\*\*|\\\((.+?)\\\)|\\\[(.+?)\\\]|\$+(\S(?:[^$]*\S)?)\$(?!\d)")
_WORD = re.compile(r"(?<![\\A-Za-z])(?!sqrt|sin|cos|tan|log|pi\b|or\b|and\b)[A-Za-z]{2,}")
_BRACED = re.compile(r"\{[^{}]*\}")
_NUMBER = re.compile(
    rf"""(?<![\w.^])-?\$?(?:
        \d{{1,2}}(?::\d\d)?\ ?[ap]\.?m\b | \d+:\d+ | (?:\d+\ )?\d+/\d+
      | \d*\\[dt]?frac\{{\d+\}}\{{\d+\}} | (?:\d+(?:,\d{{3}})*(?:\.\d+)?|\.\d+)
    )(?:\\?%|\ (?:{"|".join(SCALES)})\b)?""",
    re.IGNORECASE | re.VERBOSE,
)
_FORMULA = re.compile(r"[\\^+*<>√π]|\d[a-z]\b")
_DENIAL = re.compile(r"\b(?:not|cannot|can't|isn't|unknown|unclear|missing)\b|\?", re.I)
_PLAN = re.compile(r"\b(?:we|let|next|now|then|step)\b", re.I)


def extract_answer(solution: str) -> str | None:
    r"""The last `\boxed{...}`, or else what follows the last "the answer is" or the like.

    Failing those, a closing sentence counts if it is a "Therefore, ..." with one number, or if it
    restates the result of the last calculation. Anything else gives None.
    """
    if boxes := list(_BOX.finditer(solution)):
        return _boxed(solution[boxes[-1].end() :][:MAX_ANSWER_LENGTH])
    for marker in reversed(list(_MARKER.finditer(solution))[-2:]):
        rest = solution[marker.end() :][:MAX_ANSWER_LENGTH]
        rest = re.sub(r"^(?:[\s:]|\*\*(?=[\s:]))+", "", rest)
        rest = re.sub(r"^(\\\[|\$\$)\s+", r"\1", rest)
        if answer := _stated(_SENTENCE_END.split(rest)[0]):
            return answer
    return _concluded(solution.rstrip()[-MAX_ANSWER_LENGTH:])


def _concluded(ending: str) -> str | None:
    closing = _SENTENCE_END.split(ending)[-1].strip()
    if not closing.endswith((".", "!")) or not re.search(r"\d", closing) or _PLAN.search(closing):
        return None
    conclusion = _CONCLUSION.fullmatch(closing)
    if conclusion and (answer := _stated(conclusion["statement"])):
        return answer
    if "=" in closing or _DENIAL.search(closing):
        return None
    _, equals, after = ending.removesuffix(closing).rpartition("=")
    result = _NUMBER.match(after.strip()) if equals else None
    restated = result and tidy(result[0]) in map(tidy, _NUMBER.findall(closing))
    return tidy(result[0]) if result and restated else None


def _boxed(rest: str) -> str | None:
    if not rest.startswith("{"):
        bare = _NUMBER.match(rest)
        return tidy(bare[0]) if bare else None
    depth = 0
    for brace in _BRACE.finditer(rest):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            answer = tidy(rest[1 : brace.start()])
            number = without_units(answer)
            return (answer if plain_number(number) is None else number) or None
    return None


def _stated(sentence: str) -> str | None:
    """The one answer in a sentence; None if it denies one, or offers several."""
    if _DENIAL.search(sentence):
        return None
    whole = tidy(sentence).removesuffix("!") if sentence.count(" ") > 1 else tidy(sentence)
    if whole.lower() in ("below", "above"):
        return None
    if whole.isalpha() or not _WORD.search(_BRACED.sub("", whole)):
        is_sum = re.fullmatch(r"[-+*/x×÷\d\s.,()]*\d[\s)]*=([^=]+)", whole)  # noqa: RUF001
        answer = tidy(is_sum[1]) if is_sum else whole
        return answer if any(map(str.isalnum, answer)) else None
    highlights = [match[match.lastindex or 0] for match in _HIGHLIGHT.finditer(sentence)]
    if len(highlights) == 1:
        return _stated(highlights[0])
    result = sentence.rpartition("=")[2]
    numbers = {tidy(number) for number in _NUMBER.findall(result)}
    is_fragment = _FORMULA.search(tidy(_NUMBER.sub("0", result)))
    return numbers.pop() if len(numbers) == 1 and not is_fragment else None
