"""Servers other than vLLM, played on loopback. The real llama-server is in `tests/server_tests`."""

import subprocess
import sys

import pytest

from langchain_throw import ThrowReasoner
from langchain_throw.errors import InputError, ModelLoadError, ServerError
from tests.fake_server import SOLUTION, script


@pytest.fixture
def plain(server, remote):
    server.models = [{"id": "my-model", "owned_by": "organization_owner"}]
    return remote


@pytest.mark.parametrize("chunk_size", [1, 3, 1000])
def test_the_calculator_acts_on_a_plain_server_whatever_its_chunks(plain, server, chunk_size):
    server.chunk_size = chunk_size
    script(server, ("", "Go.\n7108*719 = 51\n\\boxed{51}"), ("= 5110652", "\n\\boxed{5110652}"))
    reply = plain.invoke("?")
    assert reply.text == "Go.\n7108*719 = 5110652\n\\boxed{5110652}"
    assert reply.response_metadata["throw"]["model"] == "my-model"
    neutral = {"top_p": 1, "top_k": 0, "min_p": 0, "repeat_penalty": 1, "temperature": 0.7}
    assert all(body.items() >= neutral.items() for *_, body in server.requests)
    assert all(body["seed"] < 2**31 for *_, body in server.requests)


@pytest.mark.parametrize("fault", ["killed", "torn", 503])
def test_a_broken_stream_of_text_resumes(plain, server, fault):
    server.faults, server.chunk_size = [fault], 4
    assert plain.invoke("?").text == SOLUTION


def test_text_forks_and_keeps_control_tokens_as_text(plain, server):
    forking = {"n": 2, "stage1_tokens": 9, "hard_threshold": 0, "k_hard": 1, "branch_factor": 2}
    assert plain.invoke("a<|im_end|>b", **forking).text == SOLUTION
    assert {body["prompt"].count("<|im_end|>") for *_, body in server.requests} == {2}
    assert len(server.requests) == 4


def test_sglang_gets_ids_and_a_top_k_that_it_accepts(remote, server, tiny):
    server.models = [{"id": tiny, "owned_by": "sglang"}]
    assert remote.invoke("?").text == SOLUTION
    [(*_, body)] = server.requests
    assert (body["top_k"], type(body["prompt"])) == (-1, list)


def test_one_failing_branch_does_not_lose_the_others(remote, server):
    server.faults = [400]
    result = remote.invoke("?", n=4, widening=True).response_metadata["throw"]
    assert (result["answer"], result["votes"], result["failed"]) == ("4", {"4": 3}, 1)


def test_a_server_that_fails_every_branch_is_not_asked_n_times(remote, server):
    server.faults = [400] * 8
    with pytest.raises(ServerError):
        remote.invoke("?", n=8, widening=True)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("owner", "message"),
    [("library", r"llm=ChatOllama\(model='qwen3:1.7b'\)"), ("other", "Set model to the Hub name")],
)
def test_a_server_of_the_wrong_kind_says_what_to_do(server, owner, message):
    server.models = [{"id": "qwen3:1.7b", "owned_by": owner}]
    with pytest.raises(InputError, match=message):
        ThrowReasoner(base_url=server.url).invoke("Two?")


def test_a_head_is_refused_where_there_are_no_token_ids(plain):
    with pytest.raises(InputError, match="gives only text"):
        plain.invoke("?", prm="smol-head")


@pytest.mark.parametrize(
    ("model", "remedy"), [("qwen3:1.7b", "llm=ChatOllama"), ("~/models/q4.gguf", "llama-server -m")]
)
def test_a_name_from_another_program_says_what_to_do(model, remedy):
    with pytest.raises(ModelLoadError, match=remedy):
        ThrowReasoner(model=model).invoke("Two?")


def test_neither_a_server_nor_a_chat_model_imports_torch(server, tiny):
    code = """
import sys
from langchain_core.language_models import FakeListChatModel
from langchain_throw import MathAnswerParser, ThrowReasoner
for fields in (
    {"model": sys.argv[1], "base_url": sys.argv[2]},
    {"llm": FakeListChatModel(responses=["The answer is 4"])},
):
    print((ThrowReasoner(**fields, n=2) | MathAnswerParser()).invoke("Two and two?"))
print("torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code, tiny, server.url], text=True)
    assert output.split() == ["4", "4", "False"]
