"""Servers that fail, played by a small one on loopback. Real vLLM is in `tests/vllm_tests`."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_core import exceptions
from langchain_core.tracers.context import collect_runs
from tenacity import wait_none

from langchain_throw import ThrowReasoner
from langchain_throw.errors import ModelLoadError, ServerError
from langchain_throw.runtime.checkpoints import Checkpoint
from tests.prm_checkpoints import SmallPrm

SOLUTION = "Two and two.\n\nThe answer is 4"
KEY = "hunter2-secret"


class Handler(BaseHTTPRequestHandler):
    """Continues SOLUTION from wherever a prompt has got to, unless a fault is due."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_response(fault if isinstance(fault, int) else 200)
        self.end_headers()
        if isinstance(fault, int):
            self.wfile.write(f"No: {self.headers['Authorization']}".encode())
        elif fault == "html":
            self.wfile.write(b"<html>")
        elif self.path == "/pooling":
            rows = [[[0.25, 0.75]] * ids.count(self.server.tag) for ids in body["input"]]
            data = [{"index": index, "data": each} for index, each in enumerate(rows)]
            self.wfile.write(json.dumps({"data": data}).encode())
        else:
            self.complete(body, fault)

    def complete(self, body, fault):
        tokenizer = self.server.tokenizer
        done = tokenizer.decode(body["prompt"]).rpartition("assistant\n")[2]
        ids = [*tokenizer.encode(SOLUTION.removeprefix(done)), tokenizer.eos_token_id]
        for index, token in enumerate(ids[: body["max_tokens"]]):
            if index == 3 and fault:
                return self.fail(fault)
            logprobs = {"token_logprobs": [-0.1], "top_logprobs": [{"a": -0.1, "b": -3.0}]}
            self.send({"choices": [{"token_ids": [token], "logprobs": logprobs}]})
        self.wfile.write(b"data: [DONE]\n\n")

    def fail(self, fault):
        if fault == "error event":
            self.send({"error": {"message": "engine died", "code": 500}})
        elif fault == "torn":
            self.wfile.write(b'data: {"choices": [{"tok')
        elif fault == "hang":
            self.rfile.read(1)  # Returns when the client closes the connection.
            self.server.hung_up.set()

    def send(self, message):
        self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tiny, monkeypatch):
    monkeypatch.setattr("langchain_throw.runtime.server._BACK_OFF", wait_none())
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults, server.hung_up = [], [], threading.Event()
        server.tokenizer = Checkpoint(tiny).tokenizer
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def remote(tiny, server):
    with ThrowReasoner(model=tiny, base_url=f"{server.url}/v1/", n=1, max_retries=2) as reasoner:
        yield reasoner


def test_every_sampling_field_is_sent_and_each_request_has_its_own_seed(remote, server):
    reply = remote.invoke("?", n=2, stage1_tokens=20, hard_threshold=0, k_hard=1, branch_factor=2)
    assert (reply.text, reply.response_metadata["throw"]["backend"]) == (SOLUTION, "server")
    bodies = [body for _, _, body in server.requests]
    assert len({body["seed"] for body in bodies}) == len(bodies) == 4
    assert len(bodies[-1]["prompt"]) == len(bodies[0]["prompt"]) + 20
    neutral = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "temperature": 0.7}
    neutral |= {"presence_penalty": 0, "frequency_penalty": 0, "n": 1}
    assert all(body.items() >= neutral.items() for body in bodies)


@pytest.mark.parametrize("fault", ["killed", "torn", "error event", "hang", 429, 503])
def test_a_retry_goes_on_from_the_tokens_received(remote, server, fault):
    server.faults = [fault, fault]
    reply = remote.invoke("?", request_timeout=0.5 if fault == "hang" else 60)
    assert (reply.text, reply.usage_metadata["output_tokens"]) == (SOLUTION, len(SOLUTION) + 1)
    assert not server.faults


@pytest.mark.parametrize(
    ("fault", "error", "attempts", "message"),
    [
        (400, exceptions.ModelInvalidRequestError, 1, "max-model-len"),
        (401, exceptions.ModelAuthenticationError, 1, "Set api_key"),
        (404, exceptions.ModelNotFoundError, 1, "served-model-name"),
        (429, exceptions.ModelRateLimitError, 3, "HTTP 429"),
        ("error event", exceptions.ModelAPIError, 3, "engine died"),
        ("html", exceptions.ModelConnectionError, 3, "ended a stream early"),
    ],
)
def test_a_lasting_fault_is_a_clear_error_and_the_next_call_works(
    remote, server, fault, error, attempts, message
):
    server.faults = [fault] * attempts
    with pytest.raises(error, match=message):
        remote.invoke("?")
    assert len(server.requests) == attempts
    assert remote.invoke("?").text == SOLUTION


def test_a_server_that_is_down_is_an_error_inside_the_deadline(remote, server, monkeypatch):
    server.shutdown()
    server.server_close()
    monkeypatch.setattr("langchain_throw.runtime.server._BACK_OFF", lambda state: 3600)
    with pytest.raises(exceptions.ModelConnectionError, match="Check that it is running"):
        remote.invoke("?", timeout=600)


def test_a_timeout_hangs_up_on_a_silent_server(remote, server):
    server.faults = ["hang"]
    assert remote.invoke("?", timeout=1).response_metadata["throw"]["stop_reason"] == "timeout"
    assert server.hung_up.wait(30)


def test_a_branch_that_may_be_set_aside_is_asked_for_in_pieces(remote, server):
    assert remote.invoke("?", n=4, optimize="tokens").text == SOLUTION
    assert {body["max_tokens"] for _, _, body in server.requests} == {32}


def test_a_key_that_no_header_can_hold_is_refused_unseen(remote):
    with pytest.raises(exceptions.ModelInvalidRequestError, match="line break") as raised:
        remote.invoke("?", api_key=f"{KEY}\n")
    assert KEY not in str(raised.value)


def test_a_stop_sequence_works_on_a_server(remote):
    assert remote.invoke("?", stop=["d t"]).text == "Two an"


@pytest.mark.parametrize("way", ["field", "bind", "environment"])
def test_the_api_key_goes_to_the_server_and_nowhere_else(tiny, server, caplog, monkeypatch, way):
    fields = {"model": tiny, "base_url": server.url, "n": 1}
    monkeypatch.setenv("VLLM_API_KEY", KEY if way == "environment" else "other")
    model = ThrowReasoner(**fields, api_key=KEY if way == "field" else None)
    model = model.bind(api_key=KEY) if way == "bind" else model
    server.faults = [401]
    with caplog.at_level(logging.DEBUG), collect_runs() as tracer:
        with pytest.raises(ServerError) as raised:
            model.invoke("?")
        reply = model.invoke("?")
    assert server.requests[-1][1] == f"Bearer {KEY}"
    runs = [run.model_dump() for run in tracer.traced_runs]
    assert len(runs) == 2
    assert KEY not in repr(
        [model, reply, runs, caplog.text, raised.value, raised.value.__context__]
    )
    for bad in ({"api_key": KEY, "zzz": 1}, {"base_url": f"http://me:{KEY}@localhost"}):
        with pytest.raises(ValueError, match="validation error") as invalid:
            ThrowReasoner(**bad)
        assert KEY not in str(invalid.value)


def test_a_pooling_server_is_called_once_a_stage(remote, server, tmp_path, tiny):
    prm = SmallPrm(tmp_path, "qwen")
    server.tag = prm.tokenizer.convert_tokens_to_ids("<extra_0>")
    pooled = remote.bind(prm=prm.folder, prm_base_url=server.url, n=2, stage1_tokens=20)
    reply = pooled.invoke("?", selection="highest")
    calls = [body for path, _, body in server.requests if path == "/pooling"]
    assert [len(body["input"]) for body in calls] == [2, 2]
    assert calls[1]["input"][0] == prm.published_input("?", SOLUTION.split("\n\n"))[0]
    metadata = reply.response_metadata["throw"]
    assert metadata["confidence"] == pytest.approx(0.75**2)
    assert metadata["prm_tokens"] == sum(len(ids) for body in calls for ids in body["input"])
    server.tag = -1
    with pytest.raises(ServerError, match="step_tag_id"):
        pooled.invoke("?")
    with pytest.raises(ModelLoadError, match="Qwen's format only"):
        pooled.invoke("?", prm=tiny)
