"""`llm=`, over a scripted chat model. Real ones are in `tests/server_tests`."""

import threading
import time

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.exceptions import ModelConnectionError
from langchain_core.messages import AIMessageChunk
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from langchain_throw import MathAnswerParser, ThrowReasoner
from langchain_throw.calculator import Calculator
from langchain_throw.calculator.checking import first_correction
from langchain_throw.errors import InputError, ServerError
from tests.agents import Scripted

KEY = "hunter2-secret"


def saying(text, **fields):
    return Scripted(reply=lambda messages, number: text, **fields)


def result_of(llm, **fields):
    return ThrowReasoner(llm=llm, **fields).invoke("Two?").response_metadata["throw"]


@pytest.mark.parametrize("chunk_size", [1, 4, 1000])
def test_a_false_value_is_corrected_and_the_model_goes_on(chunk_size):
    def reply(messages, number):
        if "7108 * 719 = 5110652" in messages[-1].text:
            assert messages[-2].text == "2 + 2 = 4\nProduct: 7108 * 719 = 5110652"
            return "\\boxed{5110652}"
        return "2 + 2 = 4\nProduct: 7108 * 719 = 5,110,000 in all\n\\boxed{5110000}"

    llm = Scripted(reply=reply, chunk_size=chunk_size)
    message = ThrowReasoner(llm=llm).invoke("Multiply.")
    assert message.text == "2 + 2 = 4\nProduct: 7108 * 719 = 5110652\n\\boxed{5110652}"
    result = message.response_metadata["throw"]
    assert result["calculations"] == [{"expression": "7108 * 719", "value": "5110652"}]
    assert (result["votes"], result["llm_calls"], len(llm.calls)) == ({"5110652": 2}, 4, 4)


@pytest.mark.parametrize(
    ("line", "is_false"),
    [
        ("10 / 3 = 3.33", None),
        ("10 / 3 ≈ 3", None),
        ("$1,200 * 2 = $2,400.", None),
        ("0.32 * 100 = 32%", None),
        ("8 / 25 = 32%", None),
        ("2^2 + 3^2 = 4 + 9 = 13", None),
        (r"\( \frac{1}{2} + \frac{1}{3} = \frac{5}{6} \)", None),
        ("3 + 2 = x + 1", None),
        ("500000 * 4 = 2 million", None),
        ("10 / 3 = 3.34", True),
        ("3 * 4 = **13** apples", True),
        (r"3 * 4 = \boxed{13}", True),
        ("16.5^2 + 7.8^2 = 262.25 + 60.84", True),
        ("0.044 / 12 = 0.0037", False),
    ],
)
def test_what_needs_correcting(line, is_false):
    correction = first_correction(Calculator(), "", line)
    assert (correction and correction.is_false) == is_false


@pytest.mark.parametrize("fields", [{}, {"hard_threshold": 0, "k_hard": 2, "branch_factor": 4}])
def test_calls_never_exceed_n_and_the_corrections(fields):
    llm = Scripted(reply=lambda messages, number: f"3 * 4 = 13\n\\boxed{{{number}}}")
    result_of(llm, n=3, max_corrections=2, **fields)
    assert len(llm.calls) == 3 * (1 + 2)


def test_with_no_corrections_a_false_value_counts_against_its_branch():
    replies = ["3 * 4 = 13\n\\boxed{13}", "3 * 4 = 12\n\\boxed{12}", "3 * 4 = 13\n\\boxed{13}"]
    llm = Scripted(reply=lambda messages, number: replies[number])
    assert result_of(llm, n=3, max_corrections=0, early_stop=False)["answer"] == "12"


def test_an_unmarked_answer_is_asked_for_once():
    llm = Scripted(reply=lambda messages, _: "\\boxed{7}" if len(messages) > 2 else "She has 7.")
    assert ThrowReasoner(llm=llm, n=1).invoke("Two?").text == "She has 7.\n\n\\boxed{7}"
    assert result_of(mute := saying("Hmm."), n=1)["answer"] is None
    assert len(mute.calls) == 2


def test_thinking_in_a_field_of_its_own_is_not_read():
    thought = AIMessageChunk("", additional_kwargs={"reasoning_content": "1 + 1 = 3\n\\boxed{3}"})
    reply = ThrowReasoner(llm=saying([thought, "\\boxed{2}"])).invoke("Two?")
    assert reply.content_blocks[0] == {"type": "reasoning", "reasoning": "1 + 1 = 3\n\\boxed{3}"}
    assert (reply.text, MathAnswerParser().invoke(reply)) == ("\\boxed{2}", "2")


def test_log_probabilities_score_the_branches():
    def reply(messages, number):
        logprobs = {"content": [{"token": "1", "logprob": -0.7 if number else -0.001}]}
        return [
            "\\boxed{",
            AIMessageChunk(str(number), response_metadata={"logprobs": logprobs}),
            "}",
        ]

    assert result_of(Scripted(reply=reply), n=2)["answer"] == "0"


def test_a_function_can_score_a_chat_models_steps():
    llm = Scripted(reply=lambda messages, number: f"One.\n\n\\boxed{{{number}}}")
    prm = lambda question, steps: [0.9 if "2" in step else 0.5 for step in steps]  # noqa: E731
    assert result_of(llm, n=3, prm=prm, early_stop=False)["answer"] == "2"


def test_pruning_closes_a_stream():
    closed = threading.Event()

    def endless():
        try:
            while True:
                yield "Hmm.\n"
                time.sleep(0.001)
        finally:
            closed.set()

    llm = Scripted(reply=lambda messages, number: endless() if number == 2 else "\\boxed{2}")
    assert result_of(llm, n=3, strategy="majority", max_tokens=10**6)["stop_reason"] == "bound"
    assert closed.wait(30)


def test_samples_differ_though_the_model_has_a_seed_and_no_temperature():
    result_of(llm := saying("\\boxed{2}", seed=1, temperature=0))
    assert len({seed for _, seed, _ in llm.calls}) == 2
    assert {temperature for *_, temperature in llm.calls} == {0.7}
    assert (llm.seed, llm.temperature) == (1, 0)


@pytest.mark.parametrize("is_async", [False, True])
async def test_its_calls_are_child_runs_with_their_usage_summed(is_async):
    tracer = RunCollectorCallbackHandler()
    reasoner = ThrowReasoner(llm=saying("\\boxed{2}")).with_config(callbacks=[tracer])
    with get_usage_metadata_callback() as usage:
        reply = await reasoner.ainvoke("Two?") if is_async else reasoner.invoke("Two?")
    [run] = tracer.traced_runs
    assert [child.name for child in run.child_runs] == ["Scripted"] * 2
    assert (reply.usage_metadata["input_tokens"], reply.usage_metadata["output_tokens"]) == (20, 14)
    assert usage.usage_metadata["inner"]["output_tokens"] == 14


def test_its_text_stays_out_of_an_agents_stream():
    agent = create_agent(ThrowReasoner(llm=saying("So \\boxed{2}")))
    chunks = agent.stream({"messages": "Two?"}, stream_mode="messages")
    assert "".join(message.text for message, _ in chunks) == "So \\boxed{2}"


def test_a_stream_that_dies_costs_only_its_branch():
    def dying():
        yield "The answer is 4"
        raise ConnectionError("reset")

    llm = Scripted(reply=lambda messages, number: "The answer is 42" if number else dying())
    result = result_of(llm)
    assert (result["votes"], result["failed"]) == ({"42": 3}, 1)


def test_a_stream_that_just_stops_or_is_cut_off_gives_no_answer():
    with pytest.raises(ServerError, match="broke off"):
        result_of(saying(["The answer is 4"], kind="openai-chat"))
    cut = AIMessageChunk("The answer is 4", response_metadata={"finish_reason": "length"})
    assert result_of(saying([cut]))["answer"] is None


def test_a_silent_model_is_an_error():
    release = threading.Event()
    with pytest.raises(ModelConnectionError, match="request_timeout"):
        result_of(Scripted(reply=lambda *_: release.wait(60) and "Late."), request_timeout=0.2)
    release.set()


def test_its_key_shows_nowhere():
    def fail(messages, number):
        raise PermissionError(f"Incorrect key {KEY}")

    reasoner = ThrowReasoner(llm=Scripted(reply=fail, api_key=KEY))
    with pytest.raises(ServerError, match=r"Incorrect key \*\*\*") as raised:
        reasoner.invoke("Two?")
    shown = [reasoner, reasoner.model_dump(), reasoner._get_llm_string(), raised.value.__context__]
    assert KEY not in repr([*shown, raised.value, reasoner.bind(llm=saying("", kind=KEY))])


def test_two_models_never_share_a_cached_reply():
    cache = InMemoryCache()
    assert [result_of(saying(f"\\boxed{{{n}}}"), cache=cache)["answer"] for n in "12"] == ["1", "2"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"strategy": "beam_search"}, "cannot continue"), ({"preset": "smol"}, "gives only text")],
)
def test_what_a_chat_model_cannot_do_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        result_of(saying(""), **fields)


def test_the_command_line_names_one(throw, monkeypatch):
    monkeypatch.setattr("langchain.chat_models.init_chat_model", lambda name: saying("\\boxed{2}"))
    code, out, _ = throw("solve", "Two?", "--llm", "some:model")
    assert (code, out.splitlines()[-1]) == (0, "Answer: 2")
