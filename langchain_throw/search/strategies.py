"""THROW and its baselines, each written once as a generator of commands and events."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Protocol

from langchain_throw.search.branches import Branch, rank
from langchain_throw.search.commands import Command, Extend, Fork, Pause, Stop
from langchain_throw.search.events import (
    Classified,
    Event,
    Expanded,
    Pruned,
    PruneReason,
    Scored,
    Selected,
    StageStarted,
    snapshot,
)
from langchain_throw.search.selection import Selection
from langchain_throw.search.settings import ThrowSettings
from langchain_throw.search.thrift import Thrift

Bound = Callable[[Sequence[Branch]], list[Branch]]
"""Picks the open branches to stop now."""

# As in the beam searches that the paper compares with. The last step runs to the end.
_BEAM_FORKS = 4
_BEAM_STEPS = 40


class Strategy(Protocol):
    @property
    def n(self) -> int:
        """How many branches the search starts with."""

    @property
    def width(self) -> int:
        """The most branches that can be open at once."""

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
        bounded = yield from _stage(1, branches, settings.stage1_tokens, self.selection, bound)
        yield (classified := _classify(branches, settings))
        is_hard = classified.difficulty == "hard"

        # Truncation. A branch that has already ended keeps its place in the ranking.
        k = settings.k_hard if is_hard else settings.k_easy
        # The branches are independent draws, so the first few are a random few.
        ranked = branches if self.keeps_at_random else sorted(branches, key=rank)
        yield from _prune(_open(ranked[k:]), "truncation")

        # Expansion.
        if is_hard and settings.branch_factor > 1:
            branches = branches + (yield from _expand(_open(ranked[:k]), settings.branch_factor))

        # Stage II: the survivors run to their end.
        yield from _finish(2, branches, self.selection, self.early_stop, bounded)

    def _stage1_bound(self, branches: Sequence[Branch]) -> list[Branch]:
        needless = self.selection.needless(branches, self.settings.branch_factor)
        if needless == _open(branches):
            return needless
        # A branch that is not low yet may become so, and that would move the indicator.
        return [branch for branch in needless if _is_low(branch, self.settings)]


@dataclass(frozen=True)
class BestFirst:
    """THROW's pruning at every step: only the most promising few advance, and the rest wait."""

    settings: ThrowSettings
    selection: Selection
    thrift: Thrift = field(default_factory=Thrift)

    @property
    def n(self) -> int:
        return self.settings.n

    @property
    def width(self) -> int:
        return self.n

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        yield StageStarted(1, snapshot(branches))
        while running := self.thrift.most_promising(branches):
            yield Extend(running, math.inf, "at_step", is_tentative=True)
            yield from _prune(self.thrift.unpromising(branches, self.selection), "unpromising")
        yield Scored(1, snapshot(branches))
        yield _classify([branch for branch in branches if branch.steps] or branches, self.settings)
        was_cut = any(branch.status == "pruned" for branch in branches)
        yield from _finish(1, branches, self.selection, early_stop=False, bounded=was_cut)


@dataclass(frozen=True)
class SampleAndSelect:
    """N whole solutions: Best-of-N under `HighestScore`, and a majority under an equal `Vote`."""

    n: int
    selection: Selection
    early_stop: bool = True

    @property
    def width(self) -> int:
        return self.n

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        yield from _finish(1, branches, self.selection, self.early_stop, bounded=False)


@dataclass(frozen=True)
class BeamSearch:
    """One step at a time: keep the best quarter and fork each four ways, until N have finished."""

    n: int
    selection: Selection
    early_stop: bool = True

    @property
    def width(self) -> int:
        return self.n

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        ways, bounded = min(_BEAM_FORKS, self.n), False
        for stage in range(1, _BEAM_STEPS):
            if not (beam := _open(branches)):
                break
            yield StageStarted(stage, snapshot(beam))
            while stepping := [branch for branch in _open(beam) if len(branch.steps) < stage]:
                yield Extend(stepping, math.inf, "each_at_its_step", is_tentative=True)
            yield Scored(stage, snapshot(beam))
            # Fewer than 2N more can finish, whichever of these they descend from.
            if self.early_stop and (needless := self.selection.needless(branches, 2 * self.n)):
                bounded = True
                yield from _prune(needless, "bound")
            has_enough = sum(branch.status == "finished" for branch in branches) >= self.n
            ranked, k = sorted(_open(beam), key=rank), 0 if has_enough else self.n // ways
            yield from _prune(ranked[k:], "truncation")
            branches = branches + (yield from _expand(ranked[:k], ways))
        yield from _finish(_BEAM_STEPS, branches, self.selection, self.early_stop, bounded)


def _classify(branches: Sequence[Branch], settings: ThrowSettings) -> Classified:
    indicator = sum(_is_low(branch, settings) for branch in branches) / len(branches)
    return Classified(indicator, "hard" if indicator >= settings.hard_threshold else "easy")


def _is_low(branch: Branch, settings: ThrowSettings) -> bool:
    """Judged on the steps that are complete within L1."""
    ends = accumulate(step.tokens for step in branch.steps)
    steps = zip(branch.steps, ends, strict=True)
    scores = [step.score for step, end in steps if end <= settings.stage1_tokens]
    return not scores or math.prod(scores) < settings.score_threshold


def _expand(parents: Sequence[Branch], ways: int) -> Generator[Command | Event, None, list[Branch]]:
    forks = []
    for parent in parents:
        children = [parent.fork(index) for index in range(ways)]
        yield Fork(parent, children)
        yield Expanded(snapshot([parent])[0], snapshot(children))
        forks += children
    return forks


def _stage(
    stage: int, branches: Sequence[Branch], limit: float, selection: Selection, bound: Bound | None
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
        yield Extend(running, limit, _next_chance(branches, selection) if bound else "never")
    yield Scored(stage, snapshot(entrants))
    return bounded


def _next_chance(branches: Sequence[Branch], selection: Selection) -> Pause:
    """When the bound could next act. Before there is an answer to beat, no score can trigger it."""
    has_answer = any(branch.answer is not None for branch in branches)
    return "at_step" if has_answer and selection.weighted else "at_finish"


def _finish(
    stage: int, branches: Sequence[Branch], selection: Selection, early_stop: bool, bounded: bool
) -> Iterator[Command | Event]:
    bound: Bound | None = (lambda seen: selection.needless(seen, 1)) if early_stop else None
    bounded |= yield from _stage(stage, branches, math.inf, selection, bound)
    winner, confidence = selection.choose(branches) or (_best_attempt(branches), 0.0)
    yield Selected(
        winner=snapshot([winner])[0],
        solution=winner.text,
        answer=winner.answer,
        confidence=confidence,
        stop_reason="no_answer" if winner.answer is None else "bound" if bounded else "completed",
    )


def _best_attempt(branches: Sequence[Branch]) -> Branch:
    ranked = sorted(branches, key=rank)
    finished = (branch for branch in ranked if branch.status == "finished")
    return next(finished, None) or max(ranked, key=lambda branch: branch.length)


def _prune(branches: Sequence[Branch], reason: PruneReason) -> Iterator[Command | Event]:
    if branches:
        yield Stop(branches)
        yield Pruned(snapshot(branches), reason)


def _open(branches: Sequence[Branch]) -> list[Branch]:
    return [branch for branch in branches if branch.is_open]
