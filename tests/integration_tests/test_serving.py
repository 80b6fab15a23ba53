"""`throw serve` and `throw mcp`, through the stock clients."""

import asyncio
import gc
import json
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import openai
import pytest
from langchain_openai import ChatOpenAI
from mcp import Client, StdioServerParameters

from langchain_throw import MathAnswerParser, ThrowReasoner
from langchain_throw.runtime.cache import KVTree
from langchain_throw.serving.http import MAX_BODY_BYTES
from langchain_throw.serving.mcp import create_server
from tests.agents import Scripted
from tests.checkpoints import SMALL_MODEL
from tests.serving import serving, until
from tests.vllm_servers import free_port

THROW = str(Path(sys.executable).with_name("throw"))
ASKED = {"model": "any", "messages": [{"role": "user", "content": "How many?"}]}
SOLUTION = "Count.\n\\boxed{5}"
APPLES = "Tom has 3 apples and buys 4 more. How many apples does he have?"


def counting(messages, number):
    if "fail" in messages[-1].text:
        raise ConnectionError("no route to http://inner.example")
    return SOLUTION


@pytest.fixture(scope="module")
def url():
    with serving(ThrowReasoner(llm=Scripted(reply=counting), max_tokens=50)) as url:
        yield url


def client_of(url, key="unused"):
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0)


def post(url, body, **keywords):
    return httpx.post(f"{url}/chat/completions", json=body, timeout=60, **keywords)


def test_the_openai_client_gets_whole_and_streamed_replies(url):
    create = client_of(url).chat.completions.create
    reply = create(**ASKED, top_p=0.9, user="me", seed=3)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (SOLUTION, "stop")
    assert (reply.throw["answer"], reply.throw["seed"], reply.usage.total_tokens) == ("5", 3, 34)
    assert [model.id for model in client_of(url).models.list()] == [reply.model]

    *chunks, usage = create(**ASKED, stream=True, stream_options={"include_usage": True})
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(delta.content for delta in deltas) == SOLUTION
    assert (deltas[0].role, deltas[0].reasoning_content[:7]) == ("assistant", "Stage 1")
    assert (chunks[-1].choices[0].finish_reason, usage.usage) == ("stop", reply.usage)


def test_chat_openai_works_in_a_chain(url):
    chain = ChatOpenAI(base_url=url, api_key="unused", model="x") | MathAnswerParser(as_type=int)
    assert [chain.invoke("How many?")] == [*chain.stream("How many?")] == [5]


def test_a_request_can_lower_the_token_limit_but_not_raise_it():
    llm = Scripted(reply=lambda *_: "word " * 100)
    with serving(ThrowReasoner(llm=llm, n=1, max_tokens=20)) as url:
        for asked, given in ((5, 5), (10**6, 20)):
            reply = post(url, ASKED | {"max_tokens": asked}).json()
            assert reply["throw"]["solution_tokens"] == given
            assert reply["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        *(({name: "x"}, name) for name in ("base_url", "prm", "preset", "llm", "vllm_args")),
        ({"n": 64}, "n: "),
        ({"temperature": 9}, "temperature"),
        ({"stop": ["a"] * 5}, "stop"),
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user"}]}, "empty"),
        ({"messages": [{"role": "user", "content": [{"type": "text", "text": 5}]}]}, "text only"),
        ({"messages": [{"role": "wizard", "content": "1"}]}, "messages"),
        ({"messages": [{"role": "user", "content": 7}]}, "messages"),
        ({"messages": [{"role": "user", "content": " "}]}, "empty"),
        (
            {
                "messages": [
                    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a"}}]}
                ]
            },
            "text only",
        ),
    ],
)
def test_a_bad_request_gets_400_in_openais_shape(url, fields, cause, stream):
    reply = post(url, ASKED | fields | {"stream": stream})
    assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")
    assert cause in reply.json()["error"]["message"]


def test_other_refusals_have_that_shape_too(url):
    chat, as_json = f"{url}/chat/completions", {"Content-Type": "application/json"}
    replies = {
        400: httpx.post(chat, content=b"{\xff", headers=as_json),
        403: post(url, ASKED, headers={"Host": "page.example"}),
        404: httpx.get(f"{url}/embeddings"),
        405: httpx.get(chat),
        413: httpx.post(chat, content=iter([b" " * MAX_BODY_BYTES, b"{}"]), headers=as_json),
        415: httpx.post(chat, content=json.dumps(ASKED)),
    }
    for status, reply in replies.items():
        assert (reply.status_code, bool(reply.json()["error"]["message"])) == (status, True)


def test_a_failing_model_is_an_error_that_does_not_name_its_address(url):
    asked = {"model": "any", "messages": [{"role": "user", "content": "Will you fail?"}]}
    for stream in (False, True):
        with pytest.raises(openai.APIError, match="server failed") as raised:
            list(client_of(url).chat.completions.create(**asked, stream=stream))
        assert "inner.example" not in str(raised.value)


def test_with_a_key_every_route_but_health_needs_it():
    with serving(ThrowReasoner(llm=Scripted(reply=counting)), api_key="sésame") as url:
        assert httpx.get(url.replace("/v1", "/health")).status_code == 200
        for path in ("/v1/models", "/v1/chat/completions", "/health/", "/other"):
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer"}):
                assert httpx.post(url.replace("/v1", path), headers=headers).status_code == 401
        key = {"Authorization": "Bearer sésame".encode()}
        assert post(url, ASKED, headers=key).status_code == 200


@pytest.mark.parametrize("flags", [["--host", "0.0.0.0"], ["--host", ""], ["--api-key", ""]])
def test_no_other_address_is_opened_without_a_key(throw, flags):
    code, _, error = throw("serve", *flags)
    assert (code, "API key" in error) == (1, True)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_server_gives_429_until_a_client_leaves_and_its_search_stops(stream):
    closed = threading.Event()

    def endless(messages, number):
        try:
            while not number:
                yield "more "
                closed.wait(0.01)
            yield SOLUTION
        finally:
            closed.set()

    async def leave(url):
        async with httpx.AsyncClient(timeout=60) as client:
            asking = client.post(f"{url}/chat/completions", json=ASKED | {"stream": stream})
            waiting = asyncio.create_task(asking)
            await asyncio.to_thread(until, lambda: llm.calls)
            with pytest.raises(openai.RateLimitError):
                client_of(url).chat.completions.create(**ASKED)
            waiting.cancel()

    reasoner = ThrowReasoner(llm=(llm := Scripted(reply=endless)), n=1, max_tokens=10**6)
    with serving(reasoner, max_requests=1) as url:
        asyncio.run(leave(url))
        assert closed.wait(30)
        assert post(url, ASKED).status_code == 200


def test_a_hundred_clients_get_their_own_answers_and_leave_no_kv_space(reasoner):
    def body(index):
        messages = [{"role": "user", "content": f"Question {index % 4}?"}]
        return {"messages": messages, "stream": index % 3 == 0}

    async def ask(client, index):
        async with client.stream("POST", "chat/completions", json=body(index)) as reply:
            return None if index % 3 == 0 else (index, reply.status_code, await reply.aread())

    async def crowd(url):
        async with httpx.AsyncClient(base_url=url, timeout=120) as client:
            return await asyncio.gather(*(ask(client, index) for index in range(100)))

    def trees():
        gc.collect()
        return sum(type(each) is KVTree for each in gc.get_objects())

    with serving(reasoner, max_requests=40) as url:
        expected = [reasoner.invoke(body(index)["messages"]).text for index in range(4)]
        held = trees()
        replies = [*filter(None, asyncio.run(crowd(url)))]
        until(lambda: trees() <= held)
    assert {status for _, status, _ in replies} - {429} == {200}
    for index, status, content in replies:
        if status == 200:
            assert json.loads(content)["choices"][0]["message"]["content"] == expected[index % 4]


def test_the_command_serves_a_real_model_and_loads_it_quietly(tmp_path):
    port, log = free_port(), tmp_path / "log"
    command = [THROW, "serve", "--port", str(port), "--model", SMALL_MODEL, "--n", "2"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            until(lambda: server.poll() is not None or "Serving" in log.read_text())
            messages = [{"role": "user", "content": APPLES}]
            reply = client_of(f"http://127.0.0.1:{port}/v1").chat.completions.create(
                model="any", messages=messages, seed=0, max_tokens=24
            )
        finally:
            server.terminate()
    assert "apples" in reply.choices[0].message.content
    assert "%|" not in log.read_text()


async def test_the_mcp_tool_reports_progress_and_a_structured_result():
    progress = []

    async def on_progress(done, total, message):
        progress.append(message)

    async with Client(create_server(ThrowReasoner(llm=Scripted(reply=counting)))) as client:
        [tool] = (await client.list_tools()).tools
        solved = await client.call_tool(tool.name, {"problem": "How many?"}, 60, on_progress)
        refused = await client.call_tool(tool.name, {"problem": " "})
    assert tool.input_schema["required"] == ["problem"]
    assert tool.output_schema["properties"].keys() == solved.structured_content.keys()
    assert (solved.structured_content["answer"], solved.structured_content["trust"]) == (
        "5",
        "medium",
    )
    assert solved.content[0].text.startswith("Answer: 5\nTrust: medium")
    assert "Stage 1: sampling branches 1, 2" in progress
    assert (refused.is_error, "empty" in refused.content[0].text) == (True, True)


async def test_the_mcp_command_runs_a_model_over_standard_input_and_output(tiny):
    flags = ["--model", tiny, "--n", "2", "--max-tokens", "4"]
    async with Client(StdioServerParameters(command=THROW, args=["mcp", *flags])) as client:
        exact = await client.call_tool("solve_math", {"problem": "17 * 3"})
        sampled = await client.call_tool("solve_math", {"problem": "How many?"})
    assert (exact.structured_content["answer"], exact.structured_content["trust"]) == ("51", "high")
    assert (sampled.is_error, sampled.structured_content["answer"]) == (False, None)
