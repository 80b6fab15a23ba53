"""THROW, written once as a generator of commands and events, and its best-first variant."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from langchain_throw.search.best_first import BestFirstRules
from langchain_throw.search.branches import Branch, rank
from langchain_throw.search.commands import Command, Extend
from langchain_throw.search.events import (
    Classified,
    Event,
    Scored,
    StageStarted,
    snapshot,
)
from langchain_throw.search.selection import Selection
from langchain_throw.search.settings import ThrowSettings
from langchain_throw.search.stages import expand, finish, prune, run_stage, still_open


class Strategy(Protocol):
    @property
    def n(self) -> int:
        """How many fresh branches the search may use."""

    @property
    def width(self) -> int:
        """The most branches that can hold tokens at once."""

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        """Search from `n` empty branches, and end with a `Selected` event."""


@dataclass(frozen=True)
class Throw:
    settings: ThrowSettings
    selection: Selection
    early_stop: bool = True
    keeps_at_random: bool = False
    """The ablation of the paper's table 6."""

    @property
    def n(self) -> int:
        return self.settings.n

    @property
    def width(self) -> int:
        return max(self.n, self.settings.k_hard * self.settings.branch_factor)

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        settings = self.settings

        # Stage I: short partial solutions show how hard the question is.
        bound = self._stage1_bound if self.early_stop else None
        bounded = yield from run_stage(1, branches, settings.stage1_tokens, self.selection, bound)
        yield (classified := _classify(branches, settings))
        is_hard = classified.difficulty == "hard"

        # Truncation. A branch that has already ended keeps its place in the ranking.
        k = settings.k_hard if is_hard else settings.k_easy
        # The branches are independent draws, so the first few are a random few.
        ranked = branches if self.keeps_at_random else sorted(branches, key=rank)
        yield from prune(still_open(ranked[k:]), "truncation")

        # Expansion.
        if is_hard and settings.branch_factor > 1:
            branches = branches + (
                yield from expand(still_open(ranked[:k]), settings.branch_factor)
            )

        # Stage II: the survivors run to their end.
        yield from finish(2, branches, self.selection, self.early_stop, bounded)

    def _stage1_bound(self, branches: Sequence[Branch]) -> list[Branch]:
        needless = self.selection.needless(branches, self.settings.branch_factor)
        if needless == still_open(branches):
            return needless
        # A branch that is not low yet may become so, and that would move the indicator.
        return [branch for branch in needless if _is_low(branch, self.settings)]


@dataclass(frozen=True)
class BestFirst:
    """THROW's pruning at every step: only the most promising few advance, and the rest wait."""

    settings: ThrowSettings
    selection: Selection
    rules: BestFirstRules = field(default_factory=BestFirstRules)

    @property
    def n(self) -> int:
        return self.settings.n

    @property
    def width(self) -> int:
        return self.n

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        yield StageStarted(1, snapshot(branches))
        while running := self.rules.most_promising(branches):
            yield Extend(running, math.inf, "at_step", is_tentative=True)
            yield from prune(self.rules.unpromising(branches, self.selection), "unpromising")
        yield Scored(1, snapshot(branches))
        yield _classify([branch for branch in branches if branch.steps] or branches, self.settings)
        was_cut = any(branch.status == "pruned" for branch in branches)
        yield from finish(1, branches, self.selection, early_stop=False, bounded=was_cut)


def _classify(branches: Sequence[Branch], settings: ThrowSettings) -> Classified:
    indicator = sum(_is_low(branch, settings) for branch in branches) / len(branches)
    return Classified(indicator, "hard" if indicator >= settings.hard_threshold else "easy")


def _is_low(branch: Branch, settings: ThrowSettings) -> bool:
    """Judged on the steps that are complete within L1."""
    score = branch.score_within(settings.stage1_tokens)
    # Logarithms round, which must not put a score that equals the threshold under it.
    return score is None or score < settings.score_threshold * (1 - 1e-12)
