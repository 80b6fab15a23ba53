"""Stage events, through every way of calling a model."""

import asyncio
import io
import json
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.output_parsers import StrOutputParser
from langgraph.graph import START, MessagesState, StateGraph

from langchain_throw import ThrowCallbackHandler, ThrowProgressHandler, ThrowReasoner
from langchain_throw.policies.local import LocalPolicy
from langchain_throw.search import events

STAGES = ["stage_started", "scored", "classified", "pruned", "expanded"]
NAMES = [f"throw.{name}" for name in [*STAGES, "stage_started", "scored", "selected"]]
pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")


@pytest.fixture
def forking(tiny):
    return ThrowReasoner(
        model=tiny,
        n=2,
        max_tokens=6,
        stage1_tokens=3,
        hard_threshold=0,
        k_hard=1,
        branch_factor=2,
        seed=1,
    )


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.events, self.model_runs = [], []

    def on_chat_model_start(self, serialized, messages, *, run_id, **kwargs):
        self.model_runs.append(run_id)

    def on_custom_event(self, name, data, *, run_id, **kwargs):
        self.events.append((name, data, run_id))


async def collect(stream):
    return [item async for item in stream]


async def astream_v3(model, config):
    return await collect(await model.astream_events("?", config, version="v3"))


CALLS = {
    "invoke": lambda model, config: model.invoke("?", config),
    "stream": lambda model, config: list(model.stream("?", config)),
    "batch": lambda model, config: model.batch(["?", "!"], config),
    "chain": lambda model, config: list((model | StrOutputParser()).stream("?", config)),
    "v3": lambda model, config: list(model.stream_events("?", config, version="v3")),
    "ainvoke": lambda model, config: asyncio.run(model.ainvoke("?", config)),
    "astream": lambda model, config: asyncio.run(collect(model.astream("?", config))),
    "abatch": lambda model, config: asyncio.run(model.abatch(["?", "!"], config)),
    "av2": lambda model, config: asyncio.run(collect(model.astream_events("?", config))),
    "av3": lambda model, config: asyncio.run(astream_v3(model, config)),
}


@pytest.mark.parametrize("call", CALLS)
def test_handlers_get_plain_data_under_the_models_run_id(forking, call):
    recorder = Recorder()
    CALLS[call](forking, {"callbacks": [recorder]})
    assert len(recorder.events) == len(NAMES) * (2 if "batch" in call else 1)
    for run in recorder.model_runs:
        assert [name for name, _, run_id in recorder.events if run_id == run] == NAMES
    assert all(json.loads(json.dumps(data)) == data for _, data, _ in recorder.events)


async def test_astream_events_of_a_chain_has_the_stages_and_the_text(forking):
    seen = await collect((forking | StrOutputParser()).astream_events("?"))
    assert [event["name"] for event in seen if event["event"] == "on_custom_event"] == NAMES
    chunks = [event["data"]["chunk"] for event in seen if event["event"] == "on_chat_model_stream"]
    assert "".join(chunk.text for chunk in chunks) == seen[-1]["data"]["output"]


@pytest.mark.parametrize("is_async", [False, True])
def test_langgraph_streams_the_stages_and_the_text_once(forking, is_async):
    def solve(state):
        return {"messages": forking.invoke(state["messages"])}

    async def asolve(state):
        return {"messages": await forking.ainvoke(state["messages"])}

    builder = StateGraph(MessagesState).add_node("solve", asolve if is_async else solve)
    graph = builder.add_edge(START, "solve").compile()
    stream = (graph.astream if is_async else graph.stream)(
        {"messages": "?"}, stream_mode=["custom", "messages"]
    )
    seen = asyncio.run(collect(stream)) if is_async else list(stream)
    assert [chunk["name"] for mode, chunk in seen if mode == "custom"] == NAMES
    text = "".join(chunk[0].text for mode, chunk in seen if mode == "messages")
    assert text == forking.invoke("?").text


def test_events_are_typed_and_arrive_while_the_search_runs(forking, monkeypatch):
    classified, seen, advance = threading.Event(), [], LocalPolicy.advance

    class Handler(ThrowCallbackHandler):
        def on_classified(self, event, **kwargs):
            classified.set()

        def on_expanded(self, event, **kwargs):
            seen.append(event)

    def advance_once_told(policy, limits):
        assert all(len(branch.path) == 1 for branch in limits) or classified.wait(60)
        return advance(policy, limits)

    monkeypatch.setattr(LocalPolicy, "advance", advance_once_told)
    forking.invoke("?", {"callbacks": [Handler()]})
    [event] = seen
    assert isinstance(event, events.Expanded)
    assert event.children[1].path == (*event.parent.path, 1)


def test_the_progress_handler_prints_each_decision(forking):
    file = io.StringIO()
    forking.invoke("?", {"callbacks": [ThrowProgressHandler(file)]})
    starts = [line.split()[1] for line in file.getvalue().splitlines()]
    assert starts == ["Stage", "The", "Pruned", "Forked", "Stage", "There"]


@pytest.mark.parametrize("raise_error", [False, True])
def test_a_handler_that_raises_harms_no_other_question(forking, raise_error):
    class Broken(ThrowCallbackHandler):
        def on_classified(self, event, **kwargs):
            raise RuntimeError("broken")

    broken, expected = Broken(), forking.invoke("?").text
    broken.raise_error = raise_error
    first, second = forking.batch(["?"] * 2, [{"callbacks": [broken]}, {}], return_exceptions=True)
    assert isinstance(first, RuntimeError) if raise_error else first.text == expected
    assert second.text == expected
