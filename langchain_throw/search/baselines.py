"""The strategies that the paper compares THROW with."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from langchain_throw.search.branches import Branch, rank
from langchain_throw.search.commands import Command, Extend
from langchain_throw.search.events import (
    Event,
    Scored,
    StageStarted,
    snapshot,
)
from langchain_throw.search.selection import Selection
from langchain_throw.search.stages import expand, finish, prune, still_open

# As in the beam searches that the paper compares with. The last step runs to the end.
_BEAM_FORKS = 4
_BEAM_STEPS = 40


@dataclass(frozen=True)
class _Baseline:
    n: int
    selection: Selection
    early_stop: bool = True

    @property
    def width(self) -> int:
        return self.n


class SampleAndSelect(_Baseline):
    """N whole solutions: Best-of-N under `HighestScore`, and a majority under an equal `Vote`."""

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        yield from finish(1, branches, self.selection, self.early_stop, bounded=False)


class BeamSearch(_Baseline):
    """One step at a time: keep the best quarter and fork each four ways, until N have finished."""

    def run(self, branches: list[Branch]) -> Iterator[Command | Event]:
        ways, bounded = min(_BEAM_FORKS, self.n), False
        for stage in range(1, _BEAM_STEPS):
            if not (beam := still_open(branches)):
                break
            yield StageStarted(stage, snapshot(beam))
            while stepping := [branch for branch in still_open(beam) if len(branch.steps) < stage]:
                yield Extend(stepping, math.inf, "each_at_its_step", is_tentative=True)
            yield Scored(stage, snapshot(beam))
            # Fewer than 2N more can finish, whichever of these they descend from.
            needless = self.selection.needless(branches, 2 * self.n) if self.early_stop else []
            # A hopeless branch still counts towards the N that end the search, so all stop or none.
            if needless and needless == still_open(branches):
                bounded = True
                yield from prune(needless, "bound")
            has_enough = sum(branch.status == "finished" for branch in branches) >= self.n
            ranked, k = sorted(still_open(beam), key=rank), 0 if has_enough else self.n // ways
            yield from prune(ranked[k:], "truncation")
            branches = branches + (yield from expand(ranked[:k], ways))
        yield from finish(_BEAM_STEPS, branches, self.selection, self.early_stop, bounded)
