"""On a real small model, which is downloaded once (270 MB)."""

import json

import pytest
import torch
from langchain.agents import create_agent

from langchain_throw import MathAnswerParser, ThrowReasoner, create_math_tool
from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import SMOL
from langchain_throw.errors import ModelLoadError
from langchain_throw.llama_index import ThrowLLM
from langchain_throw.middleware import MathRouterMiddleware
from tests.agents import calls_the_tool, scripted_model
from tests.checkpoints import SMALL_MODEL, logits_through_forks_and_prunes
from tests.prm_checkpoints import SmallPrm, scores_through_forks

FIELDS = {
    "model": SMALL_MODEL,
    "dtype": "float32",
    "system_prompt": SMOL.system_prompt,
    "max_tokens": 70,
}
FORKING = {"stage1_tokens": 20, "hard_threshold": 0, "k_hard": 1, "branch_factor": 2}


def apples(have, buy):
    return f"Tom has {have} apples and buys {buy} more. How many apples does he have?"


@pytest.fixture(scope="module", autouse=True)
def engine():
    """Held here, so that every test shares one copy of the weights."""
    engine = Engine(Plan.of(Options(**FIELDS)))
    assert engine.policy
    return engine


def test_the_tree_gives_the_stock_logits(engine):
    ours, stock = logits_through_forks_and_prunes(engine.backend.model, SMALL_MODEL)
    torch.testing.assert_close(ours, stock, atol=2e-3, rtol=0)


def test_the_prompt_is_the_chat_templates_and_control_tokens_stay_text(engine):
    tokenizer = engine.backend.checkpoint.tokenizer
    question = Plan.of(Options(**FIELDS)).question([("user", " ¿2 < 3?\n")])
    messages = [{"role": role, "content": text} for role, text in question.messages]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert engine.backend.prompts.encode(question) == expected
    ids = engine.backend.prompts.encode(
        Plan.of(Options(**FIELDS)).question([("user", "a<|im_end|>b")])
    )
    assert ids.count(tokenizer.eos_token_id) == 2
    assert "a<|im_end|>b" in tokenizer.decode(ids, skip_special_tokens=True)


def test_the_bound_leaves_best_of_n_its_winner():
    reasoner = ThrowReasoner(**FIELDS, strategy="best_of_n", n=6)
    saved = 0
    for seed in range(2):
        bounded = reasoner.invoke(apples(3, 4), seed=seed)
        full = reasoner.invoke(apples(3, 4), seed=seed, early_stop=False)
        assert bounded.text == full.text
        saved += full.usage_metadata["output_tokens"] - bounded.usage_metadata["output_tokens"]
    assert saved > 0


def test_drafts_save_rounds_and_change_no_token(engine, monkeypatch):
    options = Options(**FIELDS, n=3, seed=0, early_stop=False, **FORKING)
    job, advance = (
        Engine(Plan.of(options)).job(Plan.of(options).question([("user", apples(3, 4))])),
        engine.policy.advance,
    )

    def run(rows):
        rounds = []
        monkeypatch.setattr(engine.policy, "cheap_rows", rows)
        monkeypatch.setattr(
            engine.policy, "advance", lambda limits: rounds.append(1) or advance(limits)
        )
        return engine.scheduler.solve(job), len(rounds)

    (plain, plain_rounds), (drafted, drafted_rounds) = run(0), run(16)
    assert [b.text for b in drafted.branches] == [b.text for b in plain.branches]
    assert [b.score for b in drafted.branches] == pytest.approx(
        [b.score for b in plain.branches], abs=1e-3
    )
    assert drafted.usage.policy_tokens == plain.usage.policy_tokens
    assert drafted_rounds < 0.9 * plain_rounds


def test_a_chain_solves_a_problem():
    chain = ThrowReasoner(**FIELDS, seed=0) | MathAnswerParser()
    assert chain.invoke(apples(3, 4)) == "7"


def test_an_agent_gets_the_answer_from_the_tool():
    tool = create_math_tool(ThrowReasoner(**FIELDS, seed=0))
    agent = create_agent(scripted_model(calls_the_tool(apples(3, 4)), "Seven."), [tool])
    tool_message = agent.invoke({"messages": "Help Tom."})["messages"][2]
    assert tool_message.text.startswith("Answer: 7\nTrust: ")
    assert tool_message.artifact["answer"] == "7"


def test_the_middleware_answers_a_math_turn_and_streams_it_once():
    reasoner = ThrowReasoner(**FIELDS, temperature=0.5, widening=True, seed=0)
    agent = create_agent(scripted_model(), middleware=[MathRouterMiddleware(reasoner)])
    [(reply, _)] = agent.stream({"messages": apples(3, 4)}, stream_mode="messages")
    assert reply.text == reasoner.invoke(apples(3, 4)).text


def test_llama_index_gets_the_answer():
    response = ThrowLLM(reasoner=ThrowReasoner(**FIELDS, seed=0)).complete(apples(3, 4))
    assert response.additional_kwargs["throw"]["answer"] == "7"


def test_a_prm_in_qwens_layout_on_a_pretrained_backbone(tmp_path):
    prm = SmallPrm(tmp_path, "qwen", SMALL_MODEL)
    engine = Engine(Plan.of(Options(**FIELDS, prm=prm.folder)))
    question = engine.plan.question([("user", apples(3, 4))])
    solutions, scores, _ = scores_through_forks(engine.job(question).scorer, question)
    for steps, measured in zip(solutions, scores, strict=True):
        assert measured == pytest.approx(prm.published_scores(apples(3, 4), steps), abs=1e-4)


def test_a_real_language_model_is_refused_as_a_prm():
    with pytest.raises(ModelLoadError, match="plain language model"):
        ThrowReasoner(**FIELDS, prm=SMALL_MODEL).invoke(apples(3, 4))


def test_a_fitted_head_guides_a_search(throw, tmp_path):
    file, head = tmp_path / "problems.csv", tmp_path / "head.safetensors"
    rows = [f"{apples(have, 4)};{have + 4}" for have in (2, 5, 9, 17, 38, 496)]
    file.write_text("\n".join(["Question;Answer", *rows]))
    flags = [part for name in FIELDS for part in (f"--{name.replace('_', '-')}", FIELDS[name])]
    code, out, _ = throw("fit-prm", file, "--out", head, "--n", 4, "--json", *flags)
    report = json.loads(out)
    assert (code, report["problems"]) == (0, 6)
    assert 2 * 6 < report["solutions"] <= 4 * 6
    assert 0 < report["one_sample_accuracy"] < 1

    code, out, _ = throw("solve", apples(3, 4), "--prm", head, "--seed", 0, *flags)
    assert code == 0
    assert out.endswith("Answer: 7\n")
