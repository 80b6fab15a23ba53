"""`stream` and `astream`: progress as it happens, and only the winner's text."""

import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.caches import InMemoryCache

from langchain_throw import MathAnswerParser, ThrowReasoner
from langchain_throw.search.baselines import SampleAndSelect
from langchain_throw.search.events import Wrote
from langchain_throw.search.selection import Vote
from tests.agents import Scripted
from tests.scripted import of_kind, play, solution, tokens_of
from tests.serving import until
from tests.unit_tests.test_events import collect
from tests.unit_tests.test_search_properties import SEEDS, RandomScripts, strategies

STREAMS = pytest.mark.parametrize(
    "stream",
    [
        lambda model: list(model.stream("How many?")),
        lambda model: asyncio.run(collect(model.astream("How many?"))),
    ],
    ids=["stream", "astream"],
)


def reasoning_of(chunks):
    blocks = (block for chunk in chunks for block in chunk.content_blocks)
    return "".join(block["reasoning"] for block in blocks if block["type"] == "reasoning")


def first_one_loses(messages, number):
    return "A slip.\n\\boxed{4}" if number == 0 else "<think>Hmm.</think>Count.\n\\boxed{5}"


@STREAMS
def test_progress_is_reasoning_and_the_text_is_the_winners(stream):
    chunks = stream(ThrowReasoner(llm=Scripted(reply=first_one_loses)))
    assert "".join(chunk.content for chunk in chunks) == "Count.\n\\boxed{5}"
    assert "Widened to 4" in reasoning_of(chunks[:-1])
    assert reasoning_of(chunks[-1:]) == "Hmm."
    assert "slip" not in repr(chunks)
    whole = sum(chunks[1:], chunks[0])
    assert (whole.response_metadata["throw"]["answer"], whole.chunk_position) == ("5", "last")
    assert whole.usage_metadata["output_tokens"] == 4 * 7


def test_output_version_v1_puts_the_blocks_in_the_content():
    first, *rest = ThrowReasoner(llm=Scripted(reply=first_one_loses), output_version="v1").stream(
        "?"
    )
    reasoning, text = sum(rest, first).content
    assert (reasoning["reasoning"][:7], text["text"]) == ("Stage 1", "Count.\n\\boxed{5}")


@STREAMS
def test_a_parser_and_a_cache_work_on_a_stream(stream):
    llm = Scripted(reply=first_one_loses)
    chain = ThrowReasoner(llm=llm, cache=InMemoryCache()) | MathAnswerParser(as_type=int)
    assert stream(chain) == stream(chain) == [5]
    assert len(llm.calls) == 4


@STREAMS
def test_an_error_reaches_the_reader(stream):
    with pytest.raises(ValueError, match="no setting"):
        stream(ThrowReasoner().bind(sead=1))


@pytest.mark.parametrize("is_async", [False, True])
def test_progress_comes_first_and_leaving_stops_the_search(is_async):
    closed = threading.Event()

    def endless(messages, number):
        try:
            while True:
                yield "more "
                closed.wait(0.01)
        finally:
            closed.set()

    async def leave(stream):
        first = await anext(stream)
        await asyncio.to_thread(until, lambda: llm.calls)
        await stream.aclose()
        return first

    reasoner = ThrowReasoner(llm=(llm := Scripted(reply=endless)), n=1, max_tokens=10**6)
    if is_async:
        first = asyncio.run(leave(reasoner.astream("How many?")))
    else:
        first = next(stream := reasoner.stream("How many?"))
        until(lambda: llm.calls)
        stream.close()
    assert reasoning_of([first]) == "Stage 1: sampling branch 1\n"
    assert closed.wait(30)


def test_a_lone_branch_streams_step_by_step_without_its_thinking_or_our_request():
    steps = ["<think>\n", "Hmm.\n", "</think>\n", "One.\n", "Two.\n\n"]
    steps += ["The final answer (N/A if there is none) is \\boxed{\n", "2}"]
    script = tokens_of([(text, 2, 1.0) for text in steps])
    result, events = play(SampleAndSelect(1, Vote(False)), [script], reports_text=True)
    assert of_kind(Wrote, events) == [Wrote("Hmm.", "One."), Wrote("", "\nTwo.")]
    assert result.solution.startswith("One.\nTwo.\n\nThe final answer is")


def test_no_text_is_given_while_a_rival_could_win():
    scripts = [solution([1] * 3, 4), solution([1] * 5, 5)]
    _, events = play(SampleAndSelect(2, Vote(False)), scripts, reports_text=True)
    assert not of_kind(Wrote, events)


@settings(max_examples=400)
@given(strategy=strategies(), seed=SEEDS, budget=st.integers(8, 60) | st.just(float("inf")))
def test_early_text_is_always_the_start_of_the_reply(strategy, seed, budget):
    result, events = play(strategy, RandomScripts(seed), token_budget=budget, reports_text=True)
    assert result.solution.startswith("".join(event.text for event in of_kind(Wrote, events)))


@STREAMS
def test_the_chunks_of_a_real_runtime_join_to_the_reply(stream, reasoner):
    lone = reasoner.bind(n=1, max_tokens=40)
    assert "".join(chunk.text for chunk in stream(lone)) == lone.invoke("How many?").text
