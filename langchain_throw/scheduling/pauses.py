"""Work out when an `Extend` command is done, from tokens that arrive in any order."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from langchain_throw.scheduling.steps import StepSplitter
from langchain_throw.search.branches import Branch
from langchain_throw.search.commands import Extend, Pause
from langchain_throw.search.protocols import Cost

# A server cannot see where a step ends, so it is asked for a step in pieces of this size.
_STEP_PIECE_TOKENS = 32


@dataclass(frozen=True)
class PauseFinder:
    splitters: Mapping[Branch, StepSplitter]
    limits: Mapping[Branch, float]
    pause: Pause
    is_tentative: bool

    @classmethod
    def of(
        cls,
        command: Extend,
        splitters: Mapping[Branch, StepSplitter],
        cost: Cost,
        limits: Mapping[Branch, float],
    ) -> PauseFinder:
        pause = command.pause
        if pause != "each_at_its_step" and cost != "new_steps":
            pause = "at_step" if cost == "free" else "never"
        return cls(
            {branch: splitters[branch] for branch in limits}, limits, pause, command.is_tentative
        )

    def ends(self) -> dict[Branch, int] | None:
        """Where each branch stops, once no token yet to come can change that."""
        strides = {b: self._pause_at(s) - b.length for b, s in self.splitters.items()}
        if self.pause != "each_at_its_step":
            strides = dict.fromkeys(strides, min(strides.values()))
        ends = {}
        for branch, splitter in self.splitters.items():
            end = min(branch.length + strides[branch], self.limits[branch])
            if splitter.length < end and not splitter.has_ended:
                return None
            ends[branch] = int(min(end, splitter.length))
        return ends

    def wanted(self) -> dict[Branch, float]:
        """The branches to sample, with their limits."""
        wanted = {}
        for branch, splitter in self.splitters.items():
            limit = self.limits[branch]
            if self.is_tentative:
                piece_end = (splitter.length // _STEP_PIECE_TOKENS + 1) * _STEP_PIECE_TOKENS
                limit = min(limit, piece_end, self._pause_at(splitter))
            if splitter.length < limit and not splitter.has_ended:
                wanted[branch] = limit
        return wanted

    def _pause_at(self, splitter: StepSplitter) -> float:
        if self.pause == "never":
            return math.inf
        if self.pause == "at_finish":
            return splitter.length if splitter.has_ended else math.inf
        return splitter.complete[0].ends_at if splitter.complete else math.inf
