"""The policy that runs in this process, on the tree-cache runtime."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch

from langchain_throw.errors import ThrowError
from langchain_throw.policies.continuations import Continuation
from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.runtime.cache import CachedSequence, KVTree, all_or_nothing
from langchain_throw.runtime.features import TokenFeatures, token_features
from langchain_throw.runtime.model import States, TreeModel
from langchain_throw.runtime.sampling import sample_tokens
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Question, Token

# A long prompt is read in pieces, which bounds a round's memory and the wait to cancel it.
_PREFILL_TOKENS = 256


class LocalPolicy:
    def __init__(self, prompts: PromptEncoder, model: TreeModel) -> None:
        self.prompts, self._model = prompts, model
        self._open: dict[Branch, Continuation] = {}
        self._sequences: dict[Branch, CachedSequence] = {}

    def start(
        self,
        question: Question,
        branches: Sequence[Branch],
        feature_layers: tuple[int, ...] | None,
        deadline: float,
    ) -> None:
        empty, tree = Continuation.begin(question, self.prompts, feature_layers), KVTree()
        for branch in branches:
            self._open[branch], self._sequences[branch] = empty.fork(0), tree.add_sequence()

    def advance(self, limits: Mapping[Branch, float]) -> list[tuple[Branch, Token]]:
        unread = {branch: self._unread(branch) for branch in limits}
        feeds = [(self._sequences[b], tokens[:_PREFILL_TOKENS]) for b, tokens in unread.items()]
        layers = {layer for b in limits for layer in self._open[b].feature_layers or ()}
        with all_or_nothing(sequence for sequence, _ in feeds):
            states = self._model.forward(feeds, layers)
            ready = {
                branch: rows[-1]
                for branch, rows in zip(unread, states.rows, strict=True)
                if len(unread[branch]) <= _PREFILL_TOKENS
            }
            if not ready:
                return []
            logits = self._logits(states.final[list(ready.values())])
            tokens = sample_tokens(
                logits,
                [self._open[branch].question.temperature for branch in ready],
                [self._open[branch].key(branch) for branch in ready],
            )
            features = self._features(ready, states, logits, tokens)
        return [
            (branch, self._open[branch].append(token, features.get(index)))
            for index, (branch, token) in enumerate(zip(ready, tokens.tolist(), strict=True))
        ]

    def fork(self, parent: Branch, child: Branch) -> None:
        continuation = self._open[child] = self._open[parent].fork(parent.length)
        tree = self._sequences[parent].tree
        sequence = self._sequences[child] = tree.add_sequence(self._sequences[parent])
        tree.truncate(sequence, len(continuation.prompt) + parent.length - 1)

    def release(self, branch: Branch) -> None:
        del self._open[branch]
        sequence = self._sequences.pop(branch)
        sequence.tree.remove_sequence(sequence)

    def _unread(self, branch: Branch) -> list[int]:
        """What is not in the cache yet: the prompt, and later the last token sampled."""
        continuation = self._open[branch]
        return continuation.ids[-1:] or continuation.prompt[len(self._sequences[branch].slots) :]

    def _logits(self, final_states: torch.Tensor) -> torch.Tensor:
        logits = self._model.logits(final_states)
        if not logits.sum().isfinite():
            raise ThrowError(
                f"{self.prompts.checkpoint.name!r} gave logits that are not numbers in "
                f"{self._model.dtype}. Try dtype='float32', or download the model again."
            )
        return logits

    def _features(
        self,
        ready: Mapping[Branch, int],
        states: States,
        logits: torch.Tensor,
        tokens: torch.Tensor,
    ) -> dict[int, TokenFeatures]:
        """By index into `ready`. Batch-mates may have other scorers, which read other layers."""
        groups, rows = defaultdict(list), list(ready.values())
        for index, branch in enumerate(ready):
            if (layers := self._open[branch].feature_layers) is not None:
                groups[layers].append(index)
        features: dict[int, TokenFeatures] = {}
        for layers, group in groups.items():
            layer_states = [states.layers[layer][[rows[i] for i in group]] for layer in layers]
            computed = token_features(logits[group], tokens[group], layer_states)
            features.update(zip(group, computed, strict=True))
        return features
