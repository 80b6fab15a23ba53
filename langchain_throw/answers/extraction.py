"""Find the final answer that a solution marks as such. It is never guessed from the prose."""

import json
import re
from contextlib import suppress

from langchain_throw.answers.notation import MAX_ANSWER_LENGTH, plain_number, split_units, tidy
from langchain_throw.answers.statements import stated_value
from langchain_throw.answers.thinking import split_thinking

ANSWER_REQUEST = "\n\nThe final answer (N/A if there is none) is \\boxed{"
"""What we write when a solution ends with no marked answer, for the model to complete."""
DECLINED = "N/A"
"""What a model marks as its answer to say that there is none."""

_DECLINES = re.compile(
    r"""n/?a\b.*|unknown|unanswerable|undetermined|\?+|no\ (?:answer|problem|question)\b.*
      | (?:not\ enough|insufficient|missing|incomplete|(?:need\ )?more)\ (?:data|info\w*)\b.*
      | (?:it\ )?(?:cannot|can't|can\ not)\ (?:be\ )?(?:determine|answer|solve|calculate).*""",
    re.IGNORECASE | re.VERBOSE,
)
_CONTROL_TAG = re.compile(r"<\|[\w ]{1,30}\|>|</s>|<end_of_turn>")
_FENCE = re.compile(r"\A```\w*|```\Z")
_BOX = re.compile(r"\\(?:boxed|fbox)(?![A-Za-z])\s*")
_BARE_BOX = re.compile(r"-?\d+(?:\.\d+)?(?=[$\s]|\.?\Z)")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_MARKER = re.compile(
    r"""\banswers?(?:\ to\ [^\n.]{1,60}?)?\ (?:is|are|would\ be)\b
      | \banswers?[*_]{0,3}\ ?[:=]
      | \bfinal\ answer\*{0,3}(?=\ *\n)
      | ^(?-i:A):(?=[^\n]*\Z)(?<![^\n]A:)
      | ^\#{4}(?=[ $*]*-?\d[\d,./]*[ *%]*$)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_REMARK = re.compile(
    r"""(?:(?:therefore|indeed|also|already|now)\ )?(?:correct|right|valid|reasonable|consistent
      |verified|confirmed|unique|exact|accurate|rounded|expressed|given|written|shown|stated
      |boxed|based|simplified|above|in\ [a-z]+)\b(?![^\n]*[:=])(?!\ \$?[-\d])""",
    re.IGNORECASE | re.VERBOSE,
)
_RETRACTION = re.compile(r"\b(?:wait|wrong|mistake|incorrect|actually|oops|correction)\b", re.I)
_FINALITY = re.compile(r"\b(?:final answers?|the answers? (?:is|are))\b", re.IGNORECASE)
# Between the parts of one answer there is at most a label, and no further reasoning.
_REASONING = re.compile(r"\d\s*[-+*/=]|\b(?:so|then|thus|therefore|hence|step|not|but)\b", re.I)
_DECIMAL_COMMA = re.compile(r"(-?\d+),(?:\d\d?|\d{4,})(?![\d,.])")
_MAX_LABEL = 80
_MAX_BOXES = 50


def extract_answer(solution: str) -> str | None:
    r"""The answer in `\boxed{...}`, after "the answer is" or the like, in answer tags or in JSON.

    Thinking is not read, a number comes without its unit, and what is not sure gives None.
    """
    marked = marked_answer(solution)
    return None if marked in (None, DECLINED) else bare_answer(marked or "")


def marked_answer(solution: str) -> str | None:
    """The answer with any unit, or DECLINED if the model says that there is none."""
    reply = _CONTROL_TAG.sub("", split_thinking(solution)[1]).strip()
    if not (answer := _marked(reply)):
        return None
    return DECLINED if _DECLINES.fullmatch(tidy(answer)) else _with_decimal_point(answer, reply)


def without_request(reply: str, has_answer: bool) -> str:
    """For a reader: our request as a plain closing line, or left out if it brought no answer."""
    before, request, after = reply.rpartition(ANSWER_REQUEST.lstrip())
    if not request:
        return reply
    return f"{before}The final answer is \\boxed{{{after}" if has_answer else before


def bare_answer(marked: str) -> str:
    value, _ = split_units(answer := tidy(marked))
    return answer if plain_number(value) is None else value


def box_end(rest: str) -> int | None:
    """Where the brace that the text starts with is closed."""
    depth = 0
    for brace in _BRACE.finditer(rest):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    return None


def _with_decimal_point(answer: str, reply: str) -> str:
    """The text "136,8" may be a list of two. It is one number if a calculation gave it."""
    if number := _DECIMAL_COMMA.match(tidy(answer)):
        result = rf"[-+*/:\u00d7÷][^=\n]{{1,80}}[=≈] ?\$?{number[1]}[.,]\d"
        if re.search(result, reply):
            return tidy(answer).replace(",", ".", 1)
    return answer


def _marked(reply: str) -> str | None:
    if (field := _json_answer(reply)) is not None:
        return _prose_answer(f"Answer: {field}")
    before, has_end, _ = reply.rpartition("</answer>")
    if has_end and "<answer>" in before:
        inside = before.rpartition("<answer>")[2].strip()
        return _prose_answer(inside) or _prose_answer(f"Answer: {inside}")
    return _prose_answer(reply)


def _json_answer(reply: str) -> object:
    with suppress(ValueError, RecursionError, AttributeError):
        parsed = json.loads(_FENCE.sub("", reply), parse_float=str, parse_int=str)
        fields = {re.sub("[ _]", "", name).lower(): value for name, value in parsed.items()}
        value = fields.get("finalanswer", fields.get("answer"))
        if isinstance(value, list):
            return ", ".join(map(str, value))
        # One backslash in JSON turns \frac into a form feed.
        return "" if value is None or re.search("[\b\f\t\r]", str(value)) else value
    return None


def _prose_answer(reply: str) -> str | None:
    boxes = _boxes(reply)
    since = boxes[-1][1] if boxes else 0
    if retractions := list(_RETRACTION.finditer(reply, since)):
        since = retractions[-1].end()
    elif boxes:
        return _joined(reply, boxes)
    for marker in reversed(list(_MARKER.finditer(reply, since))[-3:]):
        rest = re.sub(r"^(?:[\s:]|[*_]+(?=[\s:]))+", "", reply[marker.end() :][:MAX_ANSWER_LENGTH])
        if not _REMARK.match(rest):
            value = DECLINED if _DECLINES.fullmatch(tidy(rest)) else stated_value(rest)
            return None if value and _BOX.search(value) else value  # That box holds nothing.
    is_lone_number = len(reply) < _MAX_LABEL and plain_number(tidy(reply)) is not None
    return reply if is_lone_number else None


def _boxes(reply: str) -> list[tuple[int, int, str | None]]:
    """The start, end and content of each box that is not empty. One left open holds None."""
    boxes: list[tuple[int, int, str | None]] = []
    for box in list(_BOX.finditer(reply))[-_MAX_BOXES:]:
        if boxes and box.start() < boxes[-1][1]:
            boxes.pop()  # Of nested boxes, the inner one holds the answer.
        rest = reply[box.end() : box.end() + MAX_ANSWER_LENGTH]
        if bare := _BARE_BOX.match(rest):
            boxes.append((box.start(), box.end() + bare.end(), bare[0]))
        elif rest.startswith("{") and (end := box_end(rest)):
            if tidy(rest[1:end]).strip(". "):
                boxes.append((box.start(), box.end() + end + 1, rest[1:end].strip()))
        elif rest.startswith("{") or not rest:
            boxes.append((box.start(), box.end() + len(rest), None))
    return boxes


def _joined(reply: str, boxes: list[tuple[int, int, str | None]]) -> str | None:
    """The last box, with those before it that are parts of the same answer."""
    *earlier, (start, _, last) = boxes
    if last is None:
        return None
    parts, is_adjacent = [last], True
    for box_start, end, content in reversed(earlier):
        gap, start = reply[end:start], box_start
        if _RETRACTION.search(gap) or _FINALITY.search(gap):
            break
        is_adjacent &= len(gap) <= _MAX_LABEL and not _REASONING.search(gap)
        if content is not None and tidy(content) not in map(tidy, parts):
            if not is_adjacent:  # It may be a step on the way, or another part of the answer.
                return None
            parts.insert(0, content)
    return last if len(parts) == 1 else ", ".join(map(tidy, parts))
