"""The reasoner as a tool that an agent's model can call."""

from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import StructuredTool, ToolException
from pydantic import BaseModel, Field

from langchain_throw.errors import NO_ANSWER_EXISTS, InputError
from langchain_throw.trust import explain_trust

Reasoner = Runnable[LanguageModelInput, AIMessage]
"""A `ThrowReasoner`, perhaps wrapped by `bind`, `with_retry` or the like."""

NAME = "solve_math"
DESCRIPTION = (
    "Solve one math problem with a local reasoning model. Returns the answer, the working, and "
    "how far to trust them."
)
HIDDEN = RunnableConfig(tags=["nostream"])
"""Keeps the reasoner's own text out of LangGraph's stream of messages."""

_SOLUTION_CHARACTERS = 1200


class MathProblem(BaseModel):
    problem: str = Field(
        description="The whole problem in the user's own words, with every number and condition, "
        "and how to round the answer. The solver sees no more."
    )


def create_math_tool(
    reasoner: Reasoner, *, name: str = NAME, description: str = DESCRIPTION
) -> StructuredTool:
    """The tool's content is for the calling model; its artifact is the result as plain JSON."""

    # A bad problem is the calling model's to fix, so it is told, and the agent goes on.
    def solve(problem: str) -> tuple[str, dict[str, Any]]:
        try:
            return report(reasoner.invoke(problem, HIDDEN))
        except InputError as error:
            raise ToolException(str(error)) from error

    async def asolve(problem: str) -> tuple[str, dict[str, Any]]:
        try:
            return report(await reasoner.ainvoke(problem, HIDDEN))
        except InputError as error:
            raise ToolException(str(error)) from error

    return StructuredTool(
        name=name,
        description=description,
        args_schema=MathProblem,
        func=solve,
        coroutine=asolve,
        response_format="content_and_artifact",
        handle_tool_error=True,
    )


def report(reply: AIMessage) -> tuple[str, dict[str, Any]]:
    """What to tell the calling model, and the result for the application."""
    solution = str(reply.text)
    if (result := reply.response_metadata.get("throw")) is None:
        content = f"A fallback model replied, and no search checked this:\n{_shortened(solution)}"
        return content, {"solution": solution}
    artifact = result | {"solution": solution}
    limit = {"timeout": "time", "token_budget": "tokens"}.get(result["stop_reason"])
    if result["answer"] is None and result.get("declined"):
        return f"No answer. {NO_ANSWER_EXISTS} It said:\n{_shortened(solution)}", artifact
    if result["answer"] is None:
        cause = f"ran out of {limit}" if limit else "did not reach one"
        return f"No answer: the solver {cause}. Say so, or solve the problem another way.", artifact
    lines = [f"Answer: {result['answer']}", f"Trust: {explain_trust(result)}"]
    if limit:
        lines.append(f"The search ran out of {limit}, so this is only the best answer so far.")
    return "\n".join([*lines, f"Solution:\n{_shortened(solution)}"]), artifact


def _shortened(solution: str) -> str:
    if len(solution) <= _SOLUTION_CHARACTERS:
        return solution
    half = _SOLUTION_CHARACTERS // 2
    return f"{solution[:half]}\n[...]\n{solution[-half:]}"
