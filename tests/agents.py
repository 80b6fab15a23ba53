"""An agent's outer model, which says what it is told to."""

from typing import Any

from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic import Field, SecretStr

from langchain_throw import ThrowCallbackHandler


class _ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


def scripted_model(*replies):
    return _ScriptedModel(messages=iter(replies), disable_streaming=True)


def calls_the_tool(problem):
    return AIMessage(
        "", tool_calls=[{"name": "solve_math", "args": {"problem": problem}, "id": "1"}]
    )


class Scripted(BaseChatModel):
    """`reply` maps the messages and the call's number to text, or to chunks."""

    reply: Any
    calls: list = Field(default_factory=list)
    chunk_size: int = 5
    seed: int | None = None
    temperature: float | None = None
    api_key: SecretStr | None = None
    kind: str = "scripted"

    @property
    def _llm_type(self):
        return self.kind

    def _generate(self, *arguments, **keywords):
        raise AssertionError("Branches are streams.")

    def _stream(self, messages, stop=None, run_manager=None, **keywords):
        self.calls.append(call := (messages, self.seed, self.temperature))
        reply = self.reply(messages, next(i for i, each in enumerate(self.calls) if each is call))
        if isinstance(reply, str):
            reply = [
                reply[at : at + self.chunk_size] for at in range(0, len(reply), self.chunk_size)
            ]
            usage = {"input_tokens": 10, "output_tokens": 7, "total_tokens": 17}
            metadata = {"finish_reason": "stop", "model_name": "inner"}
            reply.append(AIMessageChunk("", usage_metadata=usage, response_metadata=metadata))
        for chunk in reply:
            message = AIMessageChunk(chunk) if isinstance(chunk, str) else chunk
            yield ChatGenerationChunk(message=message)


def reply_and_score(reasoner, question, **settings):
    """The reply, and the score of the branch that wrote it."""
    scores, handler = [], ThrowCallbackHandler()
    handler.on_selected = lambda event, **_: scores.append(event.winner.score)
    return reasoner.invoke(question, {"callbacks": [handler]}, **settings), *scores
