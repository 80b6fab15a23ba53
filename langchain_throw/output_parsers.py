"""Reduce a solution to its final answer."""

from __future__ import annotations

from langchain_core.exceptions import OutputParserException
from langchain_core.output_parsers import BaseOutputParser
from langchain_core.outputs import ChatGeneration, Generation
from pydantic import ConfigDict

from langchain_throw.answers import extract_answer
from langchain_throw.answers.endings import ending_of


class MathAnswerParser(BaseOutputParser[str]):
    """Gives the final answer of a `ThrowReasoner`'s reply, or of any other model's.

    Raises `OutputParserException` if there is none.
    """

    model_config = ConfigDict(extra="forbid")

    @property
    def _type(self) -> str:
        return "math_answer"

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> str:
        reply = result[0]
        metadata = reply.message.response_metadata if isinstance(reply, ChatGeneration) else {}
        # The search knows what the text cannot show: whether the solution was cut off.
        if "throw" in metadata:
            return _require(metadata["throw"]["answer"], reply.text)
        if ending_of((reply.generation_info or {}) | metadata) == "length":
            raise OutputParserException(
                "The reply was cut off, so its answer may be too. Raise the model's token limit.",
                llm_output=reply.text,
            )
        return self.parse(reply.text)

    def parse(self, text: str) -> str:
        return _require(extract_answer(text), text)


def _require(answer: str | None, solution: str) -> str:
    if answer is None:
        raise OutputParserException(
            "The model reached no final answer. Check that the question is a math problem with "
            "all of its data, "
            "and raise max_tokens, timeout or token_budget if the solution was cut off.",
            llm_output=solution,
        )
    return answer
