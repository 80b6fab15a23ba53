"""Work that is done once: int8 weights, the instruction, and a chat's earlier turns."""

import json
import shutil

import pytest
import torch

from langchain_throw import ThrowReasoner
from langchain_throw.models.cache import ModelCache
from langchain_throw.runtime.cache import KVTree
from langchain_throw.runtime.int8 import Int8Linear
from langchain_throw.runtime.loading import Loader, Weights
from langchain_throw.runtime.model import TreeModel
from tests.checkpoints import save_tiny_checkpoint

needs_int8 = pytest.mark.skipif(not Int8Linear.is_available(), reason="this CPU has no int8 kernel")


@pytest.fixture
def load(tiny, tmp_path, monkeypatch):
    """Load a copy of the checkpoint afresh; give its logits, and how many layers were rounded."""
    monkeypatch.setenv("THROW_CACHE_DIR", str(tmp_path / "cache"))
    shutil.copytree(tiny, tmp_path / "model")
    rounded, quantize = [], Int8Linear._quantize
    monkeypatch.setattr(Int8Linear, "_quantize", lambda *a: rounded.append(1) or quantize(*a))

    def load():
        rounded.clear()
        weights = Weights(str(tmp_path / "model"), torch.device("cpu"), "int8")
        model = Loader(cache := ModelCache()).tree_model(weights)
        logits = model.logits(model.forward([(KVTree().add_sequence(), [5, 6, 7])]).final)
        del model
        cache.release()
        return logits.tolist(), len(rounded)

    return load


@needs_int8
def test_int8_weights_are_worked_out_once_and_again_where_damaged(load, tmp_path):
    logits, layers = load()
    assert layers > 4
    assert load() == (logits, 0)
    flipped, cut, gone, swapped, other, *_ = sorted(tmp_path.glob("cache/int8/*/*.safetensors"))
    content = flipped.read_bytes()
    flipped.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    cut.write_bytes(cut.read_bytes()[:200])
    gone.unlink()
    shutil.copy(other, swapped)
    assert [load(), load()] == [(logits, 4), (logits, 0)]


@needs_int8
def test_other_weights_or_another_torch_never_get_the_stored_ones(load, tmp_path, monkeypatch):
    logits, layers = load()
    monkeypatch.setattr(torch, "__version__", "99.0")
    assert load() == (logits, layers)
    save_tiny_checkpoint(tmp_path / "model", seed=1)
    changed, rounded = load()
    assert (changed != logits, rounded) == (True, layers)
    assert len([*tmp_path.glob("cache/int8/*/*.safetensors")]) == layers


@needs_int8
def test_a_cache_that_cannot_be_written_only_costs_time(load, tmp_path, caplog):
    (tmp_path / "cache").write_text("A file is in the way.")
    first = load()
    assert (load(), "cannot be kept" in caplog.text) == (first, True)


@pytest.fixture
def fed(monkeypatch):
    """The longest feed of each pass."""
    fed, forward = [], TreeModel.forward

    def counting(model, feeds, *rest):
        fed.append(max(len(tokens) for _, tokens in feeds))
        return forward(model, feeds, *rest)

    monkeypatch.setattr(TreeModel, "forward", counting)
    return fed


@needs_int8
def test_only_the_default_instruction_is_kept_for_the_next_process(tmp_path, monkeypatch, fed):
    monkeypatch.setenv("THROW_CACHE_DIR", str(tmp_path / "cache"))
    model = save_tiny_checkpoint(tmp_path / "model", max_position_embeddings=4096)

    def ask(**fields):
        fed.clear()
        with ThrowReasoner(preset="smol3", model=model, drafts="", dtype="int8", **fields) as each:
            text = each.invoke("How many?", n=1, max_tokens=6, seed=1).text
        return text, sum(fed)

    ask(system_prompt="A secret.")
    assert not [*tmp_path.glob("cache/int8/*/instruction*")]
    (text, cold), (again, warm) = ask(), ask()
    assert (again, warm < cold / 2) == (text, True)

    [file] = tmp_path.glob("cache/int8/*/instruction*")
    file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert [ask(), ask()] == [(text, cold), (text, warm)]
    config = tmp_path / "model" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rms_norm_eps": 0.5}))
    assert ask()[1] > 2 * warm


def test_a_chats_earlier_turns_are_not_read_again(tiny, fed):
    chat = [("user", "A long story. " * 40), ("assistant", "I see."), ("user", "How many?")]
    longer = [*chat, ("assistant", "Seven."), ("user", "And now?")]
    edited = [*chat[:2], ("user", "How much?")]
    with ThrowReasoner(model=tiny, n=2, max_tokens=6, seed=1, dtype="float32") as reasoner:
        for later in (longer, edited):
            cold = reasoner.invoke(later)
            reasoner.close()
            earlier = reasoner.invoke(chat).usage_metadata["input_tokens"]
            fed.clear()
            assert reasoner.invoke(later).text == cold.text
            assert sum(fed) < earlier / 4
            reasoner.close()
