"""An agent's outer model, which says what it is told to."""

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage


class _ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


def scripted_model(*replies):
    return _ScriptedModel(messages=iter(replies), disable_streaming=True)


def calls_the_tool(problem):
    return AIMessage(
        "", tool_calls=[{"name": "solve_math", "args": {"problem": problem}, "id": "1"}]
    )
