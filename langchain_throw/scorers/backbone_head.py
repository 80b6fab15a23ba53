"""A head for text whose hidden states no policy hands over, as on vLLM."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from langchain_throw.errors import InputError
from langchain_throw.policies.backend import Backend
from langchain_throw.policies.preambles import Preambles
from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.runtime.features import token_features
from langchain_throw.runtime.loading import Loader
from langchain_throw.runtime.model import TreeModel
from langchain_throw.scorers.head import Head
from langchain_throw.scorers.reader import TreeReader
from langchain_throw.scorers.source import ScorerSource
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import NewSteps, Question, Scorer, StepScore, Token, by_branch


class BackboneHead(TreeReader):
    """Its own copy of the backbone reads the sampled ids, and so recovers their features."""

    def __init__(
        self, head: Scorer, model: TreeModel, prompts: PromptEncoder, preambles: Preambles
    ) -> None:
        super().__init__(model)
        self._head, self._prompts, self._preambles = head, prompts, preambles
        # A token's features come from the position before it, so reading lags by one token.
        self._unread: dict[Branch, int] = {}

    @property
    def separator(self) -> str:
        return self._head.separator

    def start(self, question: Question, branches: Sequence[Branch]) -> None:
        prompt = self._prompts.encode(question)
        preamble = self._preambles.of_instruction(
            question, self._prompts.preamble(question, prompt)
        )
        preamble.read_on(self.model, len(prompt))
        self._open(branches, prompt[:-1]).copy_from(preamble.tree, preamble.tree.size)
        self._unread |= dict.fromkeys(branches, prompt[-1])

    def fork(self, parent: Branch, child: Branch) -> None:
        super().fork(parent, child)
        self._unread[child] = self._unread[parent]

    def release(self, branch: Branch) -> None:
        super().release(branch)
        self._unread.pop(branch, None)

    def score(self, steps: NewSteps) -> list[StepScore]:
        grouped = by_branch(steps)
        ids = {b: [token.id for step in new for token in step] for b, new in grouped.items()}
        feeds = {branch: [self._unread[branch], *new[:-1]] for branch, new in ids.items()}
        scores = {}
        with self._reading(feeds, self._head.feature_layers or ()) as readings:
            for branch, new in grouped.items():
                states = readings[branch].states(len(ids[branch])).split([*map(len, new)])
                featured = map(self._with_features, new, states, strict=True)
                first, *rest = self._head.score([(branch, tokens) for tokens in featured])
                first = replace(first, tokens_read=readings[branch].tokens_read)
                scores[branch] = iter([first, *rest])
        self._unread |= {branch: new[-1] for branch, new in ids.items()}
        return [next(scores[branch]) for branch, _ in steps]

    def _with_features(self, tokens: Sequence[Token], states: torch.Tensor) -> list[Token]:
        final, *layers = states.unbind(1)
        ids = torch.tensor([token.id for token in tokens], device=states.device)
        features = token_features(self.model.logits(final.contiguous()), ids, layers)
        return [replace(token, features=each) for token, each in zip(tokens, features, strict=True)]


class HeadSource(ScorerSource):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        if not backend.capabilities.gives_states:
            self.weights = self._own_weights(self.plan.model)

    def check(self) -> None:
        if not self.backend.capabilities.gives_ids:
            raise InputError(
                f"The head {self.plan.prm!r} reads a policy's own tokens, and this policy gives "
                "only text. Set prm='confidence', or name a PRM."
            )
        self._head = Head.load(self.plan.prm)

    def load(self, question: Question, deadline: float) -> Scorer:
        weights, loader = self.weights or self.backend.weights, Loader(self.cache)
        assert weights
        model, config = loader.tree_model(weights), loader.checkpoint(weights.name).config
        self._head.check_backbone(weights.name, model.fingerprint)
        self._head.check_shape(config.num_hidden_layers, config.hidden_size)
        if not self.weights:
            return self._head
        preambles = self.cache.get(Preambles, ("head", weights), Preambles)
        return BackboneHead(self._head, model, self.backend.prompts, preambles)
