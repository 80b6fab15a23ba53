"""Agent middleware that lets the reasoner answer a math turn in place of the agent's model."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from langchain_throw.errors import InputError, missing_extra
from langchain_throw.tools import HIDDEN, Reasoner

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


def looks_like_math(text: str) -> bool:
    """A request with a formula in it, or a request for a quantity with two numbers to work from."""
    if "```" in text or not _REQUEST.search(text):
        return False
    is_word_problem = _QUANTITY_REQUEST.search(text) and len(_NUMBER.findall(text)) >= 2
    return bool(_FORMULA.search(text) or is_word_problem)


class MathRouterMiddleware(AgentMiddleware[Any, Any, Any]):
    """A turn that the reasoner refuses or leaves unanswered goes to the agent's model after all."""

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
                if _has_answer(reply := self._reasoner.invoke(conversation, HIDDEN)):
                    return reply
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        if conversation := self._math_turn(request):
            with suppress(InputError):
                if _has_answer(reply := await self._reasoner.ainvoke(conversation, HIDDEN)):
                    return reply
        return await handler(request)

    def _math_turn(self, request: ModelRequest[Any]) -> list[BaseMessage]:
        """The conversation without tool traffic, if it ends in a math question."""
        if request.response_format is not None or not request.messages:
            return []
        *history, last = request.messages
        if not (isinstance(last, HumanMessage) and self._is_math(str(last.text))):
            return []
        spoken = [m for m in history if isinstance(m, HumanMessage | AIMessage) and m.text]
        return [*(type(message)(str(message.text)) for message in spoken), last]


def _has_answer(reply: AIMessage) -> bool:
    result = reply.response_metadata.get("throw")
    return result is None or result["answer"] is not None
