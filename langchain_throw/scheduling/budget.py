"""Spend a token budget so that some branches finish.

A branch is granted tokens before it samples them, and the whole grant counts as spent until the
branch ends. So the budget is never exceeded, and the order of arrival cannot change the accounts.
"""

import math
from collections.abc import Sequence

from langchain_throw.search.branches import Branch, rank
from langchain_throw.search.commands import Extend
from langchain_throw.search.settings import RESERVED_SHARE

# A pruned branch forfeits its grant, so one round of grants takes only a part of what is spare.
_GRANTED_SHARE = 0.25
_MIN_GRANT = 4


class TokenBudget:
    def __init__(self, tokens: float, max_tokens: int) -> None:
        self._tokens, self._max_tokens = tokens, max_tokens
        self._granted: dict[Branch, int] = {}
        """The length up to which each branch may sample."""

    def grant(self, command: Extend, branches: Sequence[Branch]) -> dict[Branch, float] | None:
        """Limits for the command's branches; None if it would eat into the reserve."""
        if self._tokens == math.inf:
            return dict.fromkeys(command.branches, command.limit)
        if waiting := [branch for branch in command.branches if not self._unspent(branch)]:
            spare = self._left(branches) - self._reserve(branches)
            if (share := int(spare // len(waiting))) < 1:
                return None
            self._add(waiting, min(share, max(_MIN_GRANT, int(share * _GRANTED_SHARE))))
        return {branch: min(command.limit, self._granted[branch]) for branch in command.branches}

    def grant_reserve(self, branches: Sequence[Branch]) -> dict[Branch, float]:
        """Limits for as many of the furthest branches as may finish. Empty if all is spent."""
        left = self._left(branches)
        able = [b for b in branches if b.is_open and (left >= 1 or self._unspent(b))]
        able.sort(key=lambda branch: (-branch.length, rank(branch)))
        if chosen := able[: max(1, int(left // self._reserve(branches)))]:
            self._add(chosen, int(left // len(chosen)))
        return {branch: self._granted[branch] for branch in chosen}

    def _add(self, branches: Sequence[Branch], tokens: int) -> None:
        for branch in branches:
            granted = branch.length + self._unspent(branch) + tokens
            self._granted[branch] = min(granted, self._max_tokens)

    def _unspent(self, branch: Branch) -> int:
        if branch.status == "finished":
            return 0
        return max(0, self._granted.get(branch, 0) - branch.length)

    def _left(self, branches: Sequence[Branch]) -> float:
        lengths = {branch.path: branch.length for branch in branches}
        # A fork inherits its parent's tokens, which have been paid for.
        spent = (b.length - lengths.get(b.path[:-1], 0) + self._unspent(b) for b in branches)
        return self._tokens - sum(spent)

    def _reserve(self, branches: Sequence[Branch]) -> float:
        """Enough to finish one solution."""
        finished = [branch.length for branch in branches if branch.status == "finished"]
        return max(finished, default=min(self._max_tokens, RESERVED_SHARE * self._tokens))
