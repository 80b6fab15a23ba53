"""THROW and its baselines, each written once as a generator of commands and events."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from langchain_throw.search.branches import Branch, rank
from langchain_throw.search.commands import Command, Extend, Fork, Stop
from langchain_throw.search.events import (
    Advanced,
    Classified,
    Event,
    Expanded,
    Pruned,
    Scored,
    Selected,
    StageStarted,
    snapshot,
)
from langchain_throw.search.selection import Selection
from langchain_throw.search.settings import ThrowSettings

Bound = Callable[[Sequence[Branch]], list[Branch]]
"""Picks the open branches to stop now."""


class Strategy(Protocol):
    @property
    def n(self) -> int:
        """How many branches the search starts with."""

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        """Search from `n` empty branches, and end with a `Selected` event."""


@dataclass(frozen=True)
class Throw:
    settings: ThrowSettings
    selection: Selection
    early_stop: bool = True

    @property
    def n(self) -> int:
        return self.settings.n

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        settings = self.settings

        # Stage I: short partial solutions show how hard the question is.
        bound = self._stage1_bound if self.early_stop else None
        bounded = yield from _stage(1, branches, settings.stage1_tokens, bound)
        indicator = sum(map(self._is_low, branches)) / settings.n
        is_hard = indicator >= settings.hard_threshold
        yield Classified(indicator, "hard" if is_hard else "easy")

        # Truncation. A branch that has already ended keeps its place in the ranking.
        k = settings.k_hard if is_hard else settings.k_easy
        ranked = sorted(branches, key=rank)
        yield from _prune(_open(ranked[k:]), "truncation")

        # Expansion.
        if is_hard and settings.branch_factor > 1:
            for parent in _open(ranked[:k]):
                children = [parent.fork(index) for index in range(settings.branch_factor)]
                yield Fork(parent, children)
                yield Expanded(snapshot([parent])[0], snapshot(children))
                branches = branches + children

        # Stage II: the survivors run to their end.
        yield from _finish(2, branches, self.selection, self.early_stop, bounded)

    def _is_low(self, branch: Branch) -> bool:
        return not branch.steps or branch.score < self.settings.score_threshold

    def _stage1_bound(self, branches: Sequence[Branch]) -> list[Branch]:
        needless = self.selection.needless(branches, self.settings.branch_factor)
        if needless == _open(branches):
            return needless
        # A branch that is not low yet may become so, and that would move the indicator.
        return [branch for branch in needless if self._is_low(branch)]


@dataclass(frozen=True)
class SampleAndSelect:
    """N whole solutions: Best-of-N under `HighestScore`, and a majority under an equal `Vote`."""

    n: int
    selection: Selection
    early_stop: bool = True

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        yield from _finish(1, branches, self.selection, self.early_stop, bounded=False)


def _stage(
    stage: int, branches: Sequence[Branch], limit: float, bound: Bound | None
) -> Generator[Command | Event, None, bool]:
    """Run the open branches to `limit` tokens; return whether the bound stopped any."""
    if not (entrants := _open(branches)):
        return False
    yield StageStarted(stage, snapshot(entrants))
    bounded = False
    while True:
        if bound and (needless := bound(branches)):
            bounded = True
            yield from _prune(needless, "bound")
        if not (running := [branch for branch in _open(entrants) if branch.length < limit]):
            break
        yield Extend(running, limit)
        yield Advanced(snapshot(running))
    yield Scored(stage, snapshot(entrants))
    return bounded


def _finish(
    stage: int, branches: Sequence[Branch], selection: Selection, early_stop: bool, bounded: bool
) -> Iterator[Command | Event]:
    bound: Bound | None = (lambda seen: selection.needless(seen, 1)) if early_stop else None
    bounded |= yield from _stage(stage, branches, math.inf, bound)
    attempts = [branch for branch in branches if branch.status == "finished"]
    winner, confidence = selection.choose(branches) or (min(attempts, key=rank), 0.0)
    yield Selected(
        winner=snapshot([winner])[0],
        solution=winner.text,
        answer=winner.answer,
        confidence=confidence,
        stop_reason="no_answer" if winner.answer is None else "bound" if bounded else "completed",
    )


def _prune(
    branches: Sequence[Branch], reason: Literal["truncation", "bound"]
) -> Iterator[Command | Event]:
    if branches:
        yield Stop(branches)
        yield Pruned(snapshot(branches), reason)


def _open(branches: Sequence[Branch]) -> list[Branch]:
    return [branch for branch in branches if branch.is_open]
