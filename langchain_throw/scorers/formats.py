"""The published PRM formats, as data: a head's tensors, and how a solution is laid out."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from langchain_throw.config.presets import BOXED_PROMPT, PrmFormatName
from langchain_throw.errors import ModelLoadError
from langchain_throw.models.files import ModelFiles
from langchain_throw.search.branches import Aggregate


@dataclass(frozen=True)
class PrmFormat:
    """A solution is `opening`, then for each step its template and `closing`.

    The score is read at the last token of `closing`. Templates are `string.Template`s.
    """

    name: PrmFormatName
    separator: str
    """Ends a step in the policy's text."""
    closing: str
    aggregate: Aggregate = "product"
    opening: str = "$question"
    first_step: str = "$step"
    next_step: str = "$step"
    has_bos: bool = True
    """Whether the tokenizer's BOS comes first, if it has one."""
    tag: str | None = None
    """Text that must be one token, and that marks steps and nothing else."""
    reads_every_line: bool = False
    """Whether blank lines are steps of the layout too, and none is stripped."""
    head: tuple[str, ...] = ()
    """Linear layers, with a ReLU between them."""
    labels: int = 2
    """The head gives logits for (wrong, right), or one for right."""
    verdicts: tuple[str, str] | None = None
    """In place of a head: the tokens that a language model predicts for (wrong, right)."""


QWEN = PrmFormat(
    "qwen",
    separator="\n\n",
    opening=f"<|im_start|>system\n{BOXED_PROMPT}<|im_end|>\n"
    "<|im_start|>user\n$question<|im_end|>\n<|im_start|>assistant\n",
    closing="<extra_0>",
    tag="<extra_0>",
    has_bos=False,
    head=("score.0", "score.2"),
)
SKYWORK = PrmFormat(
    "skywork",
    separator="\n",
    aggregate="mean",
    opening="$question\n",
    closing="\n",
    reads_every_line=True,
    head=("v_head.summary",),
    labels=1,
)
# As TRL's PRMTrainer lays it out: nothing separates the question from the first step. Its
# authors judge a solution by whether any step is wrong.
TRL = PrmFormat("trl", separator="\n", closing="\n", aggregate="min", head=("score",))
SHEPHERD = PrmFormat(
    "shepherd",
    separator="\n",
    aggregate="min",
    first_step=" Step $number: $step",
    next_step="\nStep $number: $step",
    closing=" ки",
    tag=" ки",
    verdicts=(" -", " +"),
)
# Its templates come from the checkpoint's own chat template, which supplies any BOS.
RLHFLOW = PrmFormat(
    "rlhflow", separator="\n\n", closing="", aggregate="mean", has_bos=False, verdicts=("-", "+")
)

_FORMATS = {each.name: each for each in (QWEN, SKYWORK, TRL, SHEPHERD, RLHFLOW)}
_ARCHITECTURES = {
    "ForProcessRewardModel": QWEN,
    "ForPrmModel": SKYWORK,
    "ForTokenClassification": TRL,
}
_PUBLISHED_JUDGES = {"math-shepherd": SHEPHERD, "llama3.1-8b-prm": RLHFLOW}
_TRL_PARAGRAPH_MODELS = "-instruct-prm-0.2"


def declared_format(checkpoint: ModelFiles, name: PrmFormatName | None) -> PrmFormat | None:
    """The format, if the user, the config or a published name says which it is."""
    if name:
        return _FORMATS[name]
    for ending, prm_format in _ARCHITECTURES.items():
        if any(architecture.endswith(ending) for architecture in checkpoint.architectures):
            return prm_format
    published = (each for part, each in _PUBLISHED_JUDGES.items() if part in _base_name(checkpoint))
    return next(published, None)


def format_by_tensors(checkpoint: ModelFiles, tensors: Collection[str]) -> PrmFormat:
    """For a language model with no head, the format that it would have if it is a PRM at all."""
    for prm_format in (QWEN, SKYWORK):
        if any(name.startswith(prm_format.head) for name in tensors):
            return prm_format
    if "score.weight" in tensors:
        raise ModelLoadError(
            f"{checkpoint.name!r} is not a token classifier, so its head may judge whole answers "
            "and not steps. If TRL's PRMTrainer made it, set prm_format='trl'."
        )
    tokenizer = checkpoint.tokenizer
    has_tag = "\N{LOWER ONE EIGHTH BLOCK}ки" in tokenizer.get_vocab()
    return SHEPHERD if has_tag or not tokenizer.chat_template else RLHFLOW


def adapted(prm_format: PrmFormat, checkpoint: ModelFiles, separator: str | None) -> PrmFormat:
    """The format with what differs from one checkpoint to the next filled in."""
    if prm_format is TRL:
        # No file records the separator. This is TRL's default, but for Hugging Face's own PRMs.
        separator = separator or (
            "\n\n" if _TRL_PARAGRAPH_MODELS in _base_name(checkpoint) else "\n"
        )
        prm_format = replace(TRL, closing=separator)
    elif prm_format is RLHFLOW:
        prm_format = _from_chat_template(checkpoint)
    return replace(prm_format, separator=separator or prm_format.separator)


def _from_chat_template(checkpoint: ModelFiles) -> PrmFormat:
    """Each step is a user's turn, which the assistant answers with "+"."""
    first, second = "\ue000", "\ue001"
    turns = [("user", first), ("assistant", "+"), ("user", second), ("assistant", "+")]
    messages = [{"role": role, "content": text} for role, text in turns]
    tokenizer = checkpoint.tokenizer
    chat = (
        tokenizer.apply_chat_template(messages, tokenize=False) if tokenizer.chat_template else ""
    )
    if not (parts := re.match(rf"(.*){first}(.*?)(\+.*){second}", chat, re.DOTALL)):
        raise ModelLoadError(f"{checkpoint.name!r} lacks the chat template of RLHFlow's format.")
    before, closing, between = parts.groups()
    return replace(
        RLHFLOW,
        opening=before.replace("$", "$$") + "$question",
        first_step=" $step",
        next_step=between.replace("$", "$$") + "$step",
        closing=closing,
    )


def _base_name(checkpoint: ModelFiles) -> str:
    return checkpoint.name.rstrip("/").rpartition("/")[2].lower()
