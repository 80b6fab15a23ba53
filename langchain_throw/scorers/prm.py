"""A published PRM in this process: one loader and one scorer for every format."""

from collections.abc import Iterator, Sequence

import torch
from torch.nn.functional import linear

from langchain_throw.config.presets import PrmFormatName
from langchain_throw.errors import ModelLoadError
from langchain_throw.policies.backend import Backend
from langchain_throw.runtime.cache import KVTree
from langchain_throw.runtime.checkpoints import Checkpoint, Tensors
from langchain_throw.runtime.loading import Loader, Weights
from langchain_throw.runtime.model import TreeModel
from langchain_throw.scorers.formats import PrmFormat, adapted, declared_format, format_by_tensors
from langchain_throw.scorers.layout import Layout, Mark
from langchain_throw.scorers.reader import Reading, TreeReader
from langchain_throw.scorers.source import ScorerSource
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import (
    NewSteps,
    Question,
    Scorer,
    StepScore,
    by_branch,
    text_of,
)

_Layers = list[tuple[torch.Tensor, torch.Tensor | None]]

_PROBE = Question((("user", "What is 12 + 30?"),), temperature=0, max_tokens=1, seed=0)
_PROBE_STEP = "12 + 30 = 42."
# A PRM is trained to say nothing else after a step. A plain model hardly ever says either.
_MIN_VERDICT_PROBABILITY = 0.5


class Prm(TreeReader):
    survives_fork = True

    def __init__(self, layout: Layout, model: TreeModel, head: _Layers) -> None:
        super().__init__(model)
        self.layout, self.aggregate = layout, layout.format.aggregate
        self._head = [
            (weight.to(model.device), None if bias is None else bias.to(model.device))
            for weight, bias in head
        ]

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        device: torch.device,
        dtype: str,
        format_name: PrmFormatName | None = None,
        separator: str | None = None,
    ) -> Prm:
        checkpoint.check_backbone()
        tensors = checkpoint.load_tensors()
        declared = declared_format(checkpoint, format_name)
        prm_format = declared or format_by_tensors(checkpoint, tensors)
        vocabulary = tensors.get("lm_head.weight")
        if vocabulary is None and checkpoint.config.tie_word_embeddings:
            vocabulary = tensors.get("model.embed_tokens.weight")
        try:
            layout = Layout(adapted(prm_format, checkpoint, separator), checkpoint)
            verdicts = [layout.token(verdict) for verdict in prm_format.verdicts or ()]
        except ModelLoadError as error:
            raise (error if declared or prm_format.head else _not_a_prm(checkpoint)) from None
        if not verdicts:
            head, vocabulary = _head_layers(checkpoint, prm_format, tensors), None
        elif vocabulary is None:
            raise _lacks(checkpoint, ["lm_head.weight"])
        else:
            head = [(vocabulary[verdicts].float(), None)]
        prm = cls(layout, TreeModel(checkpoint.build_backbone(tensors), device, dtype), head)
        if vocabulary is not None and not declared and not prm._gives(verdicts, vocabulary):
            raise _not_a_prm(checkpoint)
        return prm

    @property
    def separator(self) -> str:
        return self.layout.format.separator

    def start(self, question: Question, branches: Sequence[Branch]) -> None:
        self._open(branches, self.layout.opening(question))

    def score(self, steps: NewSteps) -> list[StepScore]:
        ids, marks = {}, {}
        for branch, new in by_branch(steps).items():
            texts = [text_of(tokens) for tokens in new]
            ids[branch], marks[branch] = self.layout.steps(
                texts, self._length(branch), branch.steps
            )
        with self._reading(ids) as readings:
            scores = {b: iter([*self._scores(readings[b], len(ids[b]), marks[b])]) for b in ids}
        return [next(scores[branch]) for branch, _ in steps]

    def _scores(self, reading: Reading, count: int, marks: list[Mark]) -> Iterator[StepScore]:
        positions = [mark for mark in marks if isinstance(mark, int)]
        values = self._judge(reading.states(count)[positions, 0]) if positions else []
        costs = [reading.tokens_read, *[0] * len(positions)]
        read = map(StepScore, values, costs, strict=False)
        return (next(read) if isinstance(mark, int) else mark for mark in marks)

    def _judge(self, states: torch.Tensor) -> list[float]:
        outputs = linear(states.float(), *self._head[0])
        for layer in self._head[1:]:
            outputs = linear(outputs.relu(), *layer)
        margin = outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]
        return margin.sigmoid().tolist()

    def _gives(self, verdicts: list[int], vocabulary: torch.Tensor) -> bool:
        """Such PRMs have a plain language model's config and tensors; only their words differ."""
        opening = self.layout.opening(_PROBE)
        ids = opening + self.layout.steps([_PROBE_STEP], len(opening))[0]
        state = self.model.forward([(KVTree().add_sequence(), ids)]).final[-1]
        logits = linear(state.to(vocabulary), vocabulary).float()
        return bool(logits.softmax(0)[verdicts].sum() >= _MIN_VERDICT_PROBABILITY)


class PrmSource(ScorerSource):
    weights: Weights

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._layout = self.plan.options.prm_format, self.plan.options.prm_separator
        self.weights = self._own_weights(self.plan.prm, self._layout)
        self._loader = Loader(self.cache)

    def check(self) -> None:
        self._loader.checkpoint(self.weights.name).check_backbone()

    def load(self, question: Question, deadline: float) -> Scorer:
        weights, checkpoint = self.weights, self._loader.checkpoint(self.weights.name)
        prm = self._loader.load(
            Prm, weights, lambda: Prm.load(checkpoint, weights.device, weights.dtype, *self._layout)
        )
        prm.layout.opening(question)  # Refuses a long question before it queues.
        return prm


def _head_layers(checkpoint: Checkpoint, prm_format: PrmFormat, tensors: Tensors) -> _Layers:
    names = [f"{layer}.{part}" for layer in prm_format.head for part in ("weight", "bias")]
    if missing := [name for name in names if name not in tensors]:
        raise _lacks(checkpoint, missing)
    weights, biases = ([tensors[name].float() for name in names[at::2]] for at in (0, 1))
    if len(weights[-1]) != prm_format.labels or weights[0].shape[1:] != (
        checkpoint.config.hidden_size,
    ):
        raise ModelLoadError(
            f"The head of {checkpoint.name!r} has the shapes {[list(w.shape) for w in weights]}. "
            f"In the format {prm_format.name!r} it maps a state to {prm_format.labels} logits."
        )
    return list(zip(weights, biases, strict=True))


def _lacks(checkpoint: Checkpoint, names: list[str]) -> ModelLoadError:
    return ModelLoadError(
        f"{checkpoint.name!r} lacks tensors of its PRM head: {', '.join(names)}. Name a complete "
        "checkpoint; one that was saved as a plain language model has lost its head."
    )


def _not_a_prm(checkpoint: Checkpoint) -> ModelLoadError:
    return ModelLoadError(
        f"{checkpoint.name!r} is a plain language model, not a PRM: it has no scoring head, and "
        "does not answer a step with + or -. Name a PRM, or set prm='confidence'. If it is one "
        "after all, set prm_format='rlhflow' or 'shepherd'."
    )
