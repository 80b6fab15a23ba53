"""A real llama-server and Ollama, on loopback. `.ci/servers` installs them and runs these."""

import threading
import time

import httpx
import psutil
import pytest
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from langchain_throw import ThrowReasoner
from langchain_throw.errors import InputError, QuestionTooLongError, ServerError
from tests.local_servers import OLLAMA_MODEL, llama_server, ollama
from tests.vllm_servers import eventually

FIELDS = {"system_prompt": "Solve the math problem.", "max_tokens": 80, "seed": 0}
CHAT = [("user", "12 * 3?"), ("assistant", "12 * 3 = 36"), ("user", "7108 * 719?")]
APPLES = "Tom has {} apples and buys 4 more. How many has he?"
STORY = "Write a very long story about a dragon."


@pytest.fixture(scope="module")
def ollama_server(tmp_path_factory):
    with ollama(tmp_path_factory.mktemp("ollama")) as (url, gguf):
        yield url, gguf


@pytest.fixture(scope="module")
def llama_url(ollama_server, tmp_path_factory):
    with llama_server(ollama_server[1], tmp_path_factory.mktemp("llama") / "log") as (url, _):
        yield url


def through_chat(url):
    return {"llm": ChatOpenAI(base_url=f"{url}/v1", api_key="none", logprobs=True, max_retries=0)}


@pytest.fixture(params=["base_url", "ChatOpenAI", "ChatOllama"])
def route(request, ollama_server, llama_url):
    return {
        "base_url": {"base_url": llama_url},
        "ChatOpenAI": through_chat(llama_url),
        "ChatOllama": {
            "llm": ChatOllama(model=OLLAMA_MODEL, base_url=ollama_server[0], num_thread=1)
        },
    }[request.param]


def test_the_calculator_puts_the_models_arithmetic_right(route):
    reasoner = ThrowReasoner(**FIELDS, **route, n=1, temperature=0)
    reply = reasoner.invoke(CHAT)
    assert reply.text.startswith("7108 * 719 = 5110652")
    assert "5110652" not in reasoner.invoke(CHAT, calculator=False, max_tokens=30).text


def test_a_search_reaches_an_answer(route):
    reasoner = ThrowReasoner(**FIELDS, **route, n=4)
    # So small a model follows examples, where it follows an instruction only by luck.
    turns = []
    for count in (2, 5, 1):
        turns += [("user", APPLES.format(count)), ("assistant", f"The answer is {count + 4}.")]
    reply = reasoner.invoke([*turns, ("user", APPLES.format(3))])
    result = reply.response_metadata["throw"]
    assert result["answer"] in result["votes"]
    assert (result["failed"], reply.usage_metadata["input_tokens"] > 0) == (0, True)


def test_stopping_a_branch_stops_the_servers_work(route):
    """Told to write thousands of tokens, the server spends its time only on the 60 that we take."""
    numbers = {"type": "array", "minItems": 1500, "items": {"type": "integer"}}
    if isinstance(llm := route.get("llm"), ChatOllama):  # It has a slot for one branch.
        route = {"llm": llm.model_copy(update={"format": numbers}), "n": 1}
    elif llm:
        route = {"llm": llm.model_copy(update={"extra_body": {"ignore_eos": True}})}
    settings = {"n": 2, "stage1_tokens": 8, "k_easy": 1, "k_hard": 1, "max_tokens": 3000}
    reasoner = ThrowReasoner(**FIELDS | settings | route, token_budget=60)
    start = server_seconds()
    assert reasoner.invoke(STORY).response_metadata["throw"]["stop_reason"] == "token_budget"
    work = server_seconds() - start

    def is_idle():
        before = server_seconds()
        time.sleep(1)
        assert server_seconds() - before < 0.1

    eventually(is_idle)
    assert server_seconds() - start < 2 * work
    assert not any(thread.name == "throw-llm" for thread in threading.enumerate())


def server_seconds():
    """The processor time that the servers have had, which load on the machine does not change."""
    children = psutil.Process().children(recursive=True)
    return sum(sum(each.cpu_times()[:2]) for each in children if "llama" in each.name())


def test_one_slot_gets_one_request_at_a_time_and_a_killed_server_is_an_error(
    ollama_server, tmp_path
):
    with llama_server(ollama_server[1], tmp_path / "log", "--parallel", "1") as (url, process):
        reasoner = ThrowReasoner(**FIELDS, base_url=url, preset="qwen-small", max_retries=1)
        reasoner = reasoner.bind(prm="confidence", n=3, max_tokens=12, calculator=False)
        assert reasoner.invoke(STORY).usage_metadata["output_tokens"] == 3 * 12
        assert "requests_deferred 0" in httpx.get(f"{url}/metrics").text
        threading.Timer(1, process.kill).start()
        with pytest.raises(ServerError):
            ThrowReasoner(**FIELDS | {"max_tokens": 3000}, **through_chat(url)).invoke(STORY)
        with pytest.raises(ServerError, match="Check that it is running"):
            reasoner.invoke("Two and two?")


def test_a_branch_goes_back_to_its_slot_after_a_calculation(ollama_server, tmp_path):
    with llama_server(ollama_server[1], tmp_path / "log", "--parallel", "4") as (url, _):
        reply = ThrowReasoner(**FIELDS, base_url=url, n=1, temperature=0).invoke(CHAT)
        assert reply.response_metadata["throw"]["calculations"]
        assert sum("id_task" in slot for slot in httpx.get(f"{url}/slots").json()) == 1


def test_a_long_question_and_ollamas_address_are_refused(llama_url, ollama_server):
    with pytest.raises(QuestionTooLongError):
        ThrowReasoner(base_url=llama_url).invoke("word " * 5000)
    with pytest.raises(InputError, match="llm=ChatOllama"):
        ThrowReasoner(base_url=ollama_server[0]).invoke("Two and two?")
