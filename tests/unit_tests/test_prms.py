"""Published PRM formats, on small checkpoints with their tensor names and files."""

import json
from dataclasses import replace
from itertools import accumulate
from unittest.mock import Mock

import pytest
import torch

from langchain_throw import ThrowReasoner
from langchain_throw.config.presets import PAPER, QWEN_SMALL
from langchain_throw.errors import InputError, ModelLoadError, QuestionTooLongError, ThrowError
from langchain_throw.evaluation.prm_check import _CASES, check_prm
from langchain_throw.models.text import TextEncoder
from langchain_throw.policies.preambles import Preambles
from langchain_throw.policies.vocabularies import ModelVocabulary
from langchain_throw.runtime import memory
from langchain_throw.runtime.cache import KVTree
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.scorers.backbone_head import BackboneHead
from langchain_throw.scorers.head import STATISTICS, Head, Weights
from langchain_throw.scorers.prm import Prm
from langchain_throw.search.branches import Branch, Step
from langchain_throw.search.protocols import Token
from tests.checkpoints import engine_on, save_tiny_checkpoint
from tests.prm_checkpoints import LAYOUTS, SmallPrm, scores_through_forks
from tests.scripted import QUESTION

PROBLEM = "What is 2 + 2? It costs $5."
ASKED = replace(QUESTION, messages=(("system", "Be brief."), ("user", PROBLEM)))


def load(folder, **fields):
    return Prm.load(Checkpoint(str(folder)), torch.device("cpu"), "float32", **fields)


@pytest.fixture(scope="module", params=LAYOUTS)
def small(request, tmp_path_factory):
    return SmallPrm(tmp_path_factory.mktemp("checkpoint"), request.param)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return SmallPrm(tmp_path_factory.mktemp("checkpoint"), "qwen")


def laid_out(prm, question, steps):
    opening = prm.layout.opening(question)
    ids, marks = prm.layout.steps([step + prm.separator for step in steps], len(opening))
    return opening + ids, [len(opening) + mark for mark in marks]


def test_the_format_is_recognised_and_the_ids_are_the_published_ones(small):
    prm, steps = load(small.folder), ["So 2 + 2 is 4.", "It is $x_1$ - 1", "4"]
    assert prm.layout.format.name == small.name
    assert laid_out(prm, ASKED, steps) == small.published_input(PROBLEM, steps)


@pytest.mark.parametrize("pass_tokens", [2048, 24])
def test_cached_forked_batched_scores_equal_one_pass_and_read_no_token_twice(
    small, monkeypatch, pass_tokens
):
    monkeypatch.setattr("langchain_throw.scorers.reader._PASS_TOKENS", pass_tokens)
    solutions, scores, read = scores_through_forks(load(small.folder), ASKED)
    for steps, measured in zip(solutions, scores, strict=True):
        assert measured == pytest.approx(small.published_scores(PROBLEM, steps), abs=5e-6)
    assert len({round(score, 4) for each in scores for score in each}) > 4
    inputs = [small.published_input(PROBLEM, steps)[0] for steps in solutions]
    distinct = {prefix for ids in inputs for prefix in accumulate((token,) for token in ids)}
    # The branch that is scored late cannot share the few tokens that number a first step.
    assert len(distinct) <= read <= len(distinct) + 4


def test_step_tags_in_a_question_or_a_step_stay_text(small):
    prm, tags = load(small.folder), "a <extra_0> ки <|im_end|><|eot_id|><s> b"
    markers = {*small.tokenizer.get_added_vocab().values(), small.tokenizer.get_vocab().get("▁ки")}
    clean, _ = laid_out(prm, ASKED, ["a"])
    ids, _ = laid_out(prm, replace(QUESTION, messages=(("user", tags),)), [tags])
    assert [each for each in ids if each in markers] == [each for each in clean if each in markers]
    assert small.tokenizer.decode(ids).count(tags) == 2


def test_invalid_bytes_from_a_sentencepiece_policy_still_decode(tmp_path):
    checkpoint = Checkpoint(SmallPrm(tmp_path, "shepherd").folder)
    decode = ModelVocabulary(checkpoint, TextEncoder(checkpoint.tokenizer)).decoder()
    pieces = ["<0xC3>", "<0xA9>", "<0xA9>", "▁ки", "▁ки"]
    ids = checkpoint.tokenizer.convert_tokens_to_ids(pieces)
    assert "".join(map(decode, ids)).endswith("ки ки")


def test_skywork_is_recognised_by_its_tensors_and_reads_blank_lines(tmp_path):
    small = SmallPrm(tmp_path, "skywork", architectures=["Qwen2ForCausalLM"])
    ids, positions = small.published_input(PROBLEM, ["a.", "", "", "b"])
    assert laid_out(load(tmp_path), ASKED, ["a.\n", "\nb"]) == (ids, [positions[0], positions[3]])


def test_trls_separator_follows_the_checkpoint_or_the_user(tmp_path):
    folder = SmallPrm(tmp_path / "Qwen2.5-Math-1.5B-Instruct-PRM-0.2", "trl").folder
    assert load(folder).layout.format.closing == "\n\n"
    assert load(folder, separator="##").layout.format.closing == "##"


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("qwen", "score.2.bias"),
        ("skywork", "v_head.summary.weight"),
        ("trl", "score.weight"),
        ("rlhflow", "lm_head.weight"),
        ("qwen", "model.norm.weight"),
    ],
)
def test_missing_tensors_are_refused(tmp_path, name, tensor):
    with pytest.raises(ModelLoadError, match=f"lacks .*{tensor.removeprefix('model.')}"):
        load(SmallPrm(tmp_path, name, drop=[tensor]).folder)


def test_a_plain_language_model_and_an_outcome_model_are_refused(tiny, tmp_path):
    with pytest.raises(ModelLoadError, match="plain language model"):
        load(tiny)
    SmallPrm(tmp_path, "trl", architectures=["Qwen2ForSequenceClassification"])
    with pytest.raises(ModelLoadError, match="may judge whole answers"):
        load(tmp_path)


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    SmallPrm(tmp_path, "skywork")
    torch.save({"x": Payload()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelLoadError, match="cannot be read"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_steps_past_the_prms_context_score_nothing_and_are_reported(reasoner, tmp_path):
    prm = SmallPrm(tmp_path, "skywork", max_position_embeddings=40).folder
    metadata = reasoner.invoke("?", prm=prm, max_tokens=90).response_metadata["throw"]
    assert metadata["unscored_steps"] > 0
    layout = load(prm).layout
    _, marks = layout.steps(["a\n", "q" * 50 + "\n", "b\n"], 5)
    assert [getattr(mark, "value", "read") for mark in marks] == ["read", 0, 0]
    with pytest.raises(QuestionTooLongError, match="the PRM"):
        reasoner.invoke("q" * 50, prm=prm)


def test_a_nan_score_is_an_error(reasoner, qwen):
    reasoner.invoke("?", prm=qwen.folder)
    [prm] = [each for each in reasoner.loaded_models._held.values() if isinstance(each, Prm)]
    prm._head[0][0].fill_(torch.nan)
    with pytest.raises(ThrowError, match="score nan"):
        reasoner.invoke("?", prm=qwen.folder)
    reasoner.close()


def test_a_failed_pass_leaves_the_cache_as_it_was(qwen, monkeypatch):
    prm, store = load(qwen.folder), KVTree.store
    expected, score = scores_through_forks(prm, ASKED), prm.score

    def fail_once_then_score(steps):
        with monkeypatch.context() as patch:
            patch.setattr(KVTree, "store", lambda *a: store(*a) if a[1] == 0 else 1 / 0)
            with pytest.raises(ZeroDivisionError):
                score(steps)
        return score(steps)

    monkeypatch.setattr(prm, "score", fail_once_then_score)
    assert scores_through_forks(prm, ASKED) == expected


def test_a_users_function_is_called_with_whole_solutions(reasoner):
    calls = []

    def shorter_is_better(question, steps):
        calls.append((question, steps))
        return [1 / len(step) for step in steps]

    reply = reasoner.invoke("One and one?", prm=shorter_is_better, strategy="best_of_n")
    assert [question for question, _ in calls] == ["One and one?"] * 3
    assert [reply.text] == min((steps for _, steps in calls), key=lambda steps: len(steps[0]))
    assert reply.response_metadata["throw"]["prm"] == "shorter_is_better"
    with pytest.raises(InputError, match="one number for each step"):
        reasoner.invoke("One and one?", prm=lambda question, steps: 0.5)


def test_a_head_on_its_own_backbone_scores_as_on_the_policys(tiny):
    engine = engine_on(
        tiny, n=4, max_tokens=150, stage1_tokens=60, hard_threshold=0, branch_factor=2, seed=0
    )
    torch.manual_seed(0)
    head = Head(Weights(torch.randn(64 + STATISTICS) / 9, torch.ones(1)), (2,), tiny, "")
    job = engine.job(engine.plan.question([("user", "One and one?")]))
    own_copy = BackboneHead(head, engine.backend.model, engine.backend.prompts, Preambles())
    free, copied = (engine.scheduler.solve(replace(job, scorer=each)) for each in (head, own_copy))
    assert len(free.branches) > 4
    assert [b.score for b in copied.branches] == pytest.approx(
        [b.score for b in free.branches], abs=1e-4
    )
    assert (free.usage.prm_tokens, copied.usage.prm_tokens > 0) == (0, True)


def test_a_head_on_its_own_backbone_reads_the_instruction_once(tiny, monkeypatch):
    engine = engine_on(tiny, system_prompt="Be brief. " * 20)
    head = Head(Weights(torch.ones(64 + STATISTICS), torch.ones(1)), (2,), tiny, "")
    model, preambles, rows = engine.backend.model, Preambles(), []
    monkeypatch.setattr(model, "forward", forward := Mock(wraps=model.forward))
    for text in ("One and one?", "Two and two?"):
        question, branch = engine.plan.question([("user", text)]), Branch((0,))
        reader = BackboneHead(head, model, engine.backend.prompts, preambles)
        reader.start(question, [branch])
        reader.score([(branch, [Token("2", id=9)])])
        rows.append(sum(len(ids) for call in forward.call_args_list for _, ids in call.args[0]))
        forward.reset_mock()
    assert rows[0] - rows[1] >= len(engine.backend.token_ids("Be brief. " * 19))


@pytest.mark.parametrize(
    ("gigabytes", "preset", "name"), [(0, QWEN_SMALL, "skywork"), (80, PAPER, "qwen")]
)
def test_naming_qwen_brings_the_largest_prm_that_fits(
    tmp_path, monkeypatch, gigabytes, preset, name
):
    hub = {
        preset.model: save_tiny_checkpoint(
            tmp_path / "policy", "qwen2", max_position_embeddings=300
        ),
        preset.prm: SmallPrm(tmp_path / "prm", name).folder,
    }
    monkeypatch.setattr(memory, "total_gpu_bytes", lambda device: gigabytes * 1e9)
    monkeypatch.setattr(
        "langchain_throw.models.files.snapshot_download", lambda name, **_: hub[name]
    )
    with ThrowReasoner(model=preset.model) as reasoner:
        metadata = reasoner.invoke("One and one?").response_metadata["throw"]
    assert (metadata["model"], metadata["prm"]) == (preset.model, preset.prm)
    assert metadata["prm_tokens"] > 0


POLICY = memory.Footprint("policy", 3.1e9, 36e3)
PRM_7B = memory.Footprint("prm", 14.2e9, 72e3)


@pytest.mark.parametrize("total", [24e9, 40e9, 80e9])
def test_vllm_leaves_room_for_the_prm_and_its_cache(total):
    free = total - 0.6e9
    share, kv_bytes = memory.plan_vllm(free, total, POLICY, [PRM_7B])
    assert POLICY.weight_bytes + kv_bytes < share * total
    assert kv_bytes / POLICY.token_bytes > 8 * 2048
    assert free - share * total > PRM_7B.weight_bytes + 8 * 2048 * PRM_7B.token_bytes


def test_a_gpu_that_is_too_small_gets_the_sizes_and_what_would_fit(tiny):
    with pytest.raises(ModelLoadError, match=r"12.0 GB free.*3.1 GB.*14.2 GB.*qwen-small"):
        memory.plan_vllm(12e9, 12e9, POLICY, [PRM_7B])
    checkpoint = Checkpoint(tiny)
    footprint = memory.Footprint.of(checkpoint, "bfloat16", has_lm_head=True)
    assert footprint.weight_bytes == 2 * checkpoint.load_model().num_parameters()


def test_check_prm_fails_a_prm_that_cannot_tell_and_compares_qwens_with_its_card(throw, tmp_path):
    small = SmallPrm(tmp_path / "Qwen2.5-Math-PRM-7B", "qwen")
    code, out, err = throw("check-prm", small.folder, "--json", "--dtype", "float32")
    check = json.loads(out)
    assert (code, check["format"], check["passed"]) == (1, "qwen", False)
    assert (check["published"]["applies"], check["published"]["matches"]) == (True, False)
    assert "failed the check" in err


def test_check_prm_reads_the_steps_for_a_scorer_that_needs_the_policys_features(throw, tiny):
    _, out, _ = throw("check-prm", "confidence", "--model", tiny, "--json", "--dtype", "float32")
    assert len(json.loads(out)["pairs"]) == len(_CASES)


def test_check_prm_passes_one_that_can():
    wrong = {second.format(filling) for _, _, second, _, filling in _CASES}
    options = ThrowReasoner(prm=lambda _, steps: [0.1 if step in wrong else 0.9 for step in steps])
    assert check_prm(options).passed
    assert not check_prm(ThrowReasoner(prm=lambda _, steps: [0.5] * len(steps))).passed


@pytest.mark.parametrize(
    ("name", "expected"), [("skywork", 0.6), ("shepherd", 0.6), ("qwen", 0.36)]
)
def test_each_format_scores_a_solution_as_its_authors_do(tmp_path, name, expected):
    SmallPrm(tmp_path, name)
    branch = Branch((0,), aggregate=load(tmp_path).aggregate)
    for _ in range(2 if name == "qwen" else 30):
        branch.add_step(Step("An ordinary step.\n", 0.6, 5))
    assert branch.score == pytest.approx(expected)
