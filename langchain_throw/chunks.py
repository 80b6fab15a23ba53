"""A search's reports as the chunks of a chat reply."""

from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseRunManager
from langchain_core.messages import LC_ID_PREFIX, AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic import Field

from langchain_throw.display.narration import branch_name, narrate
from langchain_throw.messages import as_reply
from langchain_throw.scheduling.jobs import Result
from langchain_throw.search import events


class LastChunk(ChatGenerationChunk):
    reply: AIMessage = Field(exclude=True)
    """The whole reply, without the progress, for a caller that did not stream."""


class Chunks:
    """Progress and thinking are reasoning, and only the winner's solution is text.

    LangChain shows `reasoning_content` as a reasoning block, while `content` stays a string.
    """

    def __init__(
        self, describe: Callable[[Result], dict[str, Any]], run: BaseRunManager, *, has_blocks: bool
    ) -> None:
        """With `has_blocks`, the content is a list, as `output_version="v1"` asks."""
        self._has_blocks = has_blocks
        # The chunks and the reply share an id, or LangGraph would stream the text twice.
        self._describe, self._id, self._text = describe, f"{LC_ID_PREFIX}-{run.run_id}", ""

    def of(self, report: events.Event | Result) -> ChatGenerationChunk | None:
        if isinstance(report, Result):
            return self._last(report)
        if isinstance(report, events.Wrote):
            self._text += report.text
            return ChatGenerationChunk(message=self._message(report.thinking, report.text))
        # Once the text has begun, further reasoning would cut it in two.
        if progress := "".join(f"{line}\n" for line in _progress(report) if not self._text):
            return ChatGenerationChunk(message=self._message(progress, ""))
        return None

    def _last(self, result: Result) -> LastChunk:
        reply, text = as_reply(self._describe(result), self._id), result.solution
        message = self._message(
            "" if self._text else result.thinking,
            # A model can turn what it has written into thinking, by closing that only afterwards.
            text.removeprefix(self._text) if text.startswith(self._text) else f"\n\n{text}",
            chunk_position="last",
            response_metadata=reply.response_metadata,
            usage_metadata=reply.usage_metadata,
        )
        return LastChunk(message=message, reply=reply)

    def _message(self, reasoning: str, text: str, **fields: Any) -> AIMessageChunk:
        if self._has_blocks:
            parts = enumerate([("reasoning", reasoning), ("text", text)])
            blocks: list[Any] = [{"type": k, k: v, "index": at} for at, (k, v) in parts if v]
            return AIMessageChunk(content=blocks, id=self._id, **fields)
        extra = {"reasoning_content": reasoning} if reasoning else {}
        return AIMessageChunk(content=text, id=self._id, additional_kwargs=extra, **fields)


def _progress(event: events.Event) -> list[str]:
    if isinstance(event, events.Advanced):
        ended = (branch for branch in event.branches if branch.status == "finished")
        return [f"Branch {branch_name(b.path)} ended after {b.tokens} tokens" for b in ended]
    return list(filter(None, [narrate(event)]))
