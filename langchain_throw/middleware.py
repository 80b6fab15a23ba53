"""Agent middleware that lets the reasoner answer a math turn in place of the agent's model."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from langchain_throw.calculator import Calculator
from langchain_throw.errors import InputError, missing_extra
from langchain_throw.tools import HIDDEN, Reasoner
from langchain_throw.trust import needs_no_caveat

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
except ModuleNotFoundError as error:
    raise ImportError(missing_extra("MathRouterMiddleware", "agents")) from error

_REQUEST = re.compile(
    r"\b(how (many|much|far|long|old)|what(?: is|'s| are)|calculate|compute|evaluate|find|solve"
    r"|simplify)\b",
    re.IGNORECASE,
)
_QUANTITY_REQUEST = re.compile(
    r"\b(how (many|much|far|long|old)|calculate|compute)\b", re.IGNORECASE
)
# A minus or a slash without spaces is more often part of a date, a range or a name.
_FORMULA = re.compile(
    r"\d ?[+*^\u00d7\u00f7] ?[\d(]|\d [-/] [\d(]|\d[a-z] ?[-+=^]|\d% of|\\(frac|sqrt)"
)
_NUMBER = re.compile(r"(?<![\w.,/:-])\d[\d,.]*(?![\w/:-])")
_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]{0,4}(?:ber|ry|ch|il|st|[ey]))?"
)
# Numbers that say which, and not how much.
_DATE_OR_NAME = re.compile(
    rf"""\b{_MONTH}\.?\ \d+(?:\ (?:and|to)\ \d+)?(?:,\ \d{{4}})?
      | (?:\d+\ (?:and|to)\ )?\d+\ {_MONTH}\b
      | \b(?:in|between|from|since|until|and|to|for|of|vs\.?)\ (?:19|20)\d\d\b(?!\ [a-z]+s\b)
      | (?:\d+\ (?:and|to)\ )?\d+\ ?[ap]\.?m\b | \#\d+
      | \b(?:order|invoice|ticket|flight|room|account|version|page|chapter|week|id|gate|priority)s?
        \ \d+(?:\ (?:and|to)\ \d+)?\b(?!\ [a-z]+s\b)""",
    re.IGNORECASE | re.VERBOSE,
)
_PHONE_OR_RANGE = re.compile(r"[\d() ]+(?:-\d+)+|\d+/\d+")
_POINTER = re.compile(
    r"""\b(?:is|of|to|by|from|about|with|was)\ (?:that|it|those|these|them|this)\b
        (?!\ (?!times|plus|minus|divided|squared)[a-z]{4}) (?!.*:)
      | \b(?:did|have)\ (?:I|we)\b | \b(?:of|in|on|from)\ (?:my|our)\b | ^(?:and|now|then)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_ELSEWHERE = re.compile(
    r"""\b(?:the\ (?:previous|earlier|last|above)\ (?:answer|result|question|problem|message)
      | you\ (?:said|gave|found|got|mentioned|calculated)
      | attached | from\ (?:before|above|earlier)
      | (?:my|our)\ (?:calendar|inbox|records|database|spreadsheet|statement|transactions)
      | (?:today's|current|latest)\ (?:exchange\ )?(?:rates?|prices?))\b""",
    re.IGNORECASE | re.VERBOSE,
)


def looks_like_math(text: str) -> bool:
    """An expression, or a request that holds a formula or gives two numbers to work from."""
    if Calculator().answer(text):
        return not _PHONE_OR_RANGE.fullmatch(text.strip())
    if "```" in text or not _REQUEST.search(text):
        return False
    amounts = _NUMBER.findall(_DATE_OR_NAME.sub("", text))
    return bool(_FORMULA.search(text) or (_QUANTITY_REQUEST.search(text) and len(amounts) >= 2))


def stands_alone(text: str) -> bool:
    """Whether the text gives its own data, and points to no earlier turn and to no records."""
    first_sentence = re.split(r"(?<=[.?!])\s", text.strip(), maxsplit=1)[0]
    # A question that opens the message has nothing before it in the message to point to.
    points_back = _REQUEST.search(first_sentence) and _POINTER.search(first_sentence)
    return not (points_back or _ELSEWHERE.search(text))


class MathRouterMiddleware(AgentMiddleware[Any, Any, Any]):
    """Takes a turn only if the question stands alone and its answer needs no caveat."""

    def __init__(
        self, reasoner: Reasoner, is_math: Callable[[str], bool] = looks_like_math
    ) -> None:
        super().__init__()
        self._reasoner, self._is_math = reasoner, is_math

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]
    ) -> Any:
        if conversation := self._math_turn(request):
            with suppress(InputError):
                if _is_trusted(reply := self._reasoner.invoke(conversation, HIDDEN)):
                    return reply
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        if conversation := self._math_turn(request):
            with suppress(InputError):
                if _is_trusted(reply := await self._reasoner.ainvoke(conversation, HIDDEN)):
                    return reply
        return await handler(request)

    def _math_turn(self, request: ModelRequest[Any]) -> list[BaseMessage]:
        """The last message, if it is a math question that needs no other."""
        if request.response_format is not None or not request.messages:
            return []
        last = request.messages[-1]
        text = str(last.text) if isinstance(last, HumanMessage) else ""
        return [last] if text and self._is_math(text) and stands_alone(text) else []


def _is_trusted(reply: AIMessage) -> bool:
    """A fallback model's reply has had no search to check it."""
    result = reply.response_metadata.get("throw")
    return result is not None and needs_no_caveat(result)
