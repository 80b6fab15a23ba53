"""Reduce a solution to its final answer."""

from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.output_parsers import BaseOutputParser
from langchain_core.outputs import ChatGeneration, Generation
from pydantic import ConfigDict, field_validator

from langchain_throw.answers import extract_answer
from langchain_throw.answers.endings import ending_of
from langchain_throw.answers.numbers import TYPES, Value, as_value
from langchain_throw.errors import InputError


class MathAnswerParser(BaseOutputParser[Any]):
    """Gives the final answer of a `ThrowReasoner`'s reply, or of any other model's.

    Raises `OutputParserException` if there is none, or if it is not of the type asked for.
    """

    model_config = ConfigDict(extra="forbid")

    as_type: type[Value] = str
    """`str`, `int`, `float`, `Fraction` or `Decimal`."""

    @field_validator("as_type", mode="plain")
    @classmethod
    def _refuse_other_types(cls, kind: Any) -> Any:
        if kind not in TYPES:
            raise InputError(f"as_type must be str, int, float, Fraction or Decimal, not {kind!r}.")
        return kind

    @property
    def OutputType(self) -> type[Value]:
        return self.as_type

    @property
    def _type(self) -> str:
        return "math_answer"

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> Any:
        reply = result[0]
        metadata = reply.message.response_metadata if isinstance(reply, ChatGeneration) else {}
        # The search knows what the text cannot show: whether the solution was cut off.
        if "throw" in metadata:
            return self._typed(metadata["throw"]["answer"], reply.text)
        if ending_of((reply.generation_info or {}) | metadata) == "length":
            raise OutputParserException(
                "The reply was cut off, so its answer may be too. Raise the model's token limit.",
                llm_output=reply.text,
            )
        return self.parse(reply.text)

    def parse(self, text: str) -> Any:
        return self._typed(extract_answer(text), text)

    def _typed(self, answer: str | None, solution: str) -> Value:
        answer = _require(answer, solution)
        try:
            return as_value(answer, self.as_type)
        except ValueError as error:
            raise OutputParserException(f"The answer {error}.", llm_output=solution) from None


def _require(answer: str | None, solution: str) -> str:
    if answer is None:
        raise OutputParserException(
            "The model reached no final answer. Check that the question is a math problem with "
            "all of its data, and raise max_tokens, timeout or token_budget if the solution was "
            "cut off.",
            llm_output=solution,
        )
    return answer
