"""A search's events as LangChain custom events: sending them, and handlers that receive them."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TextIO
from uuid import UUID

from langchain_core.callbacks import (
    AsyncCallbackManager,
    BaseCallbackHandler,
    BaseRunManager,
    CallbackManager,
)
from langchain_core.runnables import RunnableConfig
from pydantic import TypeAdapter

from langchain_throw.display.narration import narrate
from langchain_throw.search.events import (
    Classified,
    Event,
    Expanded,
    Pruned,
    Scored,
    Selected,
    StageStarted,
    Widened,
)

_NAMES: dict[type, str] = {
    StageStarted: "throw.stage_started",
    Scored: "throw.scored",
    Classified: "throw.classified",
    Widened: "throw.widened",
    Pruned: "throw.pruned",
    Expanded: "throw.expanded",
    Selected: "throw.selected",
}
_TYPES = {name: kind for kind, name in _NAMES.items()}


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class ThrowCallbackHandler(BaseCallbackHandler):
    """Override the methods that you need. `run_id` is the reasoner's run, one for each question."""

    def on_stage_started(self, event: StageStarted, *, run_id: UUID, **kwargs: Any) -> Any:
        """Sampling begins for these branches."""

    def on_scored(self, event: Scored, *, run_id: UUID, **kwargs: Any) -> Any:
        """A stage has ended, with these scores."""

    def on_classified(self, event: Classified, *, run_id: UUID, **kwargs: Any) -> Any:
        """The indicator has called the question easy or hard."""

    def on_widened(self, event: Widened, *, run_id: UUID, **kwargs: Any) -> Any:
        """Fresh branches join the search."""

    def on_pruned(self, event: Pruned, *, run_id: UUID, **kwargs: Any) -> Any:
        """These branches were stopped."""

    def on_expanded(self, event: Expanded, *, run_id: UUID, **kwargs: Any) -> Any:
        """A branch was forked."""

    def on_selected(self, event: Selected, *, run_id: UUID, **kwargs: Any) -> Any:
        """The search has ended."""

    def on_custom_event(self, name: str, data: Any, *, run_id: UUID, **kwargs: Any) -> Any:
        if name not in _TYPES:
            return None
        method = getattr(self, name.replace("throw.", "on_"))
        return method(_adapter(_TYPES[name]).validate_python(data), run_id=run_id, **kwargs)


class ThrowProgressHandler(ThrowCallbackHandler):
    """Prints a line for each decision, by default to standard error."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._file = file

    def _print(self, event: Event, *, run_id: UUID, **kwargs: Any) -> None:
        # The end of the id tells the questions of a batch apart; its start is a time.
        line = f"[{run_id.hex[-4:]}] {narrate(event)}\n"
        print(line, end="", file=self._file or sys.stderr, flush=True)

    on_stage_started = on_classified = on_widened = on_pruned = on_expanded = _print
    on_selected = _print


class EventSender:
    """Sends under the model's own run id, which `dispatch_custom_event` cannot do."""

    def __init__(self, run: BaseRunManager) -> None:
        self._run_id = run.run_id
        self._manager: dict[str, Any] = {
            "handlers": run.handlers,
            "tags": run.tags,
            "metadata": run.metadata,
        }
        self._write_to_graph = _graph_writer()

    def send(self, event: object) -> None:
        if type(event) in _NAMES:
            CallbackManager(**self._manager).on_custom_event(*self._publish(event), self._run_id)

    async def asend(self, event: object) -> None:
        if type(event) in _NAMES:
            manager = AsyncCallbackManager(**self._manager)
            await manager.on_custom_event(*self._publish(event), self._run_id)

    def _publish(self, event: object) -> tuple[str, dict[str, Any]]:
        name = _NAMES[type(event)]
        data = _adapter(_TYPES[name]).dump_python(event, mode="json")
        self._write_to_graph({"name": name, "data": data, "run_id": str(self._run_id)})
        return name, data


def child_config(run: BaseRunManager) -> RunnableConfig:
    """For a chat model that is our policy. Its text is not the reply, so no graph may stream it."""
    manager = CallbackManager(
        list(run.inheritable_handlers),
        list(run.inheritable_handlers),
        run.run_id,
        tags=list(run.inheritable_tags),
        metadata=dict(run.inheritable_metadata),
    )
    return RunnableConfig(callbacks=manager, tags=["nostream"])


def _graph_writer() -> Callable[[Any], None]:
    """LangGraph's custom stream ignores callback events, so it is written to as well."""
    if "langgraph" in sys.modules:
        from langgraph.config import get_stream_writer

        with suppress(RuntimeError, KeyError):  # Outside a runnable, and outside a graph.
            return get_stream_writer()
    return lambda chunk: None
