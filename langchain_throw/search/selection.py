"""How a winner is chosen. Each rule owns its bound: the work that cannot change its choice."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from langchain_throw.search.branches import Branch, rank
from langchain_throw.search.confidence import CAUTIOUS, Calibration, Evidence


class Selection(Protocol):
    @property
    def weighted(self) -> bool:
        """Whether scores count, so that a step's score alone can make a branch needless."""

    @property
    def calibration(self) -> Calibration: ...

    def choose(self, branches: Sequence[Branch]) -> tuple[Branch, float] | None:
        """The winner and the confidence in it, or None if no branch has an answer."""

    def needless(self, branches: Sequence[Branch], max_forks: int) -> list[Branch]:
        """The open branches that cannot change the answer, even if each forks `max_forks` ways."""


@dataclass(frozen=True)
class HighestScore:
    calibration: Calibration = CAUTIOUS
    weighted = True

    def choose(self, branches: Sequence[Branch]) -> tuple[Branch, float] | None:
        best = min((b for b in branches if b.vote is not None), key=rank, default=None)
        return (
            None if best is None else (best, self.calibration.chance(Evidence.of(best, branches)))
        )

    def needless(self, branches: Sequence[Branch], max_forks: int) -> list[Branch]:
        # A score only falls, for a branch and for its forks alike.
        if (choice := self.choose(branches)) is None:
            return []
        # A draw goes to the shorter solution, which an open branch may yet be.
        best = choice[0].log_score, -choice[0].length
        return [b for b in branches if b.is_open and b.steps and (b.log_score, -b.length) <= best]


@dataclass(frozen=True)
class Vote:
    """Equal answers pool their weights: their scores, or one each."""

    weighted: bool
    calibration: Calibration = CAUTIOUS

    def choose(self, branches: Sequence[Branch]) -> tuple[Branch, float] | None:
        tally = self._tally(branches)
        # Of equal answers, the winner has the spelling that came first. Otherwise stopping early
        # could turn "0.5" into "1/2".
        voters = sorted((b for b in branches if b.vote is not None), key=rank)
        if not (candidates := [b for b in voters if b.answer in (b.vote, None)]):
            return None
        # A draw goes to the answer with the best branch, however that one spells it.
        votes = [b.vote for b in voters]
        winner = max(candidates, key=lambda b: (math.fsum(tally[b.vote]), -votes.index(b.vote)))
        return winner, self.calibration.chance(Evidence.of(winner, branches))

    def needless(self, branches: Sequence[Branch], max_forks: int) -> list[Branch]:
        # Even a branch with a low score can decide a vote, so all stop or none does.
        groups: list[list[float]] = [*self._tally(branches).values(), [], []]
        leader, runner_up, *_ = sorted(groups, key=math.fsum, reverse=True)
        open_branches = [b for b in branches if b.is_open]
        uncast = [self._weight(b) for b in open_branches] * max_forks
        return open_branches if math.fsum(leader) > math.fsum(runner_up + uncast) else []

    def _weight(self, branch: Branch) -> float:
        return branch.score if self.weighted else 1.0

    def _tally(self, branches: Sequence[Branch]) -> dict[str | None, list[float]]:
        tally: dict[str | None, list[float]] = defaultdict(list)
        for branch in branches:
            if branch.vote is not None:
                tally[branch.vote].append(self._weight(branch))
        return tally


def count_votes(branches: Sequence[Branch]) -> Counter[str]:
    return Counter(branch.vote for branch in branches if branch.vote is not None)


def lead_of_winner(branches: Sequence[Branch], selection: Selection) -> int:
    """How many more branches give the winning answer than give any other."""
    if (choice := selection.choose(branches)) is None:
        return 0
    votes = count_votes(branches)
    return votes.pop(choice[0].vote or "") - max(votes.values(), default=0)
