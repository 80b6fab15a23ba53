"""The tool, the middleware and the LlamaIndex adapter."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from llama_index.core.llms import ChatMessage, ImageBlock

from langchain_throw import create_math_tool, llama_index
from langchain_throw.errors import InputError
from langchain_throw.middleware import MathRouterMiddleware, looks_like_math, stands_alone
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.selection import HighestScore
from tests.agents import calls_the_tool, scripted_model
from tests.scripted import play, solution

BOTH_WAYS = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


def reply_from(scripts, **limits):
    result, _ = play(SampleAndSelect(len(scripts), HighestScore(), False), scripts, **limits)
    return AIMessage(result.solution, response_metadata={"throw": result.summary()})


def run(runnable, is_async, *arguments):
    return asyncio.run(runnable.ainvoke(*arguments)) if is_async else runnable.invoke(*arguments)


@pytest.mark.parametrize(
    ("scripts", "limits", "said"),
    [
        ([solution([0.9], 7)] * 5, {}, "Answer: 7\nTrust: high. Confidence 0.95 of 1. All 5"),
        ([solution([0.9], 7)] * 2, {}, "Both branches"),
        ([solution([0.9], 7)], {}, "Only one branch"),
        ([solution([0.9], 7), *[solution([0.5], 8)] * 2], {}, "The branches disagree: 1 of 3"),
        ([solution([0.9], 7)], {}, "Check it before relying on it"),
        ([solution([0.9], None)], {}, "No answer: the solver did not reach one"),
        ([solution([1] * 9, 7)], {"token_budget": 3}, "No answer: the solver ran out of tokens"),
        ([solution([1], 7), solution([1] * 9, 8)], {"token_budget": 6}, "best answer so far"),
        ([solution([1], "N/A")], {}, "data is missing"),
        ([solution([1] * 999, 7)], {}, "[...]"),
    ],
)
def test_the_tool_says_how_far_to_trust_the_answer(scripts, limits, said):
    content = create_math_tool(RunnableLambda(lambda _: reply_from(scripts, **limits))).invoke("?")
    assert said in content
    assert len(content) < 1600


def test_an_agent_streams_the_stages_but_not_the_tools_inner_text(reasoner):
    model = scripted_model(calls_the_tool("One and one?"), "Done.")
    agent = create_agent(model, [create_math_tool(reasoner)], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    chunks = list(agent.stream({"messages": "Go."}, config, stream_mode=["messages", "custom"]))
    assert [chunk[0].type for mode, chunk in chunks if mode == "messages"] == ["ai", "tool", "ai"]
    assert [chunk["name"] for mode, chunk in chunks if mode == "custom"][-1] == "throw.selected"
    stored = agent.get_state(config).values["messages"][2]
    assert stored.artifact["solution"] == reasoner.invoke("One and one?").text


@BOTH_WAYS
def test_a_bad_problem_goes_back_to_the_model_through_a_tool_node(reasoner, is_async):
    builder = StateGraph(MessagesState).add_node(ToolNode([create_math_tool(reasoner)]))
    graph = builder.add_edge(START, "tools").compile()
    message = run(graph, is_async, {"messages": [calls_the_tool(" ")]})["messages"][-1]
    assert (message.status, message.text[:21]) == ("error", "The question is empty")


@BOTH_WAYS
def test_the_middleware_routes_math_and_leaves_the_rest(reasoner, is_async):
    heard = []

    def solve(conversation):
        heard.append([message.text for message in conversation])
        return reply_from([solution([1], 4), solution([1], 4 if "2 + 2" in heard[-1][0] else 5)])

    agent = create_agent(
        scripted_model(calls_the_tool("?"), "Hello.", "I will try."),
        [create_math_tool(reasoner)],
        middleware=[MathRouterMiddleware(RunnableLambda(solve))],
        checkpointer=InMemorySaver(),
    )
    config = {"configurable": {"thread_id": "1"}}
    replies = [
        run(agent, is_async, {"messages": [HumanMessage(text)]}, config)["messages"][-1].text
        for text in ("Hi!", "What is 2 + 2?", "What is 3 + 3?")
    ]
    assert replies == ["Hello.", "The answer is 4", "I will try."]
    assert heard == [["What is 2 + 2?"], ["What is 3 + 3?"]]


@pytest.mark.parametrize(
    ("text", "is_math"),
    [
        ("Pens cost $3 each. How much do 14 pens cost?", True),
        ("What is 17*23?", True),
        ("Solve 2x + 3 = 7.", True),
        (r"Simplify \frac{6}{8}.", True),
        ("1234*5678", True),
        ("555-1234", False),
        ("How much did I spend between March 3 and March 10?", False),
        ("How many orders came in between 2019 and 2023?", False),
        ("How long is the gap between flight 212 and flight 48?", False),
        ("What is the capital of France?", False),
        ("How many tickets came in on 2024-03-15?", False),
        ("Find flights for 2 adults on 12 May.", False),
        ("What is wrong here?\n```\nx = 1 + 2\n```", False),
    ],
)
def test_what_counts_as_math(text, is_math):
    assert looks_like_math(text) == is_math


async def test_llama_index_gives_the_reasoners_solution_every_way(reasoner):
    llm, chat = llama_index.ThrowLLM(reasoner=reasoner), [ChatMessage("One and one?")]
    texts = [
        llm.complete("One and one?").text,
        llm.chat(chat).message.content,
        (await llm.acomplete("One and one?")).text,
        *(response.delta for response in llm.stream_complete("One and one?")),
        *[response.delta async for response in await llm.astream_complete("One and one?")],
    ]
    assert texts == [reasoner.invoke("One and one?").text] * 5
    assert (llm.metadata.context_window, llm.metadata.num_output) == (1024, 8)
    tool = llama_index.create_math_tool(reasoner)
    assert tool.call(problem="?").content == (await tool.acall(problem="?")).content
    assert tool.call(problem="?").content.startswith("No answer")
    with pytest.raises(InputError, match="'image'"):
        llm.chat([ChatMessage(blocks=[ImageBlock(image=b"cat")])])


@pytest.mark.parametrize(
    ("text", "is_alone"),
    [
        ("I paid $12 for 3 pens. How much is that for each?", True),
        ("What is 15% of 2,340?", True),
        ("What is that times 3 + 2?", False),
        ("What is 15% of my salary, plus 200?", False),
        ("How much did we spend on the 3 servers with 64 GB?", False),
        ("And what is 2 * 3 more?", False),
        ("Take the previous answer. What is 2 + 2 of those?", False),
    ],
)
def test_what_stands_alone(text, is_alone):
    assert stands_alone(text) == is_alone


def test_a_history_with_a_tool_call_is_read(reasoner):
    call = calls_the_tool("Three fours?")
    result = ToolMessage("12", tool_call_id=call.tool_calls[0]["id"], name="solve_math")
    history = [HumanMessage("Three fours?"), call, result, AIMessage("12"), HumanMessage("Twice?")]
    flat = [HumanMessage("Three fours?\n\nResult of solve_math: 12"), *history[-2:]]
    assert reasoner.invoke(history).text == reasoner.invoke(flat).text


def test_binding_tools_says_what_to_do_instead(reasoner):
    with pytest.raises(NotImplementedError, match="create_math_tool"):
        reasoner.bind_tools([create_math_tool(reasoner)])
