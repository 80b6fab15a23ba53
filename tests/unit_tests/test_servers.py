"""Servers that fail."""

import logging
import time
from email.utils import formatdate

import pytest
from langchain_core import exceptions
from langchain_core.tracers.context import collect_runs

from langchain_throw import ThrowReasoner
from langchain_throw.errors import ModelLoadError, ServerError
from langchain_throw.remote import client
from tests.agents import reply_and_score
from tests.fake_server import DAMAGE, SOLUTION
from tests.prm_checkpoints import SmallPrm

KEY = "hunter2-secret"


def test_every_sampling_field_is_sent_and_each_request_has_its_own_seed(remote, server):
    reply = remote.invoke("?", n=2, stage1_tokens=20, hard_threshold=0, k_hard=1, branch_factor=2)
    assert (reply.text, reply.response_metadata["throw"]["backend"]) == (SOLUTION, "server")
    bodies = [body for _, _, body in server.requests]
    assert len({body["seed"] for body in bodies}) == len(bodies) == 4
    assert len(bodies[-1]["prompt"]) == len(bodies[0]["prompt"]) + 20
    neutral = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "temperature": 0.7}
    neutral |= {"presence_penalty": 0, "frequency_penalty": 0, "n": 1}
    assert all(body.items() >= neutral.items() for body in bodies)


@pytest.mark.parametrize("fault", ["killed", "torn", "error event", "hang", 429, 503, *DAMAGE])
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
        ("html", exceptions.ModelConnectionError, 3, "damaged"),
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
    monkeypatch.setattr("langchain_throw.remote.client._BACK_OFF", lambda state: 3600)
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
    prm.tokenizer.save_pretrained(prm.folder)  # As published, tokenizer.json agrees with its class.
    server.tag = prm.tokenizer.convert_tokens_to_ids("<extra_0>")
    pooled = remote.bind(prm=prm.folder, prm_base_url=server.url, n=2, stage1_tokens=20)
    reply, score = reply_and_score(pooled, "?", selection="highest")
    calls = [body for path, _, body in server.requests if path == "/pooling"]
    assert [len(body["input"]) for body in calls] == [2, 2]
    assert calls[1]["input"][0] == prm.published_input("?", SOLUTION.split("\n\n"))[0]
    metadata = reply.response_metadata["throw"]
    assert score == pytest.approx(0.75**2)
    assert metadata["prm_tokens"] == sum(len(ids) for body in calls for ids in body["input"])
    server.tag = -1
    with pytest.raises(ServerError, match="step_tag_id"):
        pooled.invoke("?")
    with pytest.raises(ModelLoadError, match="Qwen's format only"):
        pooled.invoke("?", prm=tiny)


@pytest.mark.parametrize("is_date", [False, True])
def test_retry_after_is_honoured(remote, server, monkeypatch, is_date):
    waits, wait = [], client._wait
    monkeypatch.setattr(client, "_wait", lambda state: waits.append(wait(state)) or 0)
    server.faults, server.retry_after = [429], formatdate(time.time() + 60) if is_date else "60"
    assert remote.invoke("?").text == SOLUTION
    assert waits == [pytest.approx(60, abs=30)]


def test_a_wait_of_an_hour_is_an_error_and_not_a_hang(remote, server):
    server.faults, server.retry_after = [429], "3600"
    with pytest.raises(exceptions.ModelRateLimitError, match="a wait of 3600 s"):
        remote.invoke("?")


def test_a_temperature_that_vllm_refuses_is_named_first(remote, server):
    with pytest.raises(exceptions.ModelInvalidRequestError, match="at most 2"):
        remote.invoke("?", temperature=2.5)
    assert not server.requests
