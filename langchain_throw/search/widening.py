"""A THROW whose width grows: start few branches, and add more only while the answer is in doubt."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from langchain_throw.search.branches import Branch
from langchain_throw.search.commands import Command, Extend, Stop
from langchain_throw.search.confidence import Evidence
from langchain_throw.search.events import (
    Classified,
    Event,
    Scored,
    StageStarted,
    Widened,
    snapshot,
)
from langchain_throw.search.selection import Selection, count_votes, lead_of_winner
from langchain_throw.search.settings import WideningSettings
from langchain_throw.search.stages import finish, prune, still_open

# A branch that is over this long, and this many times as long as any other, is probably in a loop.
_STRAGGLER_TOKENS, _STRAGGLER_RATIO = 1024, 3


@dataclass(frozen=True)
class Widening:
    n: int
    selection: Selection
    settings: WideningSettings

    @property
    def width(self) -> int:
        return min(self.n, max(self.settings.start_width, self.settings.max_lead))

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        # Stage I: a few branches run until they settle the answer, or show that they cannot.
        started = branches[: self.settings.start_width]
        started += self._wanted(started, branches)
        yield StageStarted(stage := 1, snapshot(started))
        while self._is_undecided(started, branches) and not self._wanted(started, branches):
            yield from _step(started, branches)
        yield Scored(stage, snapshot(started))
        yield self._classify(started)

        # Stage II: fresh branches join whenever those that are running could not be enough.
        while self._is_undecided(started, branches):
            if fresh := self._wanted(started, branches):
                started = started + fresh
                yield Widened(snapshot(fresh), len(started))
            if stage == 1:
                yield StageStarted(stage := 2, snapshot(still_open(started)))
            yield from _step(started, branches)
        if stage == 2:
            yield Scored(stage, snapshot(started))

        was_cut = bool(still_open(branches))
        yield from prune(still_open(started), "unpromising")
        yield Stop(still_open(branches))
        yield from finish(stage, branches, self.selection, early_stop=False, bounded=was_cut)

    def _is_undecided(self, started: Sequence[Branch], branches: Sequence[Branch]) -> bool:
        can_change = self.selection.needless(branches, 1) != still_open(branches)
        return can_change and not self._would_settle(started, [])

    def _wanted(self, started: Sequence[Branch], branches: Sequence[Branch]) -> list[Branch]:
        """The fewest unused branches that could settle it, so that none is started in vain."""
        running, unused = still_open(started), still_open(branches[len(started) :])
        room = min(len(unused), self.width - len(running))
        counts = (c for c in range(room) if self._would_settle(started, running + unused[:c]))
        return unused[: next(counts, room)]

    def _would_settle(self, started: Sequence[Branch], joining: Sequence[Branch]) -> bool:
        """Whether it is settled if these open branches join the leader, at their present scores."""
        if choice := self.selection.choose(started):
            leader = Evidence.of(choice[0], started)
            agreeing, scores = leader.agreeing, [leader.score]
        elif joining:
            agreeing, scores = 0, []
        else:
            return False
        evidence = Evidence(
            agreeing + len(joining),
            len(set(started).difference(joining)) - agreeing,
            max(scores + [branch.score for branch in joining]),
        )
        lead = lead_of_winner(started, self.selection) + len(joining)
        is_sure = self.selection.calibration.chance(evidence) >= self.settings.confidence
        return is_sure or lead >= self.settings.max_lead

    def _classify(self, first: Sequence[Branch]) -> Classified:
        ended = len(first) - len(still_open(first))
        if dissent := ended - max(count_votes(first).values(), default=0):
            return Classified(dissent / len(first), "hard", by="agreement")
        if self._would_settle(first, still_open(first)) or len(first) == self.n:
            return Classified(0.0, "easy", by="agreement")
        return Classified(1.0, "hard", by="scores")


def _step(started: Sequence[Branch], branches: Sequence[Branch]) -> Iterator[Command | Event]:
    """A pruned straggler raises the bar for the next, so a problem that needs length gets it."""
    yield Extend(still_open(started), math.inf, "at_step", upcoming=branches[len(started) :])
    if any(branch.answer for branch in started):
        longest = max(branch.length for branch in started if not branch.is_open)
        most = max(_STRAGGLER_TOKENS, _STRAGGLER_RATIO * longest)
        yield from prune([b for b in still_open(started) if b.length > most], "unpromising")
