"""Small PRMs in each published file layout, and their scores computed as their authors do."""

import io
import json
from pathlib import Path

import sentencepiece
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from langchain_throw.search.branches import Branch, Step
from langchain_throw.search.protocols import Token

SYSTEM = r"Please reason step by step, and put your final answer within \boxed{}."
_CORPUS = [
    f"{SYSTEM} Step {i}: so {i} + {i} - 1 is the answer ки\n\nWhat is it?" for i in range(99)
]
_LLAMA_TEMPLATE = (
    "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\nToday Date: 26 Jul 2024\n\n"
    "<|eot_id|>{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>{{ '\n\n' }}"
    "{{ m.content | trim }}<|eot_id|>{% endfor %}"
)
_QWEN_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<extra_0>"]
_LLAMA_TOKENS = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
_REMOTE_CODE = {
    "AutoConfig": "configuration_qwen2_rm.Qwen2RMConfig",
    "AutoModel": "modeling_qwen2_rm.Qwen2ForProcessRewardModel",
}
# (model type, architecture, the head's layers with their outputs; None is the hidden size)
LAYOUTS = {
    "qwen": ("qwen2", "Qwen2ForProcessRewardModel", {"score.0": None, "score.2": 2}),
    "skywork": ("qwen2", "Qwen2ForPrmModel", {"v_head.summary": 1}),
    "trl": ("qwen2", "Qwen2ForTokenClassification", {"score": 2}),
    "rlhflow": ("llama", "LlamaForCausalLM", {}),
    "shepherd": ("llama", "LlamaForCausalLM", {}),
}


class SmallPrm:
    """`backbone` names a pretrained model to build on. `config` overrides what is saved."""

    def __init__(self, folder, name, backbone=None, *, drop=(), **config):
        self.name, self.folder = name, str(folder)
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        model_type, architecture, layers = LAYOUTS[name]
        torch.manual_seed(0)
        if backbone:
            self.model = AutoModelForCausalLM.from_pretrained(backbone, dtype=torch.float32)
            _save_pretrained_tokenizer(folder, backbone)
        else:
            self.model = _random_model(model_type)
            _save_sentencepiece(folder) if name == "shepherd" else _save_bpe(folder, name)
        self.model.requires_grad_(False)
        self._save_config(folder, model_type, architecture, config)
        self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not layers and not backbone:
            self._teach_verdicts()
        size, self.head = self.model.config.hidden_size, {}
        for layer, outputs in layers.items():
            self.head[f"{layer}.weight"] = torch.randn(outputs or size, size) / size**0.5
            self.head[f"{layer}.bias"] = torch.randn(outputs or size)
        tensors = {k: v.clone() for k, v in self.model.state_dict().items() if k not in drop}
        if backbone and model_type == "qwen2":  # Qwen2 has these biases, and Llama has not.
            for key in [
                k
                for k in tensors
                if k.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight"))
            ]:
                tensors[key.replace("weight", "bias")] = torch.zeros(len(tensors[key]))
        _save_weights(folder, name, tensors | {k: v for k, v in self.head.items() if k not in drop})

    def _save_config(self, folder, model_type, architecture, overrides):
        config = self.model.config.to_dict() | {"model_type": model_type}
        config["architectures"] = [architecture]
        if self.name in ("qwen", "skywork"):
            config["auto_map"] = _REMOTE_CODE
            for module in ("configuration_qwen2_rm", "modeling_qwen2_rm"):
                (folder / f"{module}.py").write_text("raise SystemExit('ran remote code')")
        (folder / "config.json").write_text(json.dumps(config | overrides))

    def _teach_verdicts(self):
        """Every token carries a constant, from which + and - get nearly all the probability."""
        self.model.model.embed_tokens.weight[:, 0] = 3
        self.model.lm_head.weight[self._verdicts(), 0] = 4

    def _verdicts(self):
        return self.tokenizer.convert_tokens_to_ids(
            ["▁-", "▁+"] if self.name == "shepherd" else ["-", "+"]
        )

    def published_input(self, question, steps):
        """The ids, and the positions at which the scores are read."""
        tokenizer = self.tokenizer

        def encode(text):
            return tokenizer.encode(text, add_special_tokens=False)

        def at(ids, token):
            return [
                i for i, each in enumerate(ids) if each == tokenizer.convert_tokens_to_ids(token)
            ]

        if self.name == "qwen":
            ids = encode(
                f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n"
                f"<|im_start|>assistant\n{'<extra_0>'.join(steps)}<extra_0>"
            )
            return ids, at(ids, "<extra_0>")
        if self.name == "shepherd":
            numbered = "\n".join(f"Step {i}: {step} ки" for i, step in enumerate(steps, 1))
            ids = sentencepiece.SentencePieceProcessor(f"{self.folder}/tokenizer.model").encode(
                f"{question} {numbered}", add_bos=True
            )
            return ids, at(ids, "▁ки")
        positions = []
        if self.name == "rlhflow":
            chat = []
            for text in [f"{question} {steps[0]}", *steps[1:]]:
                chat += [{"role": "user", "content": text}, {"role": "assistant", "content": "+"}]
                ids = tokenizer.apply_chat_template(chat)["input_ids"]
                positions.append(at(ids, "+")[-1] - 1)
            return ids[: positions[-1] + 1], positions
        ids = encode(f"{tokenizer.bos_token}{question}\n" if self.name == "skywork" else question)
        for step in steps:
            ids += encode(step) + encode("\n")
            positions.append(len(ids) - 1)
        return ids, positions

    def published_scores(self, question, steps):
        ids, positions = self.published_input(question, steps)
        states = self.model.model(torch.tensor([ids])).last_hidden_state[0, positions]

        def layer(name, inputs):
            return inputs @ self.head[f"{name}.weight"].T + self.head[f"{name}.bias"]

        if self.name == "skywork":
            return layer("v_head.summary", states)[:, 0].sigmoid().tolist()
        if self.name == "qwen":
            logits = layer("score.2", layer("score.0", states).relu())
        elif self.name == "trl":
            logits = layer("score", states)
        else:
            logits = self.model.lm_head(states)[:, self._verdicts()]
        return logits.softmax(-1)[:, 1].tolist()


def _random_model(model_type):
    config = AutoConfig.for_model(
        model_type,
        vocab_size=512,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=4096,
        initializer_range=0.1,
    )
    return AutoModelForCausalLM.from_config(config)


def _save_bpe(folder, name):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    special = _LLAMA_TOKENS if name == "rlhflow" else _QWEN_TOKENS
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=330, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(_CORPUS, trainer)
    backend.add_special_tokens(special)
    bos = {"rlhflow": special[0], "skywork": "<|im_start|>"}.get(name)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=bos)
    tokenizer.chat_template = _LLAMA_TEMPLATE if name == "rlhflow" else None
    tokenizer.save_pretrained(folder)


def _save_pretrained_tokenizer(folder, backbone):
    """A spare special token becomes the step tag, so that the vocabulary keeps its size."""
    AutoTokenizer.from_pretrained(backbone).save_pretrained(folder)
    for file in folder.glob("*token*.json"):
        file.write_text(file.read_text().replace("<empty_output>", "<extra_0>"))


def _save_sentencepiece(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=400,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    settings = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "legacy": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _save_weights(folder, name, tensors):
    if name == "skywork":
        return torch.save(tensors, folder / "pytorch_model.bin")
    if name == "trl":
        tensors.pop("lm_head.weight")
        return save_file(tensors, folder / "model.safetensors")
    file, shard, save = "model.safetensors", "model-0000{}-of-00002.safetensors", save_file
    if name == "shepherd":
        file, shard, save = "pytorch_model.bin", "pytorch_model-0000{}-of-000002.bin", torch.save
    places = {key: shard.format(index % 2 + 1) for index, key in enumerate(tensors)}
    for place in set(places.values()):
        save({key: tensors[key] for key in tensors if places[key] == place}, folder / place)
    (folder / f"{file}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def scores_through_forks(scorer, question):
    """Score a small tree in two rounds; return the leaves' steps and scores, and tokens read."""
    read = []

    def score(*new):
        steps = [(branch, [Token(text + scorer.separator)]) for branch, text in new]
        for (branch, [token]), each in zip(steps, scorer.score(steps), strict=True):
            branch.add_step(Step(token.text, each.value, 1, each.is_unread))
            read.append(each.tokens_read)

    a, b, late = (Branch((index,)) for index in range(3))
    scorer.start(question, [a, b, late])
    score((a, "So 2 + 2 is 4."), (b, "What is it? " * 9 + "No."), (a, "It is $x_1$ - 1."))
    left, right = a.fork(0), a.fork(1)
    scorer.fork(a, left)
    scorer.fork(a, right)
    scorer.release(a)
    score((left, "The answer is 3."), (late, "Déjà vu: 4"), (right, "The answer is 4."), (b, "4"))
    for branch in (leaves := (left, right, b, late)):
        scorer.release(branch)
    solutions = [[step.text.strip() for step in branch.steps] for branch in leaves]
    return solutions, [[step.score for step in branch.steps] for branch in leaves], sum(read)
