"""Checkpoints for tests, and a check of the tree cache against the stock forward pass."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from langchain_throw.assembly.engine import Engine
from langchain_throw.config.options import Options
from langchain_throw.config.plan import Plan
from langchain_throw.runtime.cache import KVTree

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' }}"
)


def engine_on(model, device="cpu", dtype="float32", **fields):
    return Engine(
        Plan.of(Options(model=model, device=device, dtype=dtype, backend="transformers", **fields))
    )


def save_tiny_checkpoint(folder, architecture="llama", seed=0, shard_size="1GB", **overrides):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    backend.add_tokens(["<tool_call>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>")
    tokenizer.chat_template = _TEMPLATE
    tokenizer.save_pretrained(folder)
    shape = {
        "vocab_size": 264,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 1024,
        "initializer_range": 0.1,
        "eos_token_id": tokenizer.eos_token_id,
        "bos_token_id": None,
        "pad_token_id": None,
    }
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(architecture, **shape | overrides)
    )
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
        elif "norm" in name and architecture in ("gemma3_text", "olmo2"):
            parameter.data += 0.1 * torch.randn_like(parameter)
    # With a logit of 0 among far larger ones, the end token is never drawn.
    model.lm_head.weight.data.mul_(4)[tokenizer.eos_token_id] = 0
    model.bfloat16().save_pretrained(folder, max_shard_size=shard_size)
    return str(folder)


def logits_through_forks_and_prunes(model, name):
    """Grow two trees in shared passes; return their logits, and the stock model's in float32."""
    stock = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    history, ours, theirs = {}, [], []

    def start(tree, parent=None):
        sequence = tree.add_sequence(parent)
        history[sequence] = list(history.get(parent, []))
        return sequence

    def feed(*feeds):
        states = model.forward(feeds)
        for (sequence, tokens), rows in zip(feeds, states.rows, strict=True):
            history[sequence] += tokens
            ours.append(model.logits(states.final[list(rows)]).cpu())
            theirs.append(stock(torch.tensor([history[sequence]])).logits[0, -len(tokens) :])

    tree, other_tree, prompt = KVTree(), KVTree(), list(range(40, 52))
    a, b, c, other = start(tree), start(tree), start(tree), start(other_tree)
    feed((a, prompt), (other, prompt[:5]), (b, prompt), (c, prompt))
    assert tree.size == len(prompt)
    feed((a, [60]), (b, [60]), (c, [61, 62, 63]))
    feed((a, [64]), (b, list(range(70, 230))), (other, [65]))  # Outgrows the first allocation.
    left, right = start(tree, c), start(tree, c)
    tree.remove_sequence(c)
    tree.remove_sequence(b)
    feed((left, [66]), (right, [67, 68]), (a, [69]))
    assert tree.size == len(prompt) + 3 + 3 + 3
    feed((right, [70]), (other, [71]), (left, [70]))
    twin, size = start(tree, left), tree.size
    feed((left, list(range(80, 120))), (twin, [*range(80, 90), *range(130, 160)]), (a, [9] * 20))
    assert tree.size == size + 40 + 30 + 20
    return torch.cat(ours), torch.cat(theirs)
