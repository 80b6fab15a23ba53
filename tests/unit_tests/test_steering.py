"""What we write into a branch: values, the end of thinking, and the request for an answer."""

import math
from datetime import datetime
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from langchain_throw import MathAnswerParser, ThrowCallbackHandler, ThrowReasoner
from langchain_throw.answers.extraction import ANSWER_REQUEST
from langchain_throw.policies.continuations import Continuation
from langchain_throw.scheduling.driver import run_searches
from tests.checkpoints import engine_on, save_tiny_checkpoint
from tests.fake_server import script


def test_the_model_goes_on_from_the_exact_value(remote, server):
    script(server, ("", "Area: 4.2 m * 3.15 m = 13.1 m"), ("= 13.23", " m2\n\\boxed{13.23}"))
    handler = Mock(wraps=ThrowCallbackHandler.on_selected)
    listener = type("Listener", (ThrowCallbackHandler,), {"on_selected": handler})()
    handler.side_effect = lambda *_, **__: None
    reply = remote.invoke("?", {"callbacks": [listener]})
    assert reply.text == "Area: 4.2 m * 3.15 m = 13.23 m2\n\\boxed{13.23}"
    calculation = {"expression": "4.2 m * 3.15 m", "value": "13.23"}
    assert reply.response_metadata["throw"]["calculations"] == [calculation]
    assert [*map(vars, handler.call_args.args[0].winner.calculations)] == [calculation]
    assert remote.invoke("?", calculator=False, stop=["m2"]).text.startswith(
        "Area: 4.2 m * 3.15 m = 13.1"
    )


@pytest.mark.parametrize(
    ("goes_on", "kept"), [("3", ""), (".5", "."), (" + 5", " "), (" / (2)", " "), (".00 ", ".00 ")]
)
def test_the_model_cannot_make_an_inserted_value_false(remote, server, goes_on, kept):
    script(server, ("", "3 * 4 = 1"), ("= 12", f"{goes_on}\n"), ("\n", "\\boxed{12}"))
    assert remote.invoke("?").text.splitlines()[0] == f"3 * 4 = 12{kept}"


def test_a_line_that_ends_in_a_calculation_gets_its_value(remote, server):
    script(server, ("", "x = 212.4 / 0.85\n\\boxed{249.1}"), ("3529", "\n\\boxed{249.88}"))
    assert remote.invoke("?").text == "x = 212.4 / 0.85 = 249.8823529\n\\boxed{249.88}"


def test_half_a_value_is_never_written(remote, server):
    script(server, ("", "7108*719 = 511"))
    reply = remote.invoke("?", max_tokens=13)
    assert (reply.text, reply.response_metadata["throw"]["calculations"]) == ("7108*719 =", [])


def test_an_unmarked_answer_is_asked_for(remote, server):
    script(server, ("", "So 91 is not prime."), (ANSWER_REQUEST, "\\text{no}}. And much more"))
    reply = remote.invoke("?")
    assert reply.text == "So 91 is not prime.\n\nThe final answer is \\boxed{\\text{no}}."
    assert MathAnswerParser().invoke(reply) == "no"


@pytest.mark.parametrize(
    ("completion", "answer"),
    [
        ("2} and \\boxed{3}. Or \\boxed{4}", "2, 3"),
        ("2.5} for the area, and \\boxed{.5} for the rest.\nOr \\boxed{4}", "2.5, .5"),
        ("2}\nOr \\boxed{4}", "2"),
    ],
)
def test_an_answer_that_is_asked_for_keeps_all_of_its_parts(remote, server, completion, answer):
    script(server, ("", "That gives both."), (ANSWER_REQUEST, completion))
    assert MathAnswerParser().invoke(remote.invoke("?")) == answer


def test_the_model_may_decline(remote, server):
    script(server, ("", "Hello!"), (ANSWER_REQUEST, "N/A}"))
    reply = remote.invoke("Hi", n=8, widening=True)
    result = reply.response_metadata["throw"]
    assert (reply.text, result["answer"], result["declined"]) == ("Hello!", None, 2)
    assert (result["stop_reason"], result["confidence"]) == ("no_answer", 0)


def test_thinking_is_a_block_of_its_own_and_is_not_read(remote, server):
    script(server, ("", "<think>Is it \\boxed{14}?</think>It is 21."), (ANSWER_REQUEST, "21}"))
    reply = remote.invoke("?", thinking=True)
    assert reply.content_blocks[0] == {"type": "reasoning", "reasoning": "Is it \\boxed{14}?"}
    assert reply.text == "It is 21.\n\nThe final answer is \\boxed{21}"
    assert MathAnswerParser().invoke(reply) == "21"


@pytest.mark.parametrize("limit", [{"max_tokens": 120}, {"token_budget": 160}])
def test_endless_thinking_is_closed_in_time_for_an_answer(remote, server, limit):
    script(server, ("", "<think>" + "Hmm. " * 99), ("</think>\n\n", "\\boxed{3}"))
    reply = remote.invoke("?", thinking=True, **limit)
    assert (reply.text, reply.response_metadata["throw"]["answer"]) == ("\\boxed{3}", "3")


def prompt_with(tmp_path, template, **fields):
    name = save_tiny_checkpoint(tmp_path)
    Path(name, "chat_template.jinja").write_text(template)
    engine = engine_on(name, system_prompt="", **fields)
    question = engine.plan.question([("user", "?")])
    return (
        engine.backend.checkpoint.tokenizer.decode(engine.backend.prompts.encode(question)),
        engine,
        question,
    )


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({}, "False "),
        ({"thinking": True}, "True "),
        ({"chat_template_kwargs": {"effort": "low", "enable_thinking": True}}, "True low"),
    ],
)
def test_the_template_gets_its_variables(tmp_path, fields, prompt):
    assert prompt_with(tmp_path, "{{ enable_thinking }} {{ effort }}", **fields)[0] == prompt


def test_thinking_that_the_template_opens_is_closed_unless_it_is_wanted(tmp_path):
    assert prompt_with(tmp_path / "off", "A<think>\n")[0] == "A<think>\n</think>\n\n"
    _, engine, question = prompt_with(tmp_path / "on", "A<think>", thinking=True)
    [token] = Continuation.begin(question, engine.backend.prompts.prepare(question), None).append(
        64, None, math.inf
    )
    assert token.text == "<think>\na"


def test_the_prompt_does_not_hold_todays_date(tmp_path):
    prompt, *_ = prompt_with(tmp_path, "{{ strftime_now('%d %B %Y') }}")
    assert prompt == "01 July 2025" != datetime.now().strftime("%d %B %Y")


@pytest.mark.parametrize("stage1_tokens", range(28, 33))
def test_insertions_survive_drafts_limits_and_forks(tiny, monkeypatch, stage1_tokens):
    """A random model, held to a few characters, writes many calculations by chance."""
    search = {"hard_threshold": 0, "k_hard": 2, "branch_factor": 2, "stage1_tokens": stage1_tokens}
    engine = engine_on(tiny, n=6, max_tokens=60, seed=stage1_tokens, temperature=1, **search)
    tokenizer, logits = engine.backend.checkpoint.tokenizer, engine.backend.model.logits
    bias = torch.full([264], -99.0)
    bias[tokenizer.encode("789*=")] = torch.tensor([0, 0, 0, 0.7, 0.3])
    monkeypatch.setattr(engine.backend.model, "logits", lambda states: logits(states) / 6 + bias)

    def run(rows):
        monkeypatch.setattr(engine.policy, "cheap_rows", rows)
        *_, (_, result) = run_searches([engine.job(engine.plan.question([("user", "?")]))])
        return result.branches

    plain, drafted = run(0), run(64)
    assert [b.text for b in drafted] == [b.text for b in plain]
    calculations = [(b, each) for b in drafted for each in b.calculations]
    assert calculations
    for branch, each in calculations:
        assert f"{each.expression}= {each.value}" in branch.text
    assert {b.length for b in drafted if b.status == "forked"} == {stage1_tokens}


def test_a_head_on_its_own_backbone_skips_inserted_tokens_too(tiny, server, tmp_path):
    from langchain_throw.scorers.head import STATISTICS, Head, Weights

    fingerprint = engine_on(tiny).backend.model.fingerprint
    weights = Weights(torch.ones(64 + STATISTICS) / 99, torch.ones(1))
    Head(weights, (2,), tiny, fingerprint).save(head := tmp_path / "head.safetensors")
    script(server, ("", "3*4="), ("= 12", ""), (ANSWER_REQUEST, "12}"))
    reply = ThrowReasoner(model=tiny, base_url=server.url, prm=head, n=1).invoke("?")
    assert reply.response_metadata["throw"]["answer"] == "12"
