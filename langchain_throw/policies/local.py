"""The policy that runs in this process, on the tree-cache runtime."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from langchain_throw.config.plan import Plan
from langchain_throw.config.presets import SMOL, SMOL3
from langchain_throw.errors import ThrowError
from langchain_throw.models.cache import ModelCache
from langchain_throw.policies.backend import CPU_BRANCHES, TokenizingBackend
from langchain_throw.policies.continuations import Continuation
from langchain_throw.policies.draft_tables import DraftTable
from langchain_throw.policies.drafts import DraftSource, NgramIndex, likeliest
from langchain_throw.policies.preambles import Preamble, Preambles
from langchain_throw.policies.prompts import PromptEncoder
from langchain_throw.runtime.batch import Drafts, Guess
from langchain_throw.runtime.cache import CachedSequence, KVTree, all_or_nothing
from langchain_throw.runtime.checkpoints import Checkpoint
from langchain_throw.runtime.devices import cheap_rows, choose_device, choose_dtype, row_cost
from langchain_throw.runtime.features import token_features
from langchain_throw.runtime.loading import Loader, Weights
from langchain_throw.runtime.model import States, TreeModel
from langchain_throw.runtime.sampling import sample_tokens
from langchain_throw.search.branches import Branch
from langchain_throw.search.protocols import Capabilities, Question, Token, TokenFeatures

# A long prompt is read in pieces, which bounds a round's memory and the wait to cancel it.
_PREFILL_TOKENS = 256
# The models whose accuracy in int8 has been measured.
_INT8 = SMOL.model, SMOL3.model
CUDA_FREE_BRANCHES = 8


@dataclass
class _OpenBranch:
    continuation: Continuation
    sequence: CachedSequence
    ngrams: NgramIndex
    preamble: Preamble | None
    """Until the question's own tree has taken it over."""

    @property
    def unread(self) -> list[int]:
        """What is not in the cache yet: the prompt, and later the last tokens written."""
        prompt, ids, read = (
            self.continuation.prompt,
            self.continuation.ids,
            len(self.sequence.slots),
        )
        return prompt[read:] + ids[max(0, read - len(prompt)) :]

    def source(self, limit: float) -> DraftSource:
        ids, limit = self.continuation.ids, min(limit, self.continuation.max_tokens)
        return DraftSource(self.ngrams, ids, limit - len(ids) - 1 if ids else 0)


class _Draw(NamedTuple):
    """A row from which a branch samples, if the guess that ends there was right."""

    branch: Branch
    guess: Guess
    row: int


class _Sample(NamedTuple):
    token: int
    features: TokenFeatures | None


class LocalPolicy:
    """Rows that a round can take almost for free go to drafts.

    Each position is sampled with the randomness that it would have had anyway, and a guess only
    stands if it equals that sample. So drafts save rounds and change no token.
    """

    def __init__(
        self, prompts: PromptEncoder, model: TreeModel, table: DraftTable | None = None
    ) -> None:
        self.prompts, self._model, self._table = prompts, model, table
        self.cheap_rows = cheap_rows(model.device, model.dtype)
        self._open: dict[Branch, _OpenBranch] = {}
        self._preambles = Preambles()

    def start(
        self,
        question: Question,
        branches: Sequence[Branch],
        feature_layers: tuple[int, ...] | None,
        deadline: float,
    ) -> None:
        empty = Continuation.begin(question, self.prompts.prepare(question), feature_layers)
        tree, ngrams = KVTree(), NgramIndex(empty.prompt, self._table)
        instruction = self.prompts.preamble(question, empty.prompt)
        preamble = self._preambles.of_instruction(question, instruction)
        if any(role == "assistant" for role, _ in question.messages):
            preamble = self._preambles.of_chat(tuple(empty.prompt[:-1]), preamble)
        for branch in branches:
            self._open[branch] = _OpenBranch(empty.fork(0), tree.add_sequence(), ngrams, preamble)

    def advance(self, limits: Mapping[Branch, float]) -> list[tuple[Branch, Token]]:
        # An insertion that a limit cut in two goes on first, and needs no pass.
        if rest := [(b, t) for b in limits for t in self._open[b].continuation.insert(limits[b])]:
            return rest
        running = {branch: self._open[branch] for branch in limits}
        if not all(map(self._has_preamble, running.values())):
            return []
        ready = [branch for branch, each in running.items() if len(each.unread) <= _PREFILL_TOKENS]
        feeds = [(each.sequence, each.unread[:_PREFILL_TOKENS]) for each in running.values()]
        layers = {layer for o in running.values() for layer in o.continuation.feature_layers or ()}
        with all_or_nothing(each.sequence for each in running.values()):
            states = self._model.forward(feeds, layers, self._drafts(limits))
            draws = [
                _Draw(branch, guess, place.row)
                for branch in ready
                for guess, place in states.guessed[running[branch].sequence].items()
            ]
            samples = self._sample(draws, states) if draws else {}
        for each in running.values():
            if not each.continuation.ids:  # Siblings that start later need not read the prompt.
                each.sequence.tree.share_start(each.sequence, len(each.continuation.prompt) - 1)
        return [(b, t) for b in ready for t in self._accept(b, samples[b], states, limits[b])]

    def fork(self, parent: Branch, child: Branch) -> None:
        source = self._open[parent]
        sequence = source.sequence.tree.add_sequence(source.sequence)
        sequence.tree.truncate(sequence, len(source.continuation.prompt) + parent.length - 1)
        continuation = source.continuation.fork(parent.length)
        self._open[child] = replace(source, continuation=continuation, sequence=sequence)

    def release(self, branch: Branch) -> None:
        sequence = self._open.pop(branch).sequence
        sequence.tree.remove_sequence(sequence)

    def _has_preamble(self, branch: _OpenBranch) -> bool:
        if preamble := branch.preamble:
            if not preamble.read_on(self._model, _PREFILL_TOKENS):
                return False
            (tree := branch.sequence.tree).copy_from(preamble.tree, preamble.tree.size)
            for sibling in self._open.values():
                if sibling.sequence.tree is tree:
                    sibling.preamble = None
        return True

    def _drafts(self, limits: Mapping[Branch, float]) -> Drafts:
        sources = [self._open[branch].source(limit) for branch, limit in limits.items()]
        drafts = likeliest(sources, self.cheap_rows - len(limits), row_cost(self._model.device))
        return {self._open[b].sequence: draft for b, draft in zip(limits, drafts, strict=True)}

    def _sample(self, draws: Sequence[_Draw], states: States) -> dict[Branch, dict[Guess, _Sample]]:
        # Worked out first: a GPU is still busy with the pass, and the next line waits for it.
        temperatures = [self._open[d.branch].continuation.question.temperature for d in draws]
        positions = [(draw.branch, len(draw.guess)) for draw in draws]
        keys = {(b, ahead): self._open[b].continuation.key(b, ahead) for b, ahead in set(positions)}
        logits = self._model.logits(states.final[[draw.row for draw in draws]])
        tokens = sample_tokens(logits, temperatures, [keys[each] for each in positions])
        if not logits.sum().isfinite():
            raise ThrowError(
                f"{self.prompts.files.name!r} gave logits that are not numbers in "
                f"{self._model.dtype}. Some models overflow float16: try dtype='float32', or "
                "download the model again."
            )
        features = self._features(draws, states, logits, tokens)
        samples: dict[Branch, dict[Guess, _Sample]] = defaultdict(dict)
        for index, (draw, token) in enumerate(zip(draws, tokens.tolist(), strict=True)):
            samples[draw.branch][draw.guess] = _Sample(token, features.get(index))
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
        self, branch: Branch, samples: dict[Guess, _Sample], states: States, limit: float
    ) -> Iterator[Token]:
        """Follow the guesses for as long as one equals what the branch has come to hold."""
        each = self._open[branch]
        ids, places = each.continuation.ids, states.guessed[each.sequence]
        path: Guess = ()
        while path in samples:
            for token in each.continuation.append(*samples[path], limit):
                each.ngrams.add(ids[:-1], token.id)
                path += (token.id,)
                if path in places:
                    each.sequence.slots.append(places[path].slot)
                yield token
            if each.continuation.has_ended:
                return


class LocalBackend(TokenizingBackend):
    name = "transformers"
    capabilities = Capabilities(gives_states=True)
    weights: Weights

    def __init__(self, plan: Plan, cache: ModelCache) -> None:
        super().__init__(plan, cache)
        self.device = choose_device(plan.options.device)
        self.dtype = choose_dtype(plan.options.dtype, self.device, suits_int8=plan.model in _INT8)
        self.weights, self._loader = Weights(plan.model, self.device, self.dtype), Loader(cache)
        if self.device.type == "cpu":
            self.max_branches = CPU_BRANCHES
        elif self.device.type == "cuda":
            self.free_branches = CUDA_FREE_BRANCHES

    @property
    def checkpoint(self) -> Checkpoint:
        return self._loader.checkpoint(self.plan.model)

    @property
    def prompts(self) -> PromptEncoder:
        self.checkpoint.check_language_model()
        name = self.name, self.plan.model
        return self.cache.get(PromptEncoder, name, lambda: PromptEncoder(self.checkpoint))

    @property
    def model(self) -> TreeModel:
        return self._loader.tree_model(self.weights)

    def load(self, beside: Sequence[Weights] = ()) -> LocalPolicy:
        # Asked for outside the next call, so that this cache holds the weights in any case.
        prompts, table, model = self.prompts, self._table, self.model
        name = self.weights, self.plan.drafts
        return self.cache.get(LocalPolicy, name, lambda: LocalPolicy(prompts, model, table))

    @property
    def _table(self) -> DraftTable | None:
        if not (name := self.plan.drafts):
            return None
        size = self.checkpoint.config.vocab_size
        return self.cache.get(DraftTable, (name, size), lambda: DraftTable.load(name, size))
