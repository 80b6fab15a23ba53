"""The math tool over the Model Context Protocol."""

from importlib.metadata import version
from itertools import count
from typing import Annotated

from langchain_core.messages import AIMessageChunk
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import BaseModel, Field

from langchain_throw.chat_models import ThrowReasoner
from langchain_throw.errors import ThrowError
from langchain_throw.search.confidence import Trust
from langchain_throw.tools import DESCRIPTION, NAME, MathProblem, report


class MathResult(BaseModel):
    answer: str | None = Field(description="Null if there is none, as when data is missing.")
    solution: str
    confidence: float = Field(description="The estimated chance that the answer is right.")
    trust: Trust
    votes: dict[str, int] = Field(description="How many solutions gave each answer.")


def create_server(reasoner: ThrowReasoner) -> MCPServer:
    """The model loads on the first call, since a host starts its servers whether used or not."""
    server = MCPServer("langchain-throw", version=version("langchain-throw"), log_level="WARNING")

    @server.tool(NAME, description=DESCRIPTION, annotations=ToolAnnotations(read_only_hint=True))
    async def solve(
        problem: Annotated[str, MathProblem.model_fields["problem"]], context: Context
    ) -> Annotated[CallToolResult, MathResult]:
        reply, steps = AIMessageChunk(content=""), count(1)
        await context.report_progress(next(steps), message="Starting")
        try:
            async for chunk in reasoner.astream(problem):
                reply += chunk
                if progress := chunk.additional_kwargs.get("reasoning_content"):
                    await context.report_progress(next(steps), message=progress.strip())
        except ThrowError as error:
            raise ToolError(str(error)) from error
        text, result = report(reply)
        return CallToolResult(
            content=[TextContent(type="text", text=text)],
            structured_content=MathResult(**result).model_dump(),
        )

    return server
