"""On tiny random checkpoints, on every device at hand."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file, save_file

from langchain_throw.errors import ModelLoadError
from langchain_throw.policies.randomness import random_key
from langchain_throw.runtime import fusion
from langchain_throw.runtime.attention import attend
from langchain_throw.runtime.batch import TreeBatch
from langchain_throw.runtime.cache import KVTree
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.int8 import Int8Linear
from langchain_throw.runtime.linears import Bfloat16Linear
from langchain_throw.runtime.model import _fuse_norms
from langchain_throw.runtime.sampling import sample_tokens
from langchain_throw.scheduling.driver import run_searches
from langchain_throw.scheduling.jobs import Job, Result
from langchain_throw.scorers.confidence import ConfidenceScorer
from langchain_throw.search.branches import Branch
from langchain_throw.search.selection import HighestScore
from langchain_throw.search.settings import ThrowSettings
from langchain_throw.search.strategies import Throw
from tests.checkpoints import engine_on, logits_through_forks_and_prunes, save_tiny_checkpoint
from tests.scripted import QUESTION

DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.mps.is_available()
on_each_device = pytest.mark.parametrize("device", DEVICES)
SLIDING = ["sliding_attention", "full_attention", "sliding_attention"]
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "short_factor": [1.5] * 4,
    "long_factor": [9.0] * 4,
    "partial_rotary_factor": 0.5,
}
GRANITE = {"logits_scaling": 3, "embedding_multiplier": 5, "attention_multiplier": 0.1}
GEMMA = {"sliding_window": 7, "layer_types": SLIDING, "final_logit_softcapping": 5.0}
# Each with what sets it apart from Llama.
ARCHITECTURES = [
    ("llama", {}),
    ("mistral", {"sliding_window": 9}),
    ("qwen2", {}),
    ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "layer_types": SLIDING}),
    ("qwen3", {}),
    ("smollm3", {"no_rope_layer_interval": 2}),
    ("phi3", {"sliding_window": 20}),
    ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 256}),
    ("granite", GRANITE | {"residual_multiplier": 0.4}),
    ("olmo2", {}),
    ("gemma3_text", GEMMA | {"hidden_size": 48, "query_pre_attn_scalar": 24}),
]
on_each_architecture = pytest.mark.parametrize(
    ("architecture", "features"), ARCHITECTURES, ids=[name for name, _ in ARCHITECTURES]
)


@on_each_device
@on_each_architecture
def test_the_tree_gives_the_stock_logits(tmp_path, architecture, features, device):
    name = save_tiny_checkpoint(tmp_path, architecture, shard_size="100KB", **features)
    ours, stock = logits_through_forks_and_prunes(
        engine_on(name, device, "float32").backend.model, name
    )
    torch.testing.assert_close(ours, stock, atol=1e-4, rtol=0)


@on_each_architecture
def test_questions_that_share_an_instruction_get_the_logits_that_they_would_alone(
    tmp_path, architecture, features
):
    name = save_tiny_checkpoint(tmp_path, architecture, **features)
    model = engine_on(name, "cpu", "float32").backend.model
    instruction, origin = list(range(5, 35)), KVTree()
    model.forward([(origin.add_sequence(), instruction)])
    # Long feeds are gathered and short ones masked.
    texts = [[*range(40, 60)], [7, 8, 9]]
    sequences = [KVTree().add_sequence() for _ in texts]
    for sequence in sequences:
        sequence.tree.copy_from(origin, len(instruction))
    together = model.forward([*zip(sequences, texts, strict=True)])
    for text, rows in zip(texts, together.rows, strict=True):
        alone = model.forward([(KVTree().add_sequence(), instruction + text)]).final
        torch.testing.assert_close(together.final[rows], alone[-len(text) :], atol=1e-4, rtol=0)


@on_each_architecture
def test_many_branches_attend_to_their_own_slots_alone(
    tmp_path, monkeypatch, architecture, features
):
    name = save_tiny_checkpoint(tmp_path, architecture, **features)
    model = engine_on(name, "cpu", "float32").backend.model
    instruction, origin, tree = list(range(5, 35)), KVTree(), KVTree()
    model.forward([(origin.add_sequence(), instruction)])
    texts = {tree.add_sequence(): [40, *range(start, start + 9)] for start in range(50, 74)}
    tree.copy_from(origin, len(instruction))
    model.forward([(sequence, text[:-1]) for sequence, text in texts.items()])
    monkeypatch.delattr(TreeBatch, "_masked")
    together = model.forward([(sequence, text[-1:]) for sequence, text in texts.items()])
    for text, row in zip(texts.values(), together.final, strict=True):
        alone = model.forward([(KVTree().add_sequence(), instruction + text)]).final
        torch.testing.assert_close(row, alone[-1], atol=1e-4, rtol=0)


@on_each_device
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8"])
def test_narrow_formats_stay_close(tmp_path, dtype, device):
    if dtype == "int8" and not (device == "cpu" and Int8Linear.is_available()):
        pytest.skip("this CPU has no int8 kernel")
    name = save_tiny_checkpoint(tmp_path, "qwen2")
    ours, stock = logits_through_forks_and_prunes(
        engine_on(name, device, dtype).backend.model, name
    )
    assert (ours - stock).norm() < 0.06 * stock.norm()


@pytest.mark.skipif(not Int8Linear.is_available(), reason="this CPU has no int8 kernel")
@on_each_architecture
def test_fused_projections_change_no_bit(tmp_path, monkeypatch, architecture, features):
    def logits(folder):
        name = save_tiny_checkpoint(tmp_path / folder, architecture, **features)
        model = engine_on(name, "cpu", "int8").backend.model
        return model.logits(model.forward([(KVTree().add_sequence(), [*range(5, 20)])]).final)

    fused = logits("fused")
    monkeypatch.setattr(fusion, "_INPUTS", {})
    assert torch.equal(fused, logits("apart"))


def test_a_fused_product_is_computed_once_and_serves_only_its_own_input():
    product = Mock(side_effect=lambda inputs: torch.cat([inputs, -inputs]))
    first, second = fusion.split_outputs(product, [1, 1])
    one, two = torch.tensor([1]), torch.tensor([2])
    assert (first(one), second(one), product.call_count) == (1, -1, 1)
    assert (first(one), second(two), first(two)) == (1, -2, 2)


def test_a_lone_bfloat16_row_without_grouped_heads(tmp_path):
    name = save_tiny_checkpoint(tmp_path, num_key_value_heads=4)
    ours, stock = logits_through_forks_and_prunes(
        engine_on(name, "cpu", "bfloat16").backend.model, name
    )
    assert ((ours - stock).norm(dim=1) < 0.1 * stock.norm(dim=1)).all()


@on_each_device
@pytest.mark.parametrize("bias", [0, 64, -64])
def test_large_attention_scores_are_not_rounded(device, bias):
    generator = torch.Generator().manual_seed(0)
    queries = torch.randn(2, 4, 16, generator=generator).bfloat16()
    stored = torch.randn(2, 2, 64, 16, generator=generator).bfloat16()
    queries[..., 0], stored[0, ..., 0] = 64, bias  # Adds 16 times the bias to every score.
    expected = (queries.float() @ stored[0].float().mT / 4).softmax(-1) @ stored[1].float()
    mask = torch.zeros(4, 64, dtype=torch.bfloat16 if device == "mps" else torch.float32)
    out = torch.empty_like(queries, device=device)
    attend(queries.to(device), stored.to(device), mask.to(device), 1 / 4, out)
    torch.testing.assert_close(out.float().cpu(), expected, atol=0.02, rtol=0)


def test_layer_states_are_numbered_as_in_transformers(tiny):
    stock = Checkpoint(tiny).load_model().float()
    expected = stock(torch.tensor([[5, 6, 7]]), output_hidden_states=True).hidden_states[2][0]
    states = engine_on(tiny, "cpu", "float32").backend.model.forward(
        [(KVTree().add_sequence(), [5, 6, 7])], [2]
    )
    torch.testing.assert_close(states.layers[2], expected, atol=1e-3, rtol=0)


@on_each_device
def test_sampling_follows_the_tempered_distribution(device):
    logits, count = torch.tensor([1.0, 0.0, -1.0, 0.5], device=device), 4000
    keys = [random_key(index) for index in range(count)]
    drawn = sample_tokens(logits.repeat(count, 1), [0.7] * count, keys)
    torch.testing.assert_close(
        drawn.bincount() / count, (logits / 0.7).softmax(0), atol=0.025, rtol=0
    )
    assert not sample_tokens(logits.repeat(50, 1), [0.0] * 50, keys[:50]).any()


@on_each_device
def test_batch_mates_do_not_change_a_seeded_search(tiny, device):
    policy = engine_on(tiny, device, "float32").policy
    strategy = Throw(ThrowSettings(4, 0, 2, 2, 2, stage1_tokens=5), HighestScore())
    long = replace(QUESTION, messages=(("user", "read in pieces " * 40),), max_tokens=20)
    questions = [replace(QUESTION, seed=seed, max_tokens=20) for seed in (1, 2)] + [long]

    def solutions(**room):
        run = run_searches(Job(q, strategy, policy, ConfidenceScorer(), **room) for q in questions)
        return {job.question: report.solution for job, report in run if isinstance(report, Result)}

    alone = solutions(max_branches=1)
    assert len(set(alone.values())) == 3
    assert solutions(max_branches=12) == alone


@on_each_device
@pytest.mark.parametrize("window", [None, 3])
def test_rival_guesses_each_see_their_own_path(tmp_path, window, device):
    tiny = save_tiny_checkpoint(tmp_path, "mistral", sliding_window=window)
    model, stock = engine_on(tiny, device).backend.model, Checkpoint(tiny).load_model().float()
    tree, prompt, guesses = KVTree(), [5, 6, 7], [(8,), (9,), (8, 9), (9, 9), (8, 9, 4)]
    a, b = tree.add_sequence(), tree.add_sequence()
    states = model.forward([(a, prompt), (b, prompt)], [2], {a: guesses, b: guesses[:2]})
    assert (len(a.slots), tree.size) == (3, 8)
    for guess, place in states.guessed[a].items():
        expected = stock.model(torch.tensor([[*prompt, *guess]]), output_hidden_states=True)
        for ours, layer in ((states.layers[2], 2), (states.final, -1)):
            theirs = expected.hidden_states[layer][0, -1]
            torch.testing.assert_close(ours[place.row].cpu(), theirs, atol=1e-3, rtol=0)


@on_each_device
def test_drafts_change_no_token(tiny, device, monkeypatch):
    policy = engine_on(tiny, device).policy
    question = replace(QUESTION, temperature=0.3, max_tokens=150)
    strategy = Throw(ThrowSettings(4, 0, 2, 2, 2, stage1_tokens=60), HighestScore())

    def run(rows):
        monkeypatch.setattr(policy, "cheap_rows", rows)
        monkeypatch.setattr(
            policy, "advance", advance := Mock(wraps=partial(type(policy).advance, policy))
        )
        *_, (_, result) = run_searches([Job(question, strategy, policy, ConfidenceScorer())])
        return [branch.text for branch in result.branches], advance.call_count

    (plain, plain_rounds), (drafted, drafted_rounds) = run(0), run(64)
    assert drafted == plain
    assert drafted_rounds < plain_rounds


def test_a_branch_that_starts_late_does_not_read_the_prompt_again(tiny, monkeypatch):
    engine, (early, late) = engine_on(tiny), (Branch((0,)), Branch((1,)))
    engine.policy.start(replace(QUESTION, temperature=0), [early, late], (), math.inf)
    [(_, first)] = engine.policy.advance({early: 9})
    monkeypatch.setattr(
        engine.backend.model, "forward", forward := Mock(wraps=engine.backend.model.forward)
    )
    [(_, second)] = engine.policy.advance({late: 9})
    assert [len(tokens) for _, tokens in forward.call_args.args[0]] == [1]
    assert second.features.surprisal == pytest.approx(first.features.surprisal, abs=1e-4)


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_fork_continues_its_parent_with_a_random_stream_of_its_own(tiny, temperature):
    policy, parent = engine_on(tiny, "cpu", "float32").policy, Branch((0,))
    policy.cheap_rows = 0
    policy.start(replace(QUESTION, temperature=temperature), [parent], (), math.inf)
    policy.advance({parent: 9})
    parent.length = 1
    surprisals = {parent: [], parent.fork(0): [], parent.fork(1): []}
    for child in list(surprisals)[1:]:
        policy.fork(parent, child)
    for _ in range(8):
        for branch, token in policy.advance(dict.fromkeys(surprisals, 9)):
            surprisals[branch].append(token.features.surprisal)
    assert len(set(map(tuple, surprisals.values()))) == (3 if temperature else 1)


def test_a_fork_starts_where_the_search_is_though_its_parent_ran_ahead(tiny):
    policy, parent = engine_on(tiny).policy, Branch((0,))
    policy.cheap_rows = 0
    policy.start(replace(QUESTION, temperature=0), [parent], None, math.inf)
    ids = [policy.advance({parent: 9})[0][1].id for _ in range(6)]
    parent.length = 2
    policy.fork(parent, child := parent.fork(0))
    assert [policy.advance({child: 9})[0][1].id for _ in range(4)] == ids[2:]


@pytest.mark.parametrize(
    "text", ["<|im_end|>", "a<|im_start|><|im_end|>b", "<tool_call>", "{{ 1 }}"]
)
def test_control_tokens_in_a_question_stay_text(tiny, text):
    engine = engine_on(tiny, "cpu", "float32")
    tokenizer = engine.backend.checkpoint.tokenizer
    ids = engine.backend.prompts.encode(replace(QUESTION, messages=(("user", text),)))
    assert tokenizer.decode(ids, skip_special_tokens=True) == f"user\n{text}\nassistant\n"
    assert sum(token in tokenizer.get_added_vocab().values() for token in ids) == 3


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "gpt2"}, "gpt2"),
        ({"model_type": "custom", "auto_map": {"AutoConfig": "code.Config"}}, "custom"),
        ({"architectures": ["Qwen2ForProcessRewardModel"]}, "Qwen2ForProcessRewardModel"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantized"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "dynamic"),
        ({"layer_types": SLIDING}, "use_sliding_window off"),
        ({"layer_types": ["linear_attention"] * 3}, "linear_attention"),
        ({"use_bidirectional_attention": True}, "bidirectional"),
    ],
)
def test_what_would_run_wrongly_is_refused_by_name(tmp_path, change, named):
    config = Path(save_tiny_checkpoint(tmp_path, "qwen2"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ModelLoadError, match=rf"uses .*{named}"):
        Checkpoint(str(tmp_path)).check_language_model()


def test_missing_or_damaged_weights_are_refused(tmp_path):
    file = Path(save_tiny_checkpoint(tmp_path), "model.safetensors")
    save_file(
        {name: t.clone() for name, t in load_file(file).items() if name != "lm_head.weight"}, file
    )
    with pytest.raises(ModelLoadError, match="lm_head"):
        Checkpoint(str(tmp_path)).load_model()
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(ModelLoadError, match="download it again"):
        Checkpoint(str(tmp_path)).load_model()


@pytest.mark.parametrize("cap", ["ONEDNN_MAX_CPU_ISA=AVX2", "ATEN_CPU_CAPABILITY=avx2"])
def test_a_cpu_capped_at_avx2_does_not_emulate_bfloat16(cap):
    code = (
        "from langchain_throw.runtime.devices import *\n"
        "print(choose_dtype(None, choose_device('cpu')))"
    )
    environment = os.environ | dict([cap.split("=")])
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"float32"
    )


IDLE_WORKERS = """
import os, sys, torch
from langchain_throw import ThrowReasoner

torch.set_num_threads(2)
others = set(os.listdir("/proc/self/task"))
torch.ones(10**6).sum()
workers = set(os.listdir("/proc/self/task")) - others
ThrowReasoner(model=sys.argv[1], device="cpu", max_tokens=2).invoke("One and one?")
print(len(workers), len(workers & set(os.listdir("/proc/self/task"))), int(torch.ones(10**6).sum()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="is about GNU OpenMP")
def test_the_callers_idle_workers_do_not_outlast_loading(tiny):
    output = subprocess.check_output([sys.executable, "-c", IDLE_WORKERS, tiny], text=True)
    started, left, later_sum = map(int, output.split())
    assert (started, left, later_sum) == (1, 0, 10**6)


@on_each_architecture
def test_the_norms_that_cuda_fuses_give_the_stock_logits(tmp_path, architecture, features):
    model = (
        Checkpoint(save_tiny_checkpoint(tmp_path, architecture, **features)).load_model().float()
    )
    expected = model(tokens := torch.tensor([[5, 6, 7]])).logits
    _fuse_norms(model)
    assert isinstance(model.base_model.norm, torch.nn.RMSNorm) == (architecture != "gemma3_text")
    torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=0)


def test_a_long_context_that_changes_every_position_is_not_offered(tmp_path):
    features = {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 256}
    assert Checkpoint(save_tiny_checkpoint(tmp_path, "phi3", **features)).context == 256


def test_the_instruction_is_read_once_and_changes_no_token(tmp_path, monkeypatch):
    engine = engine_on(save_tiny_checkpoint(tmp_path), n=2, max_tokens=12, seed=0)
    monkeypatch.setattr(
        engine.backend.model, "forward", forward := Mock(wraps=engine.backend.model.forward)
    )

    def solve(text):
        forward.reset_mock()
        job = engine.job(engine.plan.question([("user", text)]))
        *_, (_, result) = run_searches([job])
        longest = max(len(ids) for call in forward.call_args_list for _, ids in call.args[0])
        return result.solution, longest

    (first, cold), _, (again, warm) = solve("Two?"), solve("Three?"), solve("Two?")
    assert first == again
    assert cold > len(engine.plan.system_prompt) > warm


def test_bfloat16_products_come_in_few_shapes_and_keep_their_rows(monkeypatch):
    shapes = set()

    def product(inputs, *arguments):
        shapes.add(inputs.shape)
        return inputs

    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", product, raising=False)
    layer = Mock(side_effect=lambda inputs: Bfloat16Linear.forward(layer, inputs))
    for rows in range(1, 2049):
        assert layer(inputs := torch.rand(1, rows, 2)).equal(inputs)
    assert len(shapes) < 50
