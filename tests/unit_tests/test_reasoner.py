"""The LangChain layer, on a tiny random checkpoint."""

import asyncio
import copy
import json
import os
import re
import subprocess
import sys
import weakref

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import (
    ContextOverflowError,
    ModelError,
    ModelInvalidRequestError,
    ModelNotFoundError,
    OutputParserException,
)
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.runnables import ConfigurableField

from langchain_throw import MathAnswerParser, ThrowReasoner
from langchain_throw.config.options import Options
from langchain_throw.errors import InputError, ModelLoadError
from langchain_throw.runtime.checkpoints import Checkpoint
from tests.checkpoints import save_tiny_checkpoint


@pytest.fixture
def _weights_must_not_load(monkeypatch):
    monkeypatch.setattr(Checkpoint, "load_model", lambda self: pytest.fail("loaded the weights"))


def test_the_reply_reports_the_search_and_its_tokens(reasoner, tiny):
    reply = reasoner.invoke("One and one?")
    metadata = reply.response_metadata["throw"]
    assert json.loads(json.dumps(metadata)) == metadata
    assert (metadata["model"], metadata["prm"], metadata["seed"]) == (tiny, "confidence", 1)
    assert reply.usage_metadata == {
        "input_tokens": metadata["prompt_tokens"],
        "output_tokens": 3 * 8,
        "total_tokens": metadata["prompt_tokens"] + 3 * 8,
        "output_token_details": {"reasoning": 2 * 8},
    }


def test_every_entry_point_gives_the_seeded_solution(reasoner):
    solution = reasoner.invoke("One and one?").text
    assert asyncio.run(reasoner.ainvoke("One and one?")).text == solution
    assert [reply.text for reply in reasoner.batch(["One and one?"] * 3)] == [solution] * 3
    assert "".join(chunk.text for chunk in reasoner.stream("One and one?")) == solution
    assert reasoner.invoke("One and one?", seed=2).text != solution


def test_an_unseeded_call_reports_a_seed_that_repeats_it(reasoner):
    reply = reasoner.invoke("One and one?", seed=None)
    assert (
        reasoner.invoke("One and one?", seed=reply.response_metadata["throw"]["seed"]).text
        == reply.text
    )


def test_reasoners_with_other_settings_do_not_share_cached_replies(tiny):
    cache = InMemoryCache()
    for limit in (2, 3):
        reply = ThrowReasoner(model=tiny, n=1, max_tokens=limit, seed=1, cache=cache).invoke("?")
        assert reply.usage_metadata["output_tokens"] == limit


def test_the_cache_key_covers_every_setting_but_the_api_key(tiny):
    key = ThrowReasoner(model=tiny)._get_llm_string(api_key="hunter2")
    assert {name for name in Options.model_fields if f"('{name}', " not in key} == {"api_key"}
    assert "hunter2" not in key
    keys = {ThrowReasoner(model=tiny, prm=lambda *_: [1])._get_llm_string() for _ in range(3)}
    assert len(keys) == 3


def test_a_stop_sequence_ends_the_solution_before_it_even_across_tokens(reasoner):
    whole = reasoner.invoke("One and one?", n=1, max_tokens=80).text
    stop = re.findall(r"[!-~]{2}", whole[5:])[0]
    reply = reasoner.invoke("One and one?", n=1, max_tokens=80, stop=["never", stop])
    assert reply.text == whole[: whole.index(stop)].strip()
    assert reply.response_metadata["finish_reason"] == "stop"
    almost = reasoner.bind(stop=stop + "never")
    assert almost.invoke("One and one?", n=1, max_tokens=80).text == whole


def test_overrides_for_one_call_reload_nothing_and_close_frees_the_weights(tmp_path, monkeypatch):
    loads, load_model = [], Checkpoint.load_model

    def counted(checkpoint, **options):
        loads.append(weakref.ref(model := load_model(checkpoint, **options)))
        return model

    monkeypatch.setattr(Checkpoint, "load_model", counted)
    fields = {"model": save_tiny_checkpoint(tmp_path), "n": 1, "max_tokens": 2}
    with ThrowReasoner(**fields) as reasoner:
        configurable = reasoner.configurable_fields(n=ConfigurableField("n"))
        for n in (2, 3):
            reply = configurable.invoke("?", {"configurable": {"n": n}})
            assert reply.usage_metadata["output_tokens"] == 2 * n
        assert reasoner.bind(max_tokens=5).invoke("?").usage_metadata["output_tokens"] == 5
        with ThrowReasoner(**fields) as other:
            other.invoke("?")
        assert len(loads) == 1
        assert loads[0]() is not None
        assert copy.deepcopy(reasoner) == reasoner
    assert loads[0]() is None
    reasoner.invoke("?")
    assert len(loads) == 2


def test_tokens_are_counted_as_the_policy_reads_them(reasoner):
    chat = [SystemMessage("Be brief."), HumanMessage("2+2?"), AIMessage("4"), HumanMessage("+1?")]
    assert reasoner.get_num_tokens("héllo") == 6
    prompt_tokens = reasoner.invoke(chat).usage_metadata["input_tokens"]
    assert reasoner.get_num_tokens_from_messages(chat) == prompt_tokens
    assert prompt_tokens > reasoner.get_num_tokens_from_messages(chat[-1:])


def test_retries_and_fallbacks_see_langchains_errors(reasoner, tmp_path):
    broken = ThrowReasoner(model=str(tmp_path))
    fallback = broken.with_fallbacks([reasoner], exceptions_to_handle=(ModelNotFoundError,))
    assert fallback.invoke("One and one?").text == reasoner.invoke("One and one?").text
    scores = iter([float("nan")])
    flaky = reasoner.bind(n=1, prm=lambda _, steps: [next(scores, 1.0) for _ in steps])
    retried = flaky.with_retry(retry_if_exception_type=(ModelError,), wait_exponential_jitter=False)
    assert retried.invoke("One and one?").text == reasoner.invoke("One and one?", n=1).text


def test_no_answer_is_reported_and_never_made_up(reasoner):
    reply = reasoner.invoke("One and one?")
    metadata = reply.response_metadata["throw"]
    assert (metadata["answer"], metadata["stop_reason"]) == (None, "no_answer")
    reply.content = "Cut off in mid-number: The answer is 12"
    with pytest.raises(OutputParserException, match="raise max_tokens"):
        MathAnswerParser().invoke(reply)


def test_the_parser_reads_other_models_too():
    assert MathAnswerParser().invoke(AIMessage(r"So \boxed{7}.")) == "7"
    assert MathAnswerParser().invoke("The answer is 1,250.") == "1250"
    with pytest.raises(OutputParserException):
        MathAnswerParser().invoke("Hello!")


@pytest.mark.usefixtures("_weights_must_not_load")
@pytest.mark.parametrize(
    ("question", "fields", "error", "message"),
    [
        ("", {}, InputError, "question is empty"),
        (" \n", {}, InputError, "question is empty"),
        ([("system", "Be brief.")], {}, InputError, "question is empty"),
        ("\ud800", {}, InputError, "not valid text"),
        (
            [HumanMessage([{"type": "image", "url": "cat.png"}])],
            {},
            ModelInvalidRequestError,
            "'image'",
        ),
        ("x" * 2000, {}, ContextOverflowError, r"too long: 2,\d+ tokens.*Shorten"),
        ("x" * 10**7, {}, ContextOverflowError, "too long: 10,000,"),
        ("One and one?", {"sed": 1}, ValueError, "Did you mean 'seed'"),
        ("One and one?", {"device": "gpu"}, InputError, "no device 'gpu'"),
        ("One and one?", {"prm": "missing.safetensors"}, ModelLoadError, "not a PRM head"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_input_is_refused_before_the_weights_load(reasoner, question, fields, error, message):
    with pytest.raises(error, match=message):
        reasoner.invoke(question, **fields)


def test_a_solution_ends_with_the_context(reasoner):
    reply = reasoner.invoke("x" * 780, max_tokens=5000, n=1, temperature=0)
    assert reply.usage_metadata["total_tokens"] == 1024
    assert reply.response_metadata["finish_reason"] == "length"


def test_a_model_that_cannot_be_downloaded_names_the_remedy():
    code = "from langchain_throw import *; ThrowReasoner(model='nobody/nothing').invoke('Two?')"
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    run = subprocess.run([sys.executable, "-c", code], env=offline, capture_output=True, text=True)
    assert (
        "ModelLoadError: 'nobody/nothing' is not a folder, and cannot be downloaded" in run.stderr
    )
    assert "Check the name and the connection" in run.stderr


def test_importing_constructing_and_help_load_no_torch():
    code = """
import sys
from langchain_throw import MathAnswerParser, ThrowReasoner
from langchain_throw.cli.main import app
ThrowReasoner() | MathAnswerParser()
for command in ([], ["solve"], ["eval"], ["replay"], ["tune"], ["fit-prm"], ["check-prm"]):
    app([*command, "--help"], standalone_mode=False)
sys.exit(", ".join({"torch", "transformers", "sympy"} & set(sys.modules)) or 0)
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize(
    "ending",
    [{"finish_reason": "length"}, {"done_reason": "length"}, {"stop_reason": "max_tokens"}],
)
def test_the_parser_refuses_a_reply_that_was_cut_off(ending):
    with pytest.raises(OutputParserException, match="cut off"):
        MathAnswerParser().invoke(AIMessage("The answer is 12", response_metadata=ending))


def test_the_parser_refuses_an_unknown_argument():
    with pytest.raises(ValueError, match="as_typ"):
        MathAnswerParser(as_typ=float)


def test_an_expression_is_answered_with_no_model():
    code = """
import sys
from langchain_throw import MathAnswerParser, ThrowReasoner, create_math_tool
reasoner = ThrowReasoner(model="nobody/nothing")
print(*(reasoner | MathAnswerParser()).batch(["7108*719", "17.5% of 2,340 = ?", "1/2 + 1/3"]))
print(create_math_tool(reasoner).invoke("2^10").splitlines()[1][:11])
print("Calculator: 6 * 7 = 42" in reasoner.draw_search("6 * 7").html, "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.splitlines() == ["5110652 409.5 5/6", "Trust: high", "True False"]


@pytest.mark.parametrize(
    ("question", "fields"),
    [
        ("1/0", {}),
        ("9^9^9^9", {}),
        ('__import__("os")', {}),
        ("6 * 7", {"calculator": False}),
        ([("system", "Work in base 8."), ("user", "6 * 7")], {}),
    ],
)
def test_what_the_calculator_declines_goes_to_the_model(reasoner, question, fields):
    assert reasoner.invoke(question, **fields).response_metadata["throw"]["backend"] != "calculator"
