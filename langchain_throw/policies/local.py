"""The policy that runs in this process, on the tree-cache runtime."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from langchain_throw.errors import ThrowError
from langchain_throw.policies.continuations import Continuation
from langchain_throw.policies.drafts import Phrases, likeliest
from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.runtime.cache import CachedSequence, KVTree, all_or_nothing
from langchain_throw.runtime.devices import cheap_rows
from langchain_throw.runtime.features import TokenFeatures, token_features
from langchain_throw.runtime.model import States, TreeModel
from langchain_throw.runtime.sampling import sample_tokens
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Question, Token

# A long prompt is read in pieces, which bounds a round's memory and the wait to cancel it.
_PREFILL_TOKENS = 256


@dataclass
class _OpenBranch:
    continuation: Continuation
    sequence: CachedSequence
    phrases: Phrases

    @property
    def unread(self) -> list[int]:
        """What is not in the cache yet: the prompt, and later the last token sampled."""
        return self.continuation.ids[-1:] or self.continuation.prompt[len(self.sequence.slots) :]

    def forget_unsampled(self) -> None:
        length = len(self.continuation.prompt) + len(self.continuation.ids) - 1
        self.sequence.tree.truncate(self.sequence, length)


class _Draw(NamedTuple):
    """A row from which a branch samples, if the `ahead` guesses before it were right."""

    branch: Branch
    ahead: int
    row: int


class LocalPolicy:
    """Rows that a round can take almost for free go to drafts.

    Each position is sampled with the randomness that it would have had anyway, and a guess only
    stands if it equals that sample. So drafts save rounds and change no token.
    """

    def __init__(self, prompts: PromptEncoder, model: TreeModel) -> None:
        self.prompts, self._model = prompts, model
        self.cheap_rows = cheap_rows(model.device, model.dtype)
        self._open: dict[Branch, _OpenBranch] = {}

    def start(
        self,
        question: Question,
        branches: Sequence[Branch],
        feature_layers: tuple[int, ...] | None,
        deadline: float,
    ) -> None:
        empty = Continuation.begin(question, self.prompts, feature_layers)
        tree, phrases = KVTree(), Phrases(empty.prompt)
        for branch in branches:
            self._open[branch] = _OpenBranch(empty.fork(0), tree.add_sequence(), phrases)

    def advance(self, limits: Mapping[Branch, float]) -> list[tuple[Branch, Token]]:
        running, drafts = {branch: self._open[branch] for branch in limits}, self._draft(limits)
        ready = {branch for branch, each in running.items() if len(each.unread) <= _PREFILL_TOKENS}
        feeds = [(o.sequence, o.unread[:_PREFILL_TOKENS] + drafts[b]) for b, o in running.items()]
        layers = {layer for o in running.values() for layer in o.continuation.feature_layers or ()}
        with all_or_nothing(each.sequence for each in running.values()):
            states = self._model.forward(feeds, layers)
            draws = [
                _Draw(branch, ahead, row)
                for branch, rows in zip(running, states.rows, strict=True)
                if branch in ready
                for ahead, row in enumerate(rows[-1 - len(drafts[branch]) :])
            ]
            samples = self._sample(draws, states) if draws else {}
        return [(b, token) for b in samples for token in self._accept(b, samples[b], drafts[b])]

    def fork(self, parent: Branch, child: Branch) -> None:
        source = self._open[parent]
        sequence = source.sequence.tree.add_sequence(source.sequence)
        fork = _OpenBranch(source.continuation.fork(parent.length), sequence, source.phrases)
        fork.forget_unsampled()
        self._open[child] = fork

    def release(self, branch: Branch) -> None:
        sequence = self._open.pop(branch).sequence
        sequence.tree.remove_sequence(sequence)

    def _draft(self, limits: Mapping[Branch, float]) -> dict[Branch, list[int]]:
        guesses, spare = {}, self.cheap_rows - len(limits)
        for branch, limit in limits.items() if spare > 0 else ():
            each, ids = self._open[branch], self._open[branch].continuation.ids
            if ids:
                room = min(limit, each.continuation.max_tokens) - len(ids) - 1
                guesses[branch] = each.phrases.guesses(ids, room)
        return likeliest(guesses, spare)

    def _sample(
        self, draws: Sequence[_Draw], states: States
    ) -> dict[Branch, list[tuple[int, TokenFeatures | None]]]:
        logits = self._model.logits(states.final[[draw.row for draw in draws]])
        if not logits.sum().isfinite():
            raise ThrowError(
                f"{self.prompts.checkpoint.name!r} gave logits that are not numbers in "
                f"{self._model.dtype}. Try dtype='float32', or download the model again."
            )
        tokens = sample_tokens(
            logits,
            [self._open[draw.branch].continuation.question.temperature for draw in draws],
            [self._open[branch].continuation.key(branch, ahead) for branch, ahead, _ in draws],
        )
        features, samples = self._features(draws, states, logits, tokens), defaultdict(list)
        for index, token in enumerate(tokens.tolist()):
            samples[draws[index].branch].append((token, features.get(index)))
        return samples

    def _features(
        self, draws: Sequence[_Draw], states: States, logits: torch.Tensor, tokens: torch.Tensor
    ) -> dict[int, TokenFeatures]:
        """By index into `draws`. Batch-mates may have other scorers, which read other layers."""
        groups = defaultdict(list)
        for index, draw in enumerate(draws):
            if (layers := self._open[draw.branch].continuation.feature_layers) is not None:
                groups[layers].append(index)
        features: dict[int, TokenFeatures] = {}
        for layers, group in groups.items():
            layer_states = [states.layers[layer][[draws[i].row for i in group]] for layer in layers]
            computed = token_features(logits[group], tokens[group], layer_states)
            features.update(zip(group, computed, strict=True))
        return features

    def _accept(
        self, branch: Branch, samples: list[tuple[int, TokenFeatures | None]], draft: list[int]
    ) -> Iterator[Token]:
        each = self._open[branch]
        for (sampled, features), guess in zip(samples, [*draft, None], strict=True):
            each.phrases.add(each.continuation.ids, sampled)
            yield (token := each.continuation.append(sampled, features))
            if token.end or sampled != guess:
                break
        each.forget_unsampled()
