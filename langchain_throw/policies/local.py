"""The policy that runs in this process, on the tree-cache runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace

from tokenizers.decoders import DecodeStream

from langchain_throw.errors import ThrowError
from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.runtime.cache import CachedSequence, KVTree
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.features import token_features
from langchain_throw.runtime.model import TreeModel
from langchain_throw.runtime.sampling import random_key, sample_tokens
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Question, Token

# A long prompt is read in pieces, which bounds a round's memory and the wait to cancel it.
_PREFILL_TOKENS = 256


@dataclass
class _Continuation:
    sequence: CachedSequence
    unread: list[int]
    """Tokens that are not in the cache yet: the prompt, and then the last one sampled."""
    decoder: DecodeStream
    temperature: float
    max_tokens: int
    question_key: int
    length: int = 0


class LocalPolicy:
    def __init__(
        self,
        checkpoint: Checkpoint,
        prompts: PromptEncoder,
        model: TreeModel,
        feature_layers: Sequence[int] = (),
    ) -> None:
        self._checkpoint, self._prompts, self._model = checkpoint, prompts, model
        self._feature_layers = feature_layers
        self._open: dict[Branch, _Continuation] = {}

    def start(self, question: Question, branches: Sequence[Branch]) -> int:
        prompt = self._prompts.encode(question)
        tree = KVTree()
        for branch in branches:
            self._open[branch] = _Continuation(
                sequence=tree.add_sequence(),
                unread=prompt,
                decoder=DecodeStream(skip_special_tokens=True),
                temperature=question.temperature,
                max_tokens=min(question.max_tokens, self._prompts.context - len(prompt)),
                question_key=random_key(question.seed, tuple(prompt)),
            )
        return len(prompt)

    def advance(self, limits: Mapping[Branch, float]) -> Iterator[tuple[Branch, Token]]:
        running = {branch: self._open[branch] for branch in limits}
        states = self._model.forward(
            [(each.sequence, each.unread[:_PREFILL_TOKENS]) for each in running.values()]
        )
        for each in running.values():
            each.unread = each.unread[_PREFILL_TOKENS:]
        last_rows = {
            branch: rows[-1]
            for branch, rows in zip(running, states.rows, strict=True)
            if not running[branch].unread
        }
        if not last_rows:
            return
        ready, rows = {branch: running[branch] for branch in last_rows}, list(last_rows.values())

        logits = self._model.logits(states.final[rows])
        if not logits.sum().isfinite():
            raise ThrowError(
                f"{self._checkpoint.name!r} gave logits that are not numbers in "
                f"{self._model.dtype}. Try dtype='float32', or download the model again."
            )
        tokens = sample_tokens(
            logits,
            [each.temperature for each in ready.values()],
            [random_key(each.question_key, b.path, each.length) for b, each in ready.items()],
        )
        layer_states = [states.layers[layer][rows] for layer in self._feature_layers]
        all_features = token_features(logits, tokens, layer_states)
        for branch, token, features in zip(ready, tokens.tolist(), all_features, strict=True):
            yield branch, replace(self._append(ready[branch], token), features=features)

    def fork(self, parent: Branch, child: Branch) -> None:
        source = self._open[parent]
        sequence = source.sequence.tree.add_sequence(source.sequence)
        self._open[child] = replace(source, sequence=sequence, decoder=copy(source.decoder))

    def release(self, branch: Branch) -> None:
        sequence = self._open.pop(branch).sequence
        sequence.tree.remove_sequence(sequence)

    def _append(self, continuation: _Continuation, token: int) -> Token:
        continuation.unread = [token]
        continuation.length += 1
        if token in self._checkpoint.end_tokens:
            return Token("", "stop")
        text = continuation.decoder.step(self._checkpoint.tokenizer.backend_tokenizer, token)
        return Token(
            text or "", "length" if continuation.length == continuation.max_tokens else None
        )
